"""Splits the properties in `embed` into chunks, which are owned children of their record.

The mapping stays pure, and calls no model. A chunk is keyed by its text, so it keeps its vector for as long as the
record has that text, and a changed text is a new chunk. embedding/embedder.py fills in the vectors.
"""

from collections.abc import Iterator
from hashlib import blake2b
from typing import Any, NamedTuple

lazy from semantic_text_splitter import TextSplitter

from graphfeed.config.base import ConfigError, unknown
from graphfeed.config.consumer import Mapping
from graphfeed.errors import BadRecord
from graphfeed.graph.mapping.scope import DecodedRecord, Scope
from graphfeed.graph.model.changes import Content, Mapper
from graphfeed.graph.model.names import prefixed_key
from graphfeed.graph.model.schema import (
    CHUNK_SUFFIX,
    HAS_CHUNK,
    PARENT,
    TEXT_HASH,
    Column,
    EdgeSchema,
    Key,
    NodeSchema,
    NodeType,
    inherit_schema,
)
from graphfeed.graph.model.schema_table import SchemaTable


class ChunkSchemas(NamedTuple):
    node: NodeSchema
    link: EdgeSchema
    inherits: EdgeSchema


def chunk_schemas(record: NodeType) -> ChunkSchemas:
    chunk = NodeType(record.label + CHUNK_SUFFIX, (PARENT, TEXT_HASH))
    node = NodeSchema(chunk, (Column("text"), Column("position")))
    return ChunkSchemas(node, EdgeSchema(HAS_CHUNK, record, chunk, "source"), inherit_schema(chunk, record, False))


def check_embedded(mapping: Mapping, scope: Scope) -> None:
    """What a Python function sets is not known before it runs, so beside one any name is accepted."""
    for name in [] if mapping.python else mapping.embed:
        if name not in mapping.set:
            raise ConfigError(f"`embed` takes properties from `set`: {unknown('property', name, mapping.set)}", "embed")
        if (type_name := scope.field(mapping.set[name]).type) != "string":
            raise ConfigError(f'"{name}" is {type_name}, but only text can be embedded; drop it from `embed`', "embed")


class ChunkingMapper:
    """Adds the chunks to the contents that another mapper makes."""

    def __init__(self, mapper: Mapper, mapping: Mapping, chunks: ChunkSchemas, schemas: SchemaTable) -> None:
        self._mapper, self._names, self._chunks, self._schemas = mapper, mapping.embed, chunks, schemas
        self._splitter = TextSplitter(mapping.chunk_size)
        self.record_type, self.elements = mapper.record_type, mapper.elements

    def key(self, key: Key) -> Key:
        return self._mapper.key(key)

    def map(self, records: list[DecodedRecord], keys: list[Key]) -> list[Content | BadRecord]:
        results = list(self._mapper.map(records, keys))
        for index, (result, key) in enumerate(zip(results, keys, strict=True)):
            if isinstance(result, Content):
                try:
                    self._add_chunks(result, key)
                except BadRecord as error:
                    results[index] = error
        return results

    def _add_chunks(self, content: Content, key: Key) -> None:
        parent = prefixed_key(self.record_type.node_type.label, key)
        chunks: dict[Key, Any] = {}
        for text in self._texts(content, key):
            for chunk in self._splitter.chunks(text):
                hashed = blake2b(chunk.encode(), digest_size=12).hexdigest()
                chunks.setdefault((parent, hashed), (chunk, len(chunks)))
        if chunks:
            node, link, inherits = self._chunks
            content.parts[node.id] = chunks
            content.parts[link.id] = dict.fromkeys(chunks, ())
            content.parts[inherits.id] = dict.fromkeys(chunks, ())

    def _texts(self, content: Content, key: Key) -> Iterator[str]:
        """Each property is split alone, so that a new title changes no chunk of the body."""
        node_type = self.record_type.node_type
        properties = dict(zip(self._schemas.node(content.element or "").names, content.values, strict=True))
        properties.update(zip(node_type.key_names, node_type.split_key(key), strict=True))
        for name in self._names:
            value = properties.get(name)
            for text in value if isinstance(value, list | tuple) else [value]:
                if isinstance(text, str):
                    yield text
                elif text is not None:
                    raise BadRecord(f'the property "{name}" is not text; set it to a str, or drop it from `embed`')
