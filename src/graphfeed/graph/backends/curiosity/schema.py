"""The node and edge types that a workspace needs. The protocol for creating them is not known, so a person does it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from graphfeed.config.consumer import Edge, Mapping
from graphfeed.config.project import Project
from graphfeed.graph.backends.curiosity import bookkeeping
from graphfeed.graph.backends.curiosity.names import ACCOUNT, ACCOUNTS, STATE, edge_names, key_field
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.mapping.scope import Scope
from graphfeed.graph.model.schema import (
    MARKER,
    PROVENANCE,
    PUBLIC,
    EdgeSchema,
    NodeSchema,
    RecordType,
    SharedSchema,
    node_types_in,
)

_PROVENANCES = {PROVENANCE: "string", STATE: "string"}
_AS_TEXT = ("decimal", "json")

_Fields = Iterator[tuple[str, dict[str, str], Scope]]
"""A label, properties with the fields that fill them, and where those are looked up."""


@dataclass
class WorkspaceType:
    key: str
    fields: dict[str, str] = field(default_factory=dict)
    """The type of each field beside the key."""
    timestamp: str | None = None
    restricted: bool = False
    searched: list[str] = field(default_factory=list)


class WorkspaceSchema:
    """For the named consumers together."""

    def __init__(self, project: Project, consumers: Iterable[str]) -> None:
        self.nodes: dict[str, WorkspaceType] = {}
        self.edges: set[tuple[str, str]] = set()
        self._coded: list[str] = []
        for consumer in consumers:
            self._add(project, consumer)
        own = {name: dict.fromkeys(fields, "string") for name, fields in bookkeeping.FIELDS.items()}
        for name, fields in ({MARKER.label: _PROVENANCES, ACCOUNT: _PROVENANCES} | own).items():
            self.nodes[name] = WorkspaceType("id", fields, restricted=True)

    def lines(self) -> Iterator[str]:
        yield "Create these types by hand in the Curiosity workspace."
        for label, node in self.nodes.items():
            yield ""
            yield f"node {label}" + " (switch access control on)" * node.restricted
            for name, type in {node.key: "string", **node.fields}.items():
                roles = {"key": name == node.key, "timestamp field": name == node.timestamp}
                roles["searchable"] = name in node.searched
                yield f"  {name}: {', '.join([type, *(role for role, has in roles.items() if has)])}"
        yield ""
        for forwards, backwards in sorted(self.edges):
            yield f"edge {forwards}, and backwards {backwards}"
        for producer in self._coded:
            yield f"Also create the types that the Python mapping of {producer} writes; see docs/curiosity.md."

    def _add(self, project: Project, consumer: str) -> None:
        layout, types = ProjectMappings(project, consumer).layout, {}
        for producer, mapping in project.consumer(consumer).map.items():
            self._coded += [producer] * bool(mapping.python)
            contract = project.contract(producer)
            for label, properties, scope in _fields(mapping, contract.key, Scope(contract.fields)):
                for name, source in properties.items():
                    found = scope.field(source)
                    types[label, name] = "list of " * found.many + ("string" if found.type in _AS_TEXT else found.type)
        for element in layout.elements:
            if isinstance(element, EdgeSchema) and not (names := edge_names(element))[0].startswith("_"):
                self.edges.add(names)
            for node_type in () if isinstance(element, RecordType) else node_types_in(element):
                if node_type in ACCOUNTS:
                    continue
                label, node = (
                    node_type.label,
                    self.nodes.setdefault(node_type.label, WorkspaceType(key_field(node_type))),
                )
                for column in node_type.key if len(node_type.key) > 1 else ():
                    node.fields[column.name] = types.get((label, column.name), "string").removeprefix("list of ")
                for column in element.columns if isinstance(element, NodeSchema | SharedSchema) else ():
                    if column.name != PUBLIC:
                        node.fields[column.name] = types.get((label, column.name), column.type or "as mapped")
                node.fields = {
                    name: type for name, type in node.fields.items() if name not in _PROVENANCES
                } | _PROVENANCES
                node.timestamp, node.searched = layout.timestamps.get(label), layout.text.get(label, [])
                node.restricted = label in layout.restricted


def _fields(mapping: Mapping, key: list[str], scope: Scope) -> _Fields:
    if mapping.node:
        yield mapping.node, (mapping.key or {name: name for name in key}) | mapping.set, scope
    for end in filter(None, (mapping.from_, mapping.to)):
        yield end.node, end.key | end.set, scope
    yield from _edge_fields(mapping.edges, scope)


def _edge_fields(edges: list[Edge], outer: Scope) -> _Fields:
    for edge in edges:
        scope = outer.within(edge.each) if edge.each else outer
        yield edge.label, edge.key | edge.set, scope
        yield from _edge_fields(edge.edges, scope)
