"""Node names and values in the form in which `verify` and `trace` show them."""

import json
from typing import Any

from graphfeed.graph.model.names import key_in, signature, type_id_in
from graphfeed.graph.model.schema import MARKER, PARENT, Key, NodeType, RecordType
from graphfeed.graph.model.schema_table import SchemaTable
from graphfeed.graph.model.values import to_native

_SHOWN_CHARACTERS = 80


class NodeNames:
    def __init__(self, schemas: SchemaTable) -> None:
        self._schemas = schemas

    def parse(self, name: str) -> tuple[NodeType, Key]:
        return self._schemas.node_type(type_id_in(name)), key_in(name)

    def show(self, name: str) -> str:
        """Such as (:Article {id: "42"})."""
        node_type, key = self.parse(name)
        pairs = []
        for column, value in zip(node_type.key, node_type.split_key(key), strict=True):
            shown = value.partition(" ")[2] if column == PARENT else show_value(to_native(column.type, value))
            pairs.append(f"{column.name}: {shown}")
        return f"(:{node_type.label.strip('-')} {{{', '.join(pairs)}}})"


def signature_of(record_type: RecordType, name: str) -> str:
    return signature(record_type.node_type, key_in(name)) if record_type.has_node else signature(MARKER, name)


def show_value(value: Any) -> str:
    text = "absent" if value is None else json.dumps(value, default=str, ensure_ascii=False)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"
