"""Says how many of a consumer's chunks have no vector."""

from contextlib import closing

from graphfeed.config.project import Project
from graphfeed.embedding.models import model_id, settings_of
from graphfeed.graph.backends import registry
from graphfeed.graph.model.chunks import MissingVectors
from graphfeed.graph.model.layout import Layout


def missing_vectors(project: Project, layout: Layout) -> MissingVectors:
    with closing(registry.chunk_store(project, layout, model_id(settings_of(project)))) as store:
        return store.missing()


def refusals(missing: MissingVectors) -> list[str]:
    """The problem to report, if the model has refused any text."""
    if not missing.refused:
        return []
    what = "1 chunk, which has" if missing.refused == 1 else f"{missing.refused:,} chunks, which have"
    hint = "a smaller `chunk_size` may help, and the consumer asks again at each start"
    return [f"the embedding model has refused {what} no vector; {hint}"]
