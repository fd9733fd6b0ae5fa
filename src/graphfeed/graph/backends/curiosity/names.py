"""How labels, keys, values and edge types are represented in a Curiosity workspace."""

from typing import Any

from graphfeed.errors import BadRecord
from graphfeed.graph.model.schema import GRANT, MEMBERSHIP, TEAM, USER, Column, EdgeSchema, Key, NodeType
from graphfeed.graph.model.values import to_json
from graphfeed.util.epoch import from_days, from_micros

STATE = "_gf_state"
"""The field that says what graphfeed has linked to a node. The provenance is in another field."""

CONSUMER, PROGRESS, ACCOUNT = "_Consumer", "_Progress", "_Account"
ACCOUNTS = {USER: "_User", TEAM: "_AccessGroup"}
"""The workspace's built-in types. They take no extra fields, so each one's provenance is on a node of type ACCOUNT."""
ACCOUNT_FIELDS = {USER: ("email", "first_name", "last_name"), TEAM: ("description",)}

NOBODY = "graphfeed-nobody"
"""A team without members. A node with no owner is public, so this team owns every restricted node."""

OWNED_BY, OWNS = "_OwnedBy", "_Owns"


def key_field(node_type: NodeType) -> str:
    return node_type.key[0].name if len(node_type.key) == 1 else "_key"


def key_text(node_type: NodeType, key: Key) -> str:
    """A key in Curiosity is one string, so a compound key becomes a JSON list."""
    if len(node_type.key) == 1:
        return str(to_workspace(node_type.key[0], key))
    return to_json(list(key_fields(node_type, key).values())).decode()


def key_fields(node_type: NodeType, key: Key) -> dict[str, Any]:
    """Return the parts of a compound key, each as a field of its own."""
    if len(node_type.key) <= 1:
        return {}
    return {column.name: to_workspace(column, part) for column, part in zip(node_type.key, key, strict=True)}


def to_workspace(column: Column, value: Any) -> Any:
    """Convert a value for the workspace. Times and dates become ISO 8601 text."""
    if value is None or not column.type:
        return value
    if isinstance(value, list | tuple):
        return [to_workspace(column, each) for each in value]
    try:
        return (from_days(value) if column.type.startswith("date") else from_micros(value)).isoformat()
    except OverflowError, ValueError:
        raise BadRecord(f'"{column.name}" lies outside the years 1 to 9999') from None


def grants_reading(element: EdgeSchema) -> bool:
    return element.type == GRANT and element.source in ACCOUNTS


def edge_names(element: EdgeSchema) -> tuple[str, str]:
    """Return an edge's type in the forward and the reverse direction."""
    if grants_reading(element):
        return OWNS, OWNED_BY
    if (element.type, element.source, element.target) == (MEMBERSHIP, USER, TEAM):
        return "_MemberOf", "_HasMember"
    return element.type, element.reverse or f"{element.type}_REVERSE"
