"""What Neo4j holds of one record."""

from dataclasses import dataclass, field
from typing import Any

from graphfeed.graph.books import frozen
from graphfeed.graph.model import Model
from graphfeed.graph.neo4j.connection import Connection
from graphfeed.graph.neo4j.cypher import RECORD, SIGNATURE, pattern
from graphfeed.graph.shapes import MARKER, SHAPES, EdgeShape, Key, Kind, NodeShape, kinds_in
from graphfeed.inspecting import held
from graphfeed.inspecting.names import moment, name_of, show_node, signature_of

_EDGES = 200
_AROUND = """
MATCH {0}-[e]-(m) WHERE $all OR e.{1} = $signature
RETURN elementId(e), type(e), properties(e), startNode(e) = n, labels(m), properties(m) LIMIT {2}
"""


@dataclass
class Footprint:
    stamp: str | None = None
    """When the message that the graph holds was sent."""
    state: str = "not loaded"
    nodes: list[dict[str, Any]] = field(default_factory=list)
    """The record's own node and its children."""
    edges: list[dict[str, Any]] = field(default_factory=list)
    """All edges of those nodes, whoever wrote them, and the record's edges between other nodes."""


def footprint(connection: Connection, model: Model, producer: str, record_key: Key) -> Footprint:
    mapper = model.mappers[producer]
    owner, key, found = mapper.owner, mapper.key(record_key), Footprint()
    name, teams = name_of(owner.kind, key), model.layout.teams
    held.learn_shapes(connection)
    homes = _find(connection, teams, owner.kind, key) if owner.has_node else []
    books = [node.book for node in homes + _find(connection, teams, MARKER, name) if node.book]
    entries = [book.records[peer] for book in books for peer in model.peers[owner.id] if peer in book.records]
    owned: dict[tuple[Kind, Key], None] = {(owner.kind, key): None} if homes else {}
    sources: dict[tuple[Kind, Key], None] = {}
    for entry in entries:
        found.stamp = moment(entry.stamp) if entry.stamp else None
        found.state = "loaded" if entry.shape or entry.parts else "deleted" if entry.stamp else "not loaded"
        found.state += ", and its grants are withheld since a newer version was rejected" * bool(entry.withheld)
        for id, keys in entry.parts.items():
            if isinstance(shape := SHAPES[id], NodeShape):
                owned |= {(shape.kind, frozen(each)): None for each in keys}
            elif isinstance(shape, EdgeShape) and not shape.home:
                sources |= {(shape.source, frozen(each[0])): None for each in keys}
    for node in (node for each in owned for node in _find(connection, teams, *each)):
        found.nodes.append({"node": show_node(node.name), "labels": node.labels, "properties": node.properties})
    kinds = {kind.label: kind for shape in (*SHAPES.values(), *mapper.shapes) for kind in kinds_in(shape)}
    kinds |= {kind.label: kind for shape in mapper.shapes for kind in kinds_in(shape)}
    edges: dict[str, dict[str, Any]] = {}
    for kind, each in owned | sources:
        statement = _AROUND.format(pattern(kind, "$key"), SIGNATURE, _EDGES)
        signature = signature_of(owner, name)
        rows = connection.ask(statement, key=each, all=(kind, each) in owned, signature=signature, teams=teams)
        for id, type, properties, outgoing, labels, other in rows:
            ends = [show_node(name_of(kind, each)), _show_other(kinds, labels, held.natives(other))]
            shown = {name: value for name, value in held.natives(properties).items() if name not in (SIGNATURE, RECORD)}
            edges[id] = {"from": ends[not outgoing], "type": type, "to": ends[outgoing], "properties": shown}
    found.edges = sorted(edges.values(), key=lambda edge: (edge["type"], edge["from"], edge["to"]))
    return found


def _find(connection: Connection, teams: str, kind: Kind, key: Key) -> list[held.HeldNode]:
    return list(held.nodes_of(connection, teams, kind, pattern(kind, "$key"), key=key))


def _show_other(kinds: dict[str, Kind], labels: list[str], properties: dict[str, Any]) -> str:
    names = (held.name_in(kinds[label], properties) for label in labels if label in kinds)
    return next((show_node(name) for name in names if name), f"(:{':'.join(labels)})")
