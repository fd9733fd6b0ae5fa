"""Checks the mappings of one graph against each other. Each check raises a ProjectError that names the line."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from graphfeed.config.base import Location, unknown
from graphfeed.config.consumer import Edge, Mapping
from graphfeed.config.definition import Definition
from graphfeed.config.project import Project
from graphfeed.errors import ProjectError
from graphfeed.graph.mapping.labels import ACCESS_KEYS, key_mismatch
from graphfeed.graph.mapping.yaml_mapping import YamlMapper
from graphfeed.graph.model.changes import Mapper
from graphfeed.graph.model.schema import (
    GRANT,
    INHERITS,
    MEMBERSHIP,
    TEAM,
    EdgeSchema,
    PropertySchema,
    RecordType,
    of_class,
)


def edges_in(edges: list[Edge], at: Location = ()) -> Iterator[tuple[Location, Edge]]:
    """The edges of a mapping with their locations, including those of its children."""
    for number, edge in enumerate(edges):
        yield (*at, "edges", number), edge
        yield from edges_in(edge.edges, (*at, "edges", number))


@dataclass(eq=False)
class CompiledMapping:
    consumer: str
    producer: str
    mapping: Mapping
    definition: Definition
    """The consumer's file."""
    yaml: YamlMapper
    mapper: Mapper
    """The same as `yaml`, unless the mapping has a Python function on top of that."""
    code: str = ""
    """The fingerprint of that function."""

    @property
    def record_type(self) -> RecordType:
        return self.yaml.record_type

    def place(self, *at: str | int) -> str:
        return self.definition.place("map", self.producer, *at)

    def indexed(self) -> Iterator[tuple[Location, str, list[str]]]:
        """Each key that names properties to index: its location, the label and the properties."""
        mapping = self.mapping
        if mapping.node:
            yield ("search",), mapping.node, mapping.search
            if mapping.embedding:
                yield ("embedding",), mapping.node, [mapping.embedding.property]
            if mapping.timestamp:
                yield ("timestamp",), mapping.node, [mapping.timestamp]
        for at, edge in edges_in(mapping.edges):
            yield (*at, "search"), edge.label, edge.search
        for label, names in mapping.search_labels.items():
            yield ("search_labels",), label, names

    def child_labels(self) -> set[str]:
        return {edge.label for _, edge in edges_in(self.mapping.edges) if edge.owned}

    def edge_patterns(self) -> set[tuple[str, str, str, str]]:
        edges = of_class(EdgeSchema, self.yaml.elements)
        edges = [edge for edge in edges if edge.type not in (GRANT, INHERITS) and not edge.is_of_chunk]
        return {(edge.type, edge.source.label, edge.target.label, edge.root) for edge in edges}


def check_keys(mappings: list[CompiledMapping]) -> None:
    first_use: dict[str, tuple[dict[str, str], CompiledMapping | None, Location]] = {
        label: (types, None, ()) for label, types in ACCESS_KEYS.items()
    }
    for each in mappings:
        for at, label, types in each.yaml.key_types:
            known, other, other_at = first_use.setdefault(label, (types, each, at))
            if known != types:
                mismatch = key_mismatch(label, types, known, f"at {other.place(*other_at)}" if other else "for access")
                raise ProjectError(f"{each.place(*at)}: {mismatch}, so rename the key or change the field's type")


def check_children(mappings: list[CompiledMapping]) -> None:
    restricted = {each.mapping.node for each in mappings if each.mapping.access}
    producers = {each.mapping.node: each.producer for each in mappings}
    for each in mappings:
        for at, edge in edges_in(each.mapping.edges):
            if edge.owned and edge.label in producers:
                cause = f"{edge.label} nodes belong to the records of {producers[edge.label]}"
                raise ProjectError(f"{each.place(*at)}: {cause}; drop `owned`")
            if edge.owned and each.mapping.node in restricted and not each.mapping.access:
                cause = f"children of {each.mapping.node} would lack its readers"
                raise ProjectError(f"{each.place(*at)}: {cause}; own them where `access` is")


def check_parents(mappings: list[CompiledMapping]) -> None:
    """Everyone reads an open label's node, even one whose record has not arrived. So it cannot be a parent."""
    restricted = {label for each in mappings for label in each.yaml.restricted}
    for each in mappings:
        for edge in each.mapping.edges:
            if each.mapping.access and edge.type in each.mapping.access.inherit and edge.label not in restricted:
                cause = f"{edge.label} has no readers to inherit"
                raise ProjectError(f"{each.place('access', 'inherit')}: {cause}; give its mapping `access`")


def check_indexed_properties(mappings: list[CompiledMapping]) -> None:
    """What a Python mapping writes is not known before it runs, so then any name is accepted."""
    if any(each.mapping.python for each in mappings):
        return
    known: dict[str, set[str]] = {}
    for each in mappings:
        for _, label, key in each.yaml.key_types:
            known.setdefault(label, set()).update(key)
        for element in of_class(PropertySchema, each.yaml.elements):
            known[element.node_type.label].update(element.names)
    for each in mappings:
        for at, label, names in each.indexed():
            if missing := set(names) - known.get(label, set()):
                message = unknown(f"{label} property", min(missing), sorted(known.get(label, ())))
                raise ProjectError(f"{each.place(*at)}: {message}")


def find_peers(project: Project, mappings: list[CompiledMapping]) -> dict[str, dict[str, int]]:
    """Producers that write the same things on one label count as one source, if their versions can be compared.

    Returns the peers of each record type with their ranks. An API has a higher rank than a file.
    """
    sources = {each: [each] for each in mappings}
    ranks = {each: int("file" not in project.producers[each.producer].data) for each in mappings}
    for first, second in itertools.combinations(mappings, 2):
        if first.record_type.node_type != second.record_type.node_type:
            continue
        # The members that two producers list add up, unless one is a file that can be a dump of the other. Curiosity
        # keeps only one edge between two nodes, so there each producer would remove the other's.
        may_be_dump = not (ranks[first] and ranks[second]) and _have_one_version_type(project, first, second)
        members_add_up = not may_be_dump and project.consumer(first.consumer).graph != "curiosity"
        if overlap := _overlap(first, second, members_add_up):
            _check_one_source(project, first, second, overlap)
            joined = list(dict.fromkeys(sources[first] + sources[second]))
            sources |= dict.fromkeys(joined, joined)
    for first, second in itertools.combinations([each for each in mappings if each.mapping.embed], 2):
        if first.mapping.node == second.mapping.node and second not in sources[first]:
            cause = f"{first.producer} and {second.producer} both have `embed` on {first.mapping.node}"
            raise ProjectError(f"{second.place('embed')}: {cause}; keep it in one of them (see {first.place('embed')})")
    return {each.record_type.id: {peer.record_type.id: ranks[peer] for peer in sources[each]} for each in mappings}


def _overlap(first: CompiledMapping, second: CompiledMapping, members_add_up: bool) -> str | None:
    """Names something that both mappings write for a record of the same key."""
    if first.producer == second.producer:
        return "the same records"
    if first.mapping.access and second.mapping.access:
        return "`access`"
    if names := (first.mapping.set.keys() & second.mapping.set.keys()) - set(first.record_type.node_type.key_names):
        return f'the property "{min(names)}"'
    if labels := first.child_labels() & second.child_labels():
        return f"{min(labels)} children"
    for type, _, target, _ in sorted(first.edge_patterns() & second.edge_patterns()):
        if not (members_add_up and (type, target) == (MEMBERSHIP, TEAM.label)):
            return f"{type} edges"
    return None


def _have_one_version_type(project: Project, first: CompiledMapping, second: CompiledMapping) -> bool:
    contracts = [project.contract(each.producer) for each in (first, second)]
    types = {contract.fields[contract.version].type if contract.version else None for contract in contracts}
    return None not in types and len(types) == 1


def _check_one_source(project: Project, first: CompiledMapping, second: CompiledMapping, overlap: str) -> None:
    label = first.record_type.node_type.label.strip("-")
    if first.producer == second.producer:
        message = f"{second.producer} is mapped to {label} twice; keep one of the two"
    elif not _have_one_version_type(project, first, second):
        hint = "give both producers a `version` of one type, or let each write its own"
        message = f"{first.producer} and {second.producer} both write {overlap} on {label}; {hint}"
    else:
        return
    raise ProjectError(f"{second.place()}: {message} (see {first.place()})")
