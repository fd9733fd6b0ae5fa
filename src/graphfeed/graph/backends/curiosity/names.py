"""How labels, keys, values and edge types are spelled in a workspace."""

from datetime import UTC, datetime, timedelta
from typing import Any

from graphfeed.errors import BadRecord
from graphfeed.graph.model.provenance import to_json
from graphfeed.graph.model.schema import GRANT, MEMBERSHIP, TEAM, USER, Column, EdgeSchema, Key, NodeType

STATE = "_gf_state"
"""The field beside the book that says what graphfeed has linked to a node."""

CONSUMER, PROGRESS, ACCOUNT = "_Consumer", "_Progress", "_Account"
ACCOUNTS = {USER: "_User", TEAM: "_AccessGroup"}
"""The workspace's own types. They take no fields of ours, so a node of type ACCOUNT keeps each one's book."""
ACCOUNT_FIELDS = {USER: ("email", "first_name", "last_name"), TEAM: ("description",)}

NOBODY = "graphfeed-nobody"
"""A team without members. A node with no owner is public, so this one owns each node that is not."""

OWNED_BY, OWNS = "_OwnedBy", "_Owns"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def key_field(node_type: NodeType) -> str:
    return node_type.key[0].name if len(node_type.key) == 1 else "_key"


def key_text(node_type: NodeType, key: Key) -> str:
    """A key is one string there: a compound key becomes a JSON list."""
    if len(node_type.key) == 1:
        return str(spelled(node_type.key[0], key))
    return to_json(list(key_fields(node_type, key).values())).decode()


def key_fields(node_type: NodeType, key: Key) -> dict[str, Any]:
    """The parts of a compound key, each as a field of its own."""
    parts = zip(node_type.key, key, strict=True) if len(node_type.key) > 1 else ()
    return {column.name: spelled(column, part) for column, part in parts}


def spelled(column: Column, value: Any) -> Any:
    """Times and dates go as ISO 8601 text."""
    if value is None or not column.type:
        return value
    if isinstance(value, list | tuple):
        return [spelled(column, each) for each in value]
    try:
        if column.type.startswith("date"):
            return (_EPOCH + timedelta(days=value)).date().isoformat()
        return (_EPOCH + timedelta(microseconds=value)).isoformat()
    except OverflowError:
        raise BadRecord(f'"{column.name}" lies outside the years 1 to 9999') from None


def grants_reading(element: EdgeSchema) -> bool:
    return element.type == GRANT and element.source in ACCOUNTS


def edge_names(element: EdgeSchema) -> tuple[str, str]:
    """An edge's type, forwards and backwards."""
    if grants_reading(element):
        return OWNS, OWNED_BY
    if (element.type, element.source, element.target) == (MEMBERSHIP, USER, TEAM):
        return "_MemberOf", "_HasMember"
    return element.type, element.reverse or f"{element.type}_REVERSE"
