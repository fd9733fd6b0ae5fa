"""Names and values in forms that can be compared, stored and shown."""

import json
from datetime import UTC, date, datetime, timedelta
from typing import Any

from graphfeed.graph.model.nodes import key_in, marker_key, plain_element, signature
from graphfeed.graph.model.provenance import NodeState
from graphfeed.graph.model.schema import ELEMENTS, MARKER, PARENT, Column, EdgeSchema, Key, NodeType, RecordType

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_SHOWN = 80


def name_of(node_type: NodeType, key: Key) -> str:
    """A node's name. That of a record's node is also the key of the record's marker."""
    return marker_key(plain_element(node_type, ()), key)


def named(name: str) -> tuple[NodeType, Key]:
    return ELEMENTS[name.partition(" ")[0]].node_type, key_in(name)


def signature_of(record_type: RecordType, name: str) -> str:
    return signature(
        NodeState(record_type.node_type, key_in(name)) if record_type.has_node else NodeState(MARKER, name)
    )


def ends_of(element: EdgeSchema, root: str, key: Key) -> tuple[str, str]:
    """The names of an edge's source and target, from its key in a record's parts."""
    if not element.root:
        return name_of(element.source, key[0]), name_of(element.target, key[1])
    other = name_of(element.other, key)
    return (root, other) if element.root == "source" else (other, root)


def plain(value: Any) -> Any:
    """A value from the graph as a mapping gives it: a time in microseconds, and a date in days."""
    if isinstance(value, list):
        return list(map(plain, value))
    if isinstance(value, datetime):
        return (value - _EPOCH) // _MICROSECOND
    return (value - _EPOCH.date()).days if isinstance(value, date) else value


def native(column: Column, value: Any) -> Any:
    """The reverse of `plain`."""
    if not column.type or not isinstance(value, int | list | tuple):
        return value
    if not isinstance(value, int):
        return [native(column, each) for each in value]
    return _EPOCH.date() + timedelta(value) if column.type.startswith("date") else _EPOCH + value * _MICROSECOND


def show_value(value: Any) -> str:
    text = "absent" if value is None else json.dumps(value, default=str, ensure_ascii=False)
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}…"


def show_node(name: str) -> str:
    node_type, key = named(name)
    pairs = []
    for column, value in zip(node_type.key, key if len(node_type.key) > 1 else [key], strict=True):
        shown = value.partition(" ")[2] if column == PARENT else show_value(native(column, value))
        pairs.append(f"{column.name}: {shown}")
    return f"(:{node_type.label.strip('-')} {{{', '.join(pairs)}}})"


def show_edge(type: str, source: str, target: str) -> str:
    return f"{show_node(source)}-[:{type}]->{show_node(target)}"
