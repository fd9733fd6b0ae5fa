"""Texts that identify a node or a record. Graphs store them, so their spelling must not change.

A name is the id of a node type and a key as JSON, such as `lSfoN388 "42"`. A record has the name of its node, and that
name is also the key of the record's marker. A signature is a short hash that identifies a record.
"""

import msgspec

from graphfeed.graph.model.schema import MARKER, Key, NodeType, node_type_id
from graphfeed.graph.model.values import digest, key_from_json, to_json

_LONGEST_JSON_KEY = 8100
"""Neo4j can index a text of about this many bytes."""
_RAW = "'"


def node_name(node_type: NodeType, key: Key) -> str:
    return prefixed_key(node_type_id(node_type), key)


def prefixed_key(prefix: str, key: Key) -> str:
    """JSON spells a control character in six bytes, so a text that would grow too long to index is left as it is."""
    text = to_json(key)
    if len(text) > _LONGEST_JSON_KEY and type(key) is str:
        return f"{prefix} {_RAW}{key}"
    return f"{prefix} {text.decode()}"


def type_id_in(name: str) -> str:
    return name.partition(" ")[0]


def key_in(name: str) -> Key:
    text = name.partition(" ")[2]
    if text.startswith(_RAW):
        return text[1:]
    return key_from_json(msgspec.json.decode(text))


def record_name(root_type: NodeType, root_key: Key) -> str:
    """The name of the record whose own node or marker has this type and key."""
    return str(root_key) if root_type == MARKER else node_name(root_type, root_key)


def signature(root_type: NodeType, root_key: Key) -> str:
    """The signature of the record whose own node or marker has this type and key."""
    return f"{digest((root_type.label, root_key)):x}"
