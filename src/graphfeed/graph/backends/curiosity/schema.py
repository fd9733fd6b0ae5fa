"""The node and edge types that a workspace needs. The protocol for creating them is not known, so a person does it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from graphfeed.config.consumer import Edge, Mapping
from graphfeed.config.project import Project
from graphfeed.graph.backends.curiosity import bookkeeping
from graphfeed.graph.backends.curiosity.names import ACCOUNT, ACCOUNTS, STATE, edge_names, key_field
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.mapping.scope import Scope
from graphfeed.graph.model.schema import MARKER, PROVENANCE, PUBLIC, EdgeSchema, PropertySchema, RecordType

_OWN_FIELDS = {PROVENANCE: "string", STATE: "string"}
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
    """The types that the named consumers need together."""

    def __init__(self, project: Project, consumers: Iterable[str]) -> None:
        self.nodes: dict[str, WorkspaceType] = {}
        self.edges: set[tuple[str, str]] = set()
        self._python_producers: list[str] = []
        for consumer in consumers:
            self._add(project, consumer)
        own = {name: dict.fromkeys(fields, "string") for name, fields in bookkeeping.FIELDS.items()}
        for name, fields in ({MARKER.label: _OWN_FIELDS, ACCOUNT: _OWN_FIELDS} | own).items():
            self.nodes[name] = WorkspaceType("id", fields, restricted=True)

    def lines(self) -> Iterator[str]:
        yield "Create these types by hand in the Curiosity workspace."
        for label, node in self.nodes.items():
            yield ""
            yield f"node {label} (switch access control on)" if node.restricted else f"node {label}"
            for name, type in {node.key: "string", **node.fields}.items():
                roles = {"key": name == node.key, "timestamp field": name == node.timestamp}
                roles["searchable"] = name in node.searched
                yield f"  {name}: {', '.join([type, *(role for role, has in roles.items() if has)])}"
        yield ""
        for forwards, backwards in sorted(self.edges):
            yield f"edge {forwards}, and backwards {backwards}"
        for producer in self._python_producers:
            yield f"Also create the types that the Python mapping of {producer} writes; see docs/curiosity.md."

    def _add(self, project: Project, consumer: str) -> None:
        layout, types = ProjectMappings(project, consumer).layout, {}
        for producer, mapping in project.consumer(consumer).map.items():
            if mapping.python:
                self._python_producers.append(producer)
            contract = project.contract(producer)
            for label, properties, scope in _fields(mapping, contract.key, Scope(contract.fields)):
                for name, source in properties.items():
                    found = scope.field(source)
                    type = "string" if found.type in _AS_TEXT else found.type
                    types[label, name] = f"list of {type}" if found.many else type
        for element in layout.elements:
            if isinstance(element, RecordType):
                continue
            if isinstance(element, EdgeSchema) and not edge_names(element)[0].startswith("_"):
                self.edges.add(edge_names(element))
            for node_type in element.node_types:
                if node_type in ACCOUNTS:
                    continue
                label = node_type.label
                node = self.nodes.setdefault(label, WorkspaceType(key_field(node_type)))
                if len(node_type.key) > 1:
                    for name in node_type.key_names:
                        node.fields[name] = types.get((label, name), "string").removeprefix("list of ")
                if isinstance(element, PropertySchema):
                    for column in element.columns:
                        node.fields[column.name] = types.get((label, column.name), column.type or "as mapped")
                mapped = {name: type for name, type in node.fields.items() if name not in (PUBLIC, *_OWN_FIELDS)}
                node.fields = mapped | _OWN_FIELDS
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
