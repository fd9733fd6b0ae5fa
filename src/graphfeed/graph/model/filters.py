"""Contents that the graph takes only in part: without their grants, or without the types that a load leaves out."""

from collections.abc import Sequence
from typing import Any

from graphfeed.graph.model.changes import Content, LoadFilter, Parts
from graphfeed.graph.model.schema import CHUNK_SUFFIX, PUBLIC, EdgeSchema, RecordType, SchemaElement, is_grant
from graphfeed.graph.model.schema_table import SchemaTable


def without_grants(content: Content, schemas: SchemaTable) -> Content:
    """The content of a quarantined record: it has no grants, and neither its node nor a child is public."""
    parts: Parts = {}
    for id, items in content.parts.items():
        if not is_grant(schemas[id]):
            parts[id] = {key: not_public(schemas[id], values) for key, values in items.items()}
    values = not_public(schemas[content.element], content.values) if content.element else ()
    return Content(content.element, values, parts, content.shared)


def not_public(element: SchemaElement, values: Sequence[Any]) -> list[Any]:
    assert not isinstance(element, RecordType)
    return [None if column.name == PUBLIC else value for column, value in zip(element.columns, values, strict=True)]


def includes(load_filter: LoadFilter, element: SchemaElement) -> bool:
    """An edge needs its type and both its labels. A grant needs only the label that it protects.

    Chunks go with their record's label. Otherwise they could keep a text that the record no longer has.
    """
    if chunk_types := [node_type for node_type in element.node_types if node_type.is_chunk]:
        labels = {chunk_types[0].label.removesuffix(CHUNK_SUFFIX)}
    elif not isinstance(element, EdgeSchema):
        labels = {element.node_type.label}
    elif is_grant(element):
        labels = {element.protected.label}
    elif load_filter.types is None or element.type in load_filter.types:
        labels = {element.source.label, element.target.label}
    else:
        return False
    return load_filter.labels is None or labels <= load_filter.labels


def filtered(content: Content, load_filter: LoadFilter, schemas: SchemaTable) -> Content:
    parts = {id: items for id, items in content.parts.items() if includes(load_filter, schemas[id])}
    shared = {id: items for id, items in content.shared.items() if includes(load_filter, schemas[id])}
    return Content(content.element, content.values, parts, shared)
