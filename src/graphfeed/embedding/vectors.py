"""Gets the vectors of many texts from a model, and finds the texts that it refuses."""

from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import batched

import numpy as np

from graphfeed import limits
from graphfeed.embedding.models import Model
from graphfeed.errors import BadRecord, GraphfeedError
from graphfeed.graph.model.chunks import Vector

_PROBE = "A short sentence."


def vectors_of(model: Model, texts: list[str], retry: bool = True) -> list[Vector]:
    """Raises BadRecord if the model's answer has a vector that cannot be compared with others."""
    vectors = model.embed(texts, retry)
    if vectors.shape[1] > limits.VECTOR_DIMENSIONS:
        hint = "set `embedder.dimensions`, or choose another model"
        raise GraphfeedError(f"the model's vectors have over {limits.VECTOR_DIMENSIONS} dimensions; {hint}")
    lengths = np.linalg.norm(vectors, axis=1)
    if not (np.isfinite(lengths).all() and lengths.all()):
        raise BadRecord("the model gave a vector that is zero or not a number; check `embedder` in graphfeed.yaml")
    return list(vectors.tolist())


def embed_all(model: Model, texts: dict[str, str]) -> Generator[dict[str, Vector | None]]:
    """Yield the vectors by the keys of `texts`, a batch at a time. A text that the model refuses has None.

    If a batch fails, those under way are still yielded before its error is raised, so that no work is lost.
    """
    # A batch is padded to its longest text, so texts of about the same length go together.
    keys = sorted(texts, key=lambda key: len(texts[key]))
    error: BaseException | None = None
    pool = ThreadPoolExecutor(model.concurrency, "embedder")
    try:
        batches = [{key: texts[key] for key in some} for some in batched(keys, model.batch, strict=False)]
        futures = [pool.submit(_embed_batch, model, batch) for batch in batches]
        for future in as_completed(futures):
            if future.cancelled():
                continue
            if future.exception() is None:
                yield future.result()
            elif error is None:
                error = future.exception()
                for other in futures:
                    other.cancel()
    finally:
        pool.shutdown(cancel_futures=True)
    if error:
        raise error


def _embed_batch(model: Model, texts: dict[str, str], is_half: bool = False) -> dict[str, Vector | None]:
    """A batch that fails is halved until the cause is alone. The steps in between get no retries, to save time."""
    is_in_between = is_half and len(texts) > 1
    try:
        return dict(zip(texts, vectors_of(model, list(texts.values()), retry=not is_in_between), strict=True))
    except BadRecord:
        if not is_in_between:
            _require_working(model)
    if len(texts) == 1:
        return dict.fromkeys(texts)
    items, middle = list(texts.items()), len(texts) // 2
    return _embed_batch(model, dict(items[:middle]), True) | _embed_batch(model, dict(items[middle:]), True)


def _require_working(model: Model) -> None:
    """A model that refuses every text is at fault itself, and no text may be blamed for that."""
    try:
        vectors_of(model, [_PROBE], retry=False)
    except BadRecord as error:
        raise GraphfeedError(str(error)) from None
