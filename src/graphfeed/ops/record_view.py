"""What the graph holds of one record, as `trace` shows it."""

from typing import Any

import msgspec

from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.inspection import Inspector, Neighbour
from graphfeed.graph.model.names import node_name
from graphfeed.graph.model.provenance import RecordState
from graphfeed.graph.model.schema import MARKER, EdgeSchema, Key, NodeSchema, NodeType, node_types_of
from graphfeed.graph.model.values import from_native, key_from_json
from graphfeed.ops.verify.names import NodeNames, signature_of
from graphfeed.util.epoch import iso_millis

_MOST_EDGES = 200


class RecordView(msgspec.Struct):
    sent: str | None = msgspec.field(default=None, name="stamp")
    """When the message that the graph holds was sent."""
    state: str = "not loaded"
    nodes: list[dict[str, Any]] = []
    """The record's own node and its children."""
    edges: list[dict[str, Any]] = []
    """All edges of those nodes, whoever wrote them, and the record's edges between other nodes."""


def record_view(graph: Inspector, model: ProjectMappings, producer: str, record_key: Key) -> RecordView:
    mapper, names, view = model.mappers[producer], NodeNames(model.schemas), RecordView()
    record_type, key = mapper.record_type, mapper.key(record_key)
    name = node_name(record_type.node_type, key)
    graph.load_schemas()

    # Each node whose edges are shown, with the signature that those edges must carry, if any.
    starts: dict[tuple[NodeType, Key], str | None] = {}
    holders = list(graph.nodes(MARKER, name))
    if record_type.has_node and (roots := list(graph.nodes(record_type.node_type, key))):
        holders, starts[record_type.node_type, key] = roots + holders, None
    states = [each.provenance.records for each in holders if each.provenance]
    for state in [records[peer] for records in states for peer in model.peers[record_type.id] if peer in records]:
        view.sent, view.state = iso_millis(state.sequence) if state.sequence else None, _describe(state)
        for id, keys in state.parts.items():
            element = model.schemas[id]
            for part in map(key_from_json, keys):
                if isinstance(element, NodeSchema):
                    starts[element.node_type, part] = None
                elif isinstance(element, EdgeSchema) and not element.root:
                    starts.setdefault((element.source, part[0]), signature_of(record_type, name))

    # Where a label has had several keys, the current one comes last and wins.
    node_types = {each.label: each for each in (*node_types_of(model.schemas), *node_types_of(mapper.elements))}
    edges: dict[str, dict[str, Any]] = {}
    for (node_type, node_key), signature in starts.items():
        here = names.show(node_name(node_type, node_key))
        if signature is None:
            for node in graph.nodes(node_type, node_key):
                view.nodes.append({"node": here, "labels": node.labels, "properties": node.properties})
        for each in graph.neighbours(node_type, node_key, signature, _MOST_EDGES):
            there = _show_neighbour(each, node_types, names)
            source, target = (here, there) if each.outgoing else (there, here)
            edges[each.edge_id] = {"from": source, "type": each.edge_type, "to": target}
            edges[each.edge_id]["properties"] = each.edge_properties
    view.edges = sorted(edges.values(), key=lambda edge: (edge["type"], edge["from"], edge["to"]))
    return view


def _describe(state: RecordState) -> str:
    text = "not loaded"
    if state.is_live():
        text = "loaded"
    elif state.sequence:
        text = "deleted"
    if state.quarantine:
        text += ", and its grants are withheld since a newer version was rejected"
    return text


def _show_neighbour(node: Neighbour, node_types: dict[str, NodeType], names: NodeNames) -> str:
    for node_type in [node_types[label] for label in node.labels if label in node_types]:
        values = [from_native(node.properties.get(name)) for name in node_type.key_names]
        if None not in values:
            return names.show(node_name(node_type, node_type.join_key(values)))
    return f"(:{':'.join(node.labels)})"
