"""Names and values in forms that can be compared, stored and shown."""

import json
from datetime import UTC, date, datetime, timedelta
from typing import Any

from graphfeed.graph.books import Node
from graphfeed.graph.nodes import key_in, marker_key, plain_shape, signature
from graphfeed.graph.shapes import MARKER, PARENT, SHAPES, Column, EdgeShape, Key, Kind, Owner

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_SHOWN = 80


def name_of(kind: Kind, key: Key) -> str:
    """A node's name. That of a record's node is also the key of the record's marker."""
    return marker_key(plain_shape(kind, ()), key)


def named(name: str) -> tuple[Kind, Key]:
    return SHAPES[name.partition(" ")[0]].kind, key_in(name)


def signature_of(owner: Owner, name: str) -> str:
    return signature(Node(owner.kind, key_in(name)) if owner.has_node else Node(MARKER, name))


def ends_of(shape: EdgeShape, home: str, key: Key) -> tuple[str, str]:
    """The names of an edge's source and target, from its key in a record's parts."""
    if not shape.home:
        return name_of(shape.source, key[0]), name_of(shape.target, key[1])
    other = name_of(shape.other, key)
    return (home, other) if shape.home == "source" else (other, home)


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


def moment(micros: float) -> str:
    return (_EPOCH + int(micros) * _MICROSECOND).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def show_value(value: Any) -> str:
    text = "absent" if value is None else json.dumps(value, default=str, ensure_ascii=False)
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}…"


def show_node(name: str) -> str:
    kind, key = named(name)
    pairs = []
    for column, value in zip(kind.key, key if len(kind.key) > 1 else [key], strict=True):
        shown = value.partition(" ")[2] if column == PARENT else show_value(native(column, value))
        pairs.append(f"{column.name}: {shown}")
    return f"(:{kind.label.strip('-')} {{{', '.join(pairs)}}})"


def show_edge(type: str, source: str, target: str) -> str:
    return f"{show_node(source)}-[:{type}]->{show_node(target)}"
