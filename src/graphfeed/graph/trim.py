"""Contents that the graph takes only in part: without their grants, or without the types that a load leaves out."""

from collections.abc import Sequence
from typing import Any

from graphfeed.graph.changes import Content, Only, Parts
from graphfeed.graph.shapes import PUBLIC, SHAPES, EdgeShape, NodeShape


def is_grant(shape: Any) -> bool:
    return isinstance(shape, EdgeShape) and shape.grants


def can_be_public(shape: Any) -> bool:
    return isinstance(shape, NodeShape) and any(column.name == PUBLIC for column in shape.columns)


def without_grants(content: Content) -> Content:
    parts: Parts = {
        id: {key: _private(id, values) for key, values in items.items()}
        for id, items in content.parts.items()
        if not is_grant(SHAPES[id])
    }
    values = _private(content.shape, content.values) if content.shape else ()
    return Content(content.shape, values, parts, content.gifts)


def shared_without_grants(shared: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """An entry's shared properties, with no child made public."""
    return {id: [(key, _private(id, values)) for key, values in pairs] for id, pairs in shared.items()}


def _private(id: str, values: Sequence[Any]) -> list[Any]:
    return [None if column.name == PUBLIC else value for column, value in zip(SHAPES[id].columns, values, strict=True)]


def includes(only: Only, shape: Any) -> bool:
    """An edge needs its type and both its labels. A grant needs only the label that it protects."""
    if not isinstance(shape, EdgeShape):
        return only.labels is None or shape.kind.label in only.labels
    if shape.grants:
        return only.labels is None or shape.target.label in only.labels
    ends = {shape.source.label, shape.target.label}
    return (only.types is None or shape.type in only.types) and (only.labels is None or ends <= only.labels)


def filtered(content: Content, only: Only) -> Content:
    parts, gifts = (
        {id: items for id, items in given.items() if includes(only, SHAPES[id])}
        for given in (content.parts, content.gifts)
    )
    return Content(content.shape, content.values, parts, gifts)
