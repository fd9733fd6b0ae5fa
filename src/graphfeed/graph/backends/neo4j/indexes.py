"""Creates and finds the indexes that search needs."""

import logging
import time
from contextlib import suppress
from typing import Any

from graphfeed.errors import GraphfeedError
from graphfeed.graph.backends.neo4j.connection import Connection
from graphfeed.graph.backends.neo4j.cypher import properties_of, quote
from graphfeed.graph.backends.neo4j.errors import SchemaError
from graphfeed.graph.model.layout import Layout
from graphfeed.graph.model.schema import MODEL, PUBLIC, TEXT_HASH, VECTOR

log = logging.getLogger(__name__)


def ensure_search(connection: Connection, layout: Layout) -> None:
    """Create the full-text and vector indexes. One of ours that no longer matches the mapping is created again."""
    if not (layout.text or layout.vectors or layout.chunks):
        return
    found = _read_indexes(connection)
    # The embedder finds the chunks that wait, and those of the same text. `search` finds the public records.
    record_labels = {label for label in layout.restricted if label[0] != "-"} - set(layout.chunks.values())
    plain = [(label, [MODEL, TEXT_HASH.name]) for label in layout.chunks.values()]
    plain += [(label, [PUBLIC]) for label in sorted(record_labels) if layout.chunks]
    for label, properties in plain:
        if (name := f"graphfeed_{label}{properties[0]}") not in found:
            _replace(connection, name, False, "RANGE", f"(n:{quote(label)}) ON ({properties_of(properties)})")
    for label, properties in layout.text.items():
        name = f"graphfeed_{layout.project}_{label}_text"
        if name not in found or found[name]["properties"] != properties:
            target = f"(n:{quote(label)}) ON EACH [{properties_of(properties)}]"
            _replace(connection, name, name in found, "FULLTEXT", target)
    for (label, vector), dimensions in layout.vectors.items():
        name = f"graphfeed_{label}_{vector}_vector"
        if name not in found or _dimensions(found[name]) != dimensions:
            _replace(connection, name, name in found, "VECTOR", _vector_target(label, vector, dimensions))


def ensure_chunk_vectors(connection: Connection, label: str, model: str, dimensions: int) -> int:
    """Create the vector index for one model's chunks, unless it exists. Returns the dimensions that it has."""
    name = _chunk_index(label) + model
    if name not in _read_indexes(connection):
        # With quantized vectors, the index misses more of the nearest chunks.
        target = _vector_target(label, VECTOR, dimensions, ", `vector.quantization.enabled`: false")
        _replace(connection, name, False, "VECTOR", target)
    if index := _read_indexes(connection).get(name):
        return _dimensions(index)
    raise GraphfeedError(f"another vector index on {label}({VECTOR}) is in the way of the embedder's; drop that index")


def drop_other_chunk_vectors(connection: Connection, label: str, model: str) -> None:
    for name, index in _read_indexes(connection).items():
        is_ours = name.startswith(_chunk_index(label)) and index["labelsOrTypes"] == [label]
        if is_ours and name != _chunk_index(label) + model:
            connection.ask(f"DROP INDEX {quote(name)} IF EXISTS")


class SearchIndexes:
    """The names of the indexes that a search uses. Listing them is slow, so they are kept for a second."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._found: dict[str, Any] = {}
        self._kept_until = 0.0

    def text(self, label: str, properties: list[str]) -> str:
        for renew in (False, True):
            for name, index in self._indexes(renew).items():
                if (index["type"], index["labelsOrTypes"], index["properties"]) == ("FULLTEXT", [label], properties):
                    return name
        raise GraphfeedError(f"the graph has no text index for {label} yet; run `graphfeed run --once`")

    def vectors(self, label: str, model: str, dimensions: int) -> str | None:
        """None if the model has not embedded any chunk of the label."""
        name = _chunk_index(label) + model
        index = self._indexes(renew=False).get(name) or self._indexes(renew=True).get(name)
        if index is None and self._connection.ask(f"MATCH (n:{quote(label)}) RETURN 1 LIMIT 1"):
            log.warning("no %s has a vector from this model yet, so only words are searched; see `status`", label)
        if index and _dimensions(index) != dimensions:
            raise GraphfeedError(dimensions_changed(_dimensions(index), dimensions))
        return name if index else None

    def _indexes(self, renew: bool) -> dict[str, Any]:
        if renew or time.monotonic() > self._kept_until:
            self._found, self._kept_until = _read_indexes(self._connection), time.monotonic() + 1
        return self._found


def dimensions_changed(before: int, now: int) -> str:
    hint = "if it is another model, change `embedder.revision` to embed everything again"
    return f"the model's vectors had {before} dimensions, and now have {now}; {hint}"


def _chunk_index(label: str) -> str:
    """The start of the name of a chunk label's vector index. The model's id follows."""
    return f"graphfeed_{label}_vectors_"


def _read_indexes(connection: Connection) -> dict[str, Any]:
    rows = connection.ask("SHOW INDEXES YIELD name, type, labelsOrTypes, properties, options RETURN *")
    return {row["name"]: row for row in rows}


def _dimensions(index: Any) -> int:
    return int(index["options"]["indexConfig"]["vector.dimensions"])


def _vector_target(label: str, name: str, dimensions: int, more: str = "") -> str:
    config = f"`vector.dimensions`: {dimensions:d}, `vector.similarity_function`: 'cosine'{more}"
    return f"(n:{quote(label)}) ON n.{quote(name)} OPTIONS {{indexConfig: {{{config}}}}}"


def _replace(connection: Connection, name: str, exists: bool, index_type: str, target: str) -> None:
    if exists:
        connection.ask(f"DROP INDEX {quote(name)} IF EXISTS")
    # Another worker may be creating the same index.
    with suppress(SchemaError):
        connection.ask(f"CREATE {index_type} INDEX {quote(name)} IF NOT EXISTS FOR {target}")
