"""All of a project's mappings for one graph, compiled and checked against each other."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from graphfeed.config.base import ConfigError, Location, unknown
from graphfeed.config.consumer import Edge, Mapping
from graphfeed.config.project import Project
from graphfeed.errors import ProjectError
from graphfeed.graph.mapping.yaml_mapping import YamlMapper
from graphfeed.graph.model.changes import Mapper
from graphfeed.graph.model.layout import Layout
from graphfeed.graph.model.schema import GRANT, EdgeSchema, NodeSchema, SharedSchema
from graphfeed.util.hashing import fingerprint


@dataclass
class _Compiled:
    consumer: str
    producer: str
    mapping: Mapping
    declared: YamlMapper
    mapper: Mapper
    code: str = ""


class ProjectMappings:
    """The model of the graph that `consumer` writes to. Raises ProjectError if the mappings do not fit together."""

    def __init__(self, project: Project, consumer: str) -> None:
        self._project = project
        graph = project.consumer(consumer).graph
        mappings = [
            (name, producer, mapping)
            for name in project.usable_consumers(consumer)
            if project.consumer(name).graph == graph
            for producer, mapping in project.consumer(name).map.items()
        ]
        shared = {label for _, _, mapping in mappings for label in _shared_labels(mapping)}
        everything = [self._compile(*each, shared) for each in mappings]
        self._check_keys(everything)
        self._check_children(everything)
        if any(each.mapping.python for each in everything):
            from graphfeed.graph.mapping.python_mapping import share_keys

            share_keys([each.mapper for each in everything], [each.declared for each in everything])
        self.peers = self._find_peers(everything)
        """For each owner: the owners that count as one source with it, each with its rank."""
        self.mapped_by = {each.mapper.record_type.id: (each.consumer, each.producer) for each in everything}
        """The consumer and the producer of each owner."""
        own = [each for each in everything if each.consumer == consumer]
        self.mappers = {each.producer: each.mapper for each in own}
        self.layout = self._lay_out(consumer, own, everything)
        self.tags = {
            each.mapper.record_type.id: fingerprint(
                self._written(each), project.contract(each.producer).model_dump(include={"fields"})
            )[:6]
            for each in own
            if not each.mapping.python
        }
        """By owner: stands for all that decides a record's content."""

    def _compile(self, consumer: str, producer: str, mapping: Mapping, shared: set[str]) -> _Compiled:
        project = self._project
        try:
            declared = YamlMapper(project.name, producer, mapping, project.contract(producer), shared)
            if mapping.python is None:
                return _Compiled(consumer, producer, mapping, declared, declared)
            from graphfeed.graph.mapping.python_mapping import PythonMapper

            coded = PythonMapper(declared, mapping, project, producer)
            return _Compiled(consumer, producer, mapping, declared, coded, coded.fingerprint)
        except ConfigError as mistake:
            place = project.consumers[consumer].place("map", producer, *mistake.at)
            raise ProjectError(f"{place}: {mistake}") from None

    def _place(self, compiled: _Compiled, *at: str | int) -> str:
        return self._project.consumers[compiled.consumer].place("map", compiled.producer, *at)

    def _check_keys(self, everything: list[_Compiled]) -> None:
        first: dict[str, tuple[dict[str, str], _Compiled | None, Location]] = {
            "User": ({"login": "string"}, None, ()),
            "Team": ({"name": "string"}, None, ()),
        }
        for compiled in everything:
            for at, label, types in compiled.declared.key_types:
                known, other, other_at = first.setdefault(label, (types, compiled, at))
                if known != types:
                    here, there = (
                        ", ".join(f"{name}: {node_type}" for name, node_type in key.items()) for key in (types, known)
                    )
                    elsewhere = f"at {self._place(other, *other_at)}" if other else "for access"
                    cure = "a label has one key and one key type, so rename the key or change the field's type"
                    message = f"{label} is keyed by ({here}) here, but by ({there}) {elsewhere}; {cure}"
                    raise ProjectError(f"{self._place(compiled, *at)}: {message}")

    def _check_children(self, everything: list[_Compiled]) -> None:
        protected = {each.mapping.node for each in everything if each.mapping.access}
        records = {each.mapping.node: each.producer for each in everything}
        for each in everything:
            for at, edge in edges_in(each.mapping.edges):
                if edge.owned and edge.label in records:
                    fault = f"{edge.label} nodes belong to the records of {records[edge.label]}; drop `owned`"
                elif edge.owned and each.mapping.node in protected and not each.mapping.access:
                    fault = f"children of {each.mapping.node} would lack its readers; own them where `access` is"
                else:
                    continue
                raise ProjectError(f"{self._place(each, *at)}: {fault}")

    def _find_peers(self, everything: list[_Compiled]) -> dict[str, dict[str, int]]:
        """Producers that write the same things on one label count as one source, if their versions can be compared."""
        sources = {id(each): [each] for each in everything}
        for first, second in itertools.combinations(everything, 2):
            if first.mapper.record_type.node_type == second.mapper.record_type.node_type and (
                overlap := _overlap(first, second)
            ):
                self._check_one_source(first, second, overlap)
                joined = list({id(each): each for each in sources[id(first)] + sources[id(second)]}.values())
                sources |= {id(each): joined for each in joined}
        polled = {each.producer: "file" not in self._project.producers[each.producer].data for each in everything}
        return {
            each.mapper.record_type.id: {
                peer.mapper.record_type.id: int(polled[peer.producer]) for peer in sources[id(each)]
            }
            for each in everything
        }

    def _check_one_source(self, first: _Compiled, second: _Compiled, overlap: str) -> None:
        label = first.mapper.record_type.node_type.label.strip("-")
        contracts = [self._project.contract(each.producer) for each in (first, second)]
        types = {contract.fields[contract.version].type if contract.version else None for contract in contracts}
        if first.producer == second.producer:
            fault = f"{second.producer} is mapped to {label} twice; keep one of the two"
        elif None in types or len(types) > 1:
            cure = "give both producers a `version` of one type, or let each write its own"
            fault = f"{first.producer} and {second.producer} both write {overlap} on {label}; {cure}"
        else:
            return
        raise ProjectError(f"{self._place(second)}: {fault} (see {self._place(first)})")

    def _written(self, compiled: _Compiled) -> object:
        mapping = compiled.mapping.model_dump(exclude_defaults=True, exclude=_INDEXES)
        elements = sorted(element.id for element in compiled.declared.elements)
        return mapping, elements, compiled.code, self.peers[compiled.mapper.record_type.id]

    def _lay_out(self, consumer: str, own: list[_Compiled], everything: list[_Compiled]) -> Layout:
        project = self._project
        written = {each.producer: self._written(each) for each in own}
        layout = Layout(project.group(consumer), project.name, fingerprint(written))
        layout.elements = [element for each in own for element in each.mapper.elements]
        layout.restricted = {label for each in everything for label in each.declared.restricted}
        layout.protected = {label for each in own for label in each.declared.restricted}
        layout.teams = project.settings.teams or project.name
        layout.keys = {label: types for each in own for _, label, types in each.declared.key_types}
        layout.groups = set(map(project.group, project.consumers))
        layout.record_types = {each.mapper.record_type.id for each in everything}
        for each in own:
            if access := each.mapping.access:
                label = each.mapper.record_type.node_type.label
                layout.access[label] = fingerprint(layout.access.get(label), access.model_dump(exclude_defaults=True))
        labels = {
            element.node_type.label for element in layout.elements if isinstance(element, NodeSchema | SharedSchema)
        }
        labels |= {label for each in own for _, label, _ in each.declared.key_types}
        labels |= {label for each in own for label in each.mapping.search_labels}
        text: defaultdict[str, set[str]] = defaultdict(set)
        for each in everything:
            for at, label, names in _indexed(each.mapping):
                self._check_properties(each, at, label, names, everything)
                if at[-1] in ("search", "search_labels") and label in labels:
                    text[label].update(names)
        layout.text = {label: sorted(names) for label, names in text.items() if names}
        for each in own:
            mapping = each.mapping
            if mapping.node and mapping.embedding:
                layout.vectors[mapping.node, mapping.embedding.property] = mapping.embedding.dimensions
            if mapping.node and mapping.timestamp:
                layout.timestamps[mapping.node] = mapping.timestamp
        return layout

    def _check_properties(
        self, compiled: _Compiled, at: Location, label: str, names: list[str], everything: list[_Compiled]
    ) -> None:
        if any(each.mapping.python for each in everything) or not names:
            return
        elements = [element for each in everything for element in each.declared.elements]
        nodes = [
            element
            for element in elements
            if isinstance(element, NodeSchema | SharedSchema) and element.node_type.label == label
        ]
        known = {column.name for element in nodes for column in element.columns}
        known |= {
            name for each in everything for _, used, key in each.declared.key_types if used == label for name in key
        }
        for name in sorted(set(names) - known):
            raise ProjectError(f"{self._place(compiled, *at)}: {unknown(f'{label} property', name, sorted(known))}")


_INDEXES = {"search", "search_labels", "embedding"}


def edges_in(edges: list[Edge], at: Location = ()) -> Iterator[tuple[Location, Edge]]:
    for number, edge in enumerate(edges):
        yield (*at, "edges", number), edge
        yield from edges_in(edge.edges, (*at, "edges", number))


def _shared_labels(mapping: Mapping) -> set[str]:
    ends = [end.node for end in (mapping.from_, mapping.to) if end]
    return {mapping.node or "", *ends, *(edge.label for _, edge in edges_in(mapping.edges) if not edge.owned)}


def _indexed(mapping: Mapping) -> Iterator[tuple[Location, str, list[str]]]:
    if mapping.node:
        yield ("search",), mapping.node, mapping.search
        yield ("embedding",), mapping.node, [mapping.embedding.property] if mapping.embedding else []
        yield ("timestamp",), mapping.node, [mapping.timestamp] if mapping.timestamp else []
    for at, edge in edges_in(mapping.edges):
        yield (*at, "search"), edge.label, edge.search
    for label, names in mapping.search_labels.items():
        yield ("search_labels",), label, names


def _overlap(first: _Compiled, second: _Compiled) -> str | None:
    """Something that both mappings write for a record of the same key."""
    if first.producer == second.producer:
        return "the same records"
    if first.mapping.access and second.mapping.access:
        return "`access`"
    for name in sorted(first.mapping.set.keys() & second.mapping.set.keys()):
        if all(name != column.name for column in first.mapper.record_type.node_type.key):
            return f'the property "{name}"'
    owned = [{edge.label for _, edge in edges_in(each.mapping.edges) if edge.owned} for each in (first, second)]
    for label in sorted(owned[0] & owned[1]):
        return f"{label} children"
    edges = [
        {(s.type, s.source.label, s.target.label, s.root) for s in each.declared.elements if isinstance(s, EdgeSchema)}
        for each in (first, second)
    ]
    return next((f"{node_type} edges" for node_type, *_ in sorted(edges[0] & edges[1]) if node_type != GRANT), None)
