"""Turns the driver's values into Python's own."""

from collections.abc import Mapping
from typing import Any

from neo4j import time

from graphfeed.graph.model.schema import Key, NodeType
from graphfeed.graph.model.values import from_native, key_from_json


def to_python(value: Any) -> Any:
    """A value of a type that no mapping writes, such as a duration, becomes text."""
    if isinstance(value, str | int | float | bytes | None):
        return value
    if isinstance(value, list):
        return [to_python(item) for item in value]
    if isinstance(value, time.Date) or (isinstance(value, time.DateTime) and value.tzinfo):
        return value.to_native()
    return str(value)


def python_properties(properties: Mapping[str, Any]) -> dict[str, Any]:
    return {name: to_python(value) for name, value in properties.items()}


def with_iso_times(value: Any) -> Any:
    if type(value) is list:
        return [with_iso_times(item) for item in value]
    if type(value) is dict:
        return {name: with_iso_times(item) for name, item in value.items()}
    return value.iso_format() if hasattr(value, "iso_format") else value


def key_in_properties(node_type: NodeType, properties: Mapping[str, Any]) -> Key | None:
    """A node's key as a mapping gives it, or None if the node lacks a part of it."""
    values = key_from_json([from_native(to_python(properties.get(name))) for name in node_type.key_names])
    return None if None in values else node_type.join_key(values)
