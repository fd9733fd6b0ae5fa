"""Contents that the graph takes only in part: without their grants, or without the types that a load leaves out."""

from collections.abc import Sequence
from typing import Any

from graphfeed.graph.model.changes import Content, LoadFilter, Parts
from graphfeed.graph.model.schema import ELEMENTS, PUBLIC, EdgeSchema, NodeSchema


def is_grant(element: Any) -> bool:
    return isinstance(element, EdgeSchema) and element.grants


def can_be_public(element: Any) -> bool:
    return isinstance(element, NodeSchema) and any(column.name == PUBLIC for column in element.columns)


def without_grants(content: Content) -> Content:
    parts: Parts = {
        id: {key: _private(id, values) for key, values in items.items()}
        for id, items in content.parts.items()
        if not is_grant(ELEMENTS[id])
    }
    values = _private(content.element, content.values) if content.element else ()
    return Content(content.element, values, parts, content.gifts)


def shared_without_grants(shared: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """An entry's shared properties, with no child made public."""
    return {id: [(key, _private(id, values)) for key, values in pairs] for id, pairs in shared.items()}


def _private(id: str, values: Sequence[Any]) -> list[Any]:
    return [
        None if column.name == PUBLIC else value for column, value in zip(ELEMENTS[id].columns, values, strict=True)
    ]


def includes(load_filter: LoadFilter, element: Any) -> bool:
    """An edge needs its type and both its labels. A grant needs only the label that it protects."""
    if not isinstance(element, EdgeSchema):
        return load_filter.labels is None or element.node_type.label in load_filter.labels
    if element.grants:
        return load_filter.labels is None or element.target.label in load_filter.labels
    ends = {element.source.label, element.target.label}
    return (load_filter.types is None or element.type in load_filter.types) and (
        load_filter.labels is None or ends <= load_filter.labels
    )


def filtered(content: Content, load_filter: LoadFilter) -> Content:
    parts, gifts = (
        {id: items for id, items in given.items() if includes(load_filter, ELEMENTS[id])}
        for given in (content.parts, content.gifts)
    )
    return Content(content.element, content.values, parts, gifts)
