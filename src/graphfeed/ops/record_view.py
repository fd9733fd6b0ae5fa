"""What Neo4j holds of one record."""

from typing import Any

import msgspec

from graphfeed.graph.backends.neo4j.connection import Connection
from graphfeed.graph.backends.neo4j.cypher import RECORD, SIGNATURE, pattern
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.provenance import frozen
from graphfeed.graph.model.schema import ELEMENTS, MARKER, EdgeSchema, Key, NodeSchema, NodeType, node_types_in
from graphfeed.ops.verify import actual
from graphfeed.ops.verify.names import name_of, show_node, signature_of
from graphfeed.util.epoch import iso_millis

_EDGES = 200
_AROUND = """
MATCH {0}-[e]-(m) WHERE $all OR e.{1} = $signature
RETURN elementId(e), type(e), properties(e), startNode(e) = n, labels(m), properties(m) LIMIT {2}
"""


class RecordView(msgspec.Struct):
    sent: str | None = msgspec.field(default=None, name="stamp")
    """When the message that the graph holds was sent."""
    state: str = "not loaded"
    nodes: list[dict[str, Any]] = []
    """The record's own node and its children."""
    edges: list[dict[str, Any]] = []
    """All edges of those nodes, whoever wrote them, and the record's edges between other nodes."""


def record_view(connection: Connection, model: ProjectMappings, producer: str, record_key: Key) -> RecordView:
    mapper = model.mappers[producer]
    record_type, key, found = mapper.record_type, mapper.key(record_key), RecordView()
    name, teams = name_of(record_type.node_type, key), model.layout.teams
    actual.learn_elements(connection)
    roots = _find(connection, teams, record_type.node_type, key) if record_type.has_node else []
    bookkeeping = [node.provenance for node in roots + _find(connection, teams, MARKER, name) if node.provenance]
    entries = [
        provenance.records[peer]
        for provenance in bookkeeping
        for peer in model.peers[record_type.id]
        if peer in provenance.records
    ]
    owned: dict[tuple[NodeType, Key], None] = {(record_type.node_type, key): None} if roots else {}
    sources: dict[tuple[NodeType, Key], None] = {}
    for entry in entries:
        found.sent = iso_millis(entry.sequence) if entry.sequence else None
        found.state = "loaded" if entry.element or entry.parts else "deleted" if entry.sequence else "not loaded"
        found.state += ", and its grants are withheld since a newer version was rejected" * bool(entry.quarantine)
        for id, keys in entry.parts.items():
            if isinstance(element := ELEMENTS[id], NodeSchema):
                owned |= {(element.node_type, frozen(each)): None for each in keys}
            elif isinstance(element, EdgeSchema) and not element.root:
                sources |= {(element.source, frozen(each[0])): None for each in keys}
    for node in (node for each in owned for node in _find(connection, teams, *each)):
        found.nodes.append({"node": show_node(node.name), "labels": node.labels, "properties": node.properties})
    node_types = {
        node_type.label: node_type
        for element in (*ELEMENTS.values(), *mapper.elements)
        for node_type in node_types_in(element)
    }
    node_types |= {node_type.label: node_type for element in mapper.elements for node_type in node_types_in(element)}
    edges: dict[str, dict[str, Any]] = {}
    for node_type, each in owned | sources:
        statement = _AROUND.format(pattern(node_type, "$key"), SIGNATURE, _EDGES)
        signature = signature_of(record_type, name)
        rows = connection.ask(statement, key=each, all=(node_type, each) in owned, signature=signature, teams=teams)
        for id, type, properties, outgoing, labels, other in rows:
            ends = [show_node(name_of(node_type, each)), _show_other(node_types, labels, actual.natives(other))]
            shown = {
                name: value for name, value in actual.natives(properties).items() if name not in (SIGNATURE, RECORD)
            }
            edges[id] = {"from": ends[not outgoing], "type": type, "to": ends[outgoing], "properties": shown}
    found.edges = sorted(edges.values(), key=lambda edge: (edge["type"], edge["from"], edge["to"]))
    return found


def _find(connection: Connection, teams: str, node_type: NodeType, key: Key) -> list[actual.ActualNode]:
    return list(actual.nodes_of(connection, teams, node_type, pattern(node_type, "$key"), key=key))


def _show_other(node_types: dict[str, NodeType], labels: list[str], properties: dict[str, Any]) -> str:
    names = (actual.name_in(node_types[label], properties) for label in labels if label in node_types)
    return next((show_node(name) for name in names if name), f"(:{':'.join(labels)})")
