"""What the embedder and `search` need from a model, and which model a project has."""

import threading
from typing import Any, Protocol

from graphfeed.config.embedder import Embedder
from graphfeed.config.project import Project
from graphfeed.errors import ProjectError
from graphfeed.util.hashing import fingerprint
lazy from graphfeed.embedding.endpoint import EndpointModel
lazy from graphfeed.embedding.local import LocalModel


class Model(Protocol):
    """Any thread may call it. Nothing is loaded or sent before the first call."""

    batch: int
    concurrency: int

    def embed(self, texts: list[str], retry: bool = True) -> Any:
        """Returns a NumPy array with a row for each text.

        Raises BadRecord if one of the texts may be the cause of a failure, and GraphfeedError for any other failure.
        No error quotes a text.
        """

    def close(self) -> None: ...


def settings_of(project: Project) -> Embedder:
    if project.settings.embedder is None:
        example = "embedder: {model: Xenova/all-MiniLM-L6-v2}"
        raise ProjectError(f"graphfeed.yaml: a mapping has `embed`, which needs a model; add a line such as {example}")
    return project.settings.embedder


def model_id(settings: Embedder) -> str:
    """Vectors can be compared if this is the same. Graphs store it. It has no URL, as a server can have several."""
    return fingerprint(settings.model, settings.revision, settings.text_prefix, settings.pooling, settings.dimensions)


def open_model(project: Project, stop: threading.Event, for_queries: bool = False) -> Model:
    """Raises ProjectError for settings that cannot work."""
    settings = settings_of(project)
    if settings.is_local:
        return LocalModel(settings, project.folder)
    return EndpointModel(settings, project.folder, stop, for_queries)
