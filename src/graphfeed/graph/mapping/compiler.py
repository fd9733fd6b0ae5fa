"""Compiles all of a project's mappings for one graph, and lays out what one consumer writes."""

from graphfeed.config.project import Project
from graphfeed.graph.mapping import checks
from graphfeed.graph.mapping.checks import CompiledMapping, edges_in
from graphfeed.graph.mapping.chunks import ChunkingMapper
from graphfeed.graph.mapping.yaml_mapping import YamlMapper
from graphfeed.graph.model.layout import Layout
from graphfeed.graph.model.schema import node_types_of
from graphfeed.graph.model.schema_table import SchemaTable
from graphfeed.util.hashing import fingerprint
lazy from graphfeed.graph.mapping.labels import Labels
lazy from graphfeed.graph.mapping.python_mapping import PythonMapper

_INDEX_KEYS = {"search", "search_labels", "embedding"}
"""A change of these keys needs no replay, so they are no part of a mapping's fingerprint."""


class ProjectMappings:
    """The mappings of the graph that `consumer` writes to. Raises ProjectError if they do not fit together."""

    def __init__(self, project: Project, consumer: str, schemas: SchemaTable | None = None) -> None:
        """The mappings' schema elements are added to `schemas`, or else to a new table."""
        self._project, self.schemas = project, schemas or SchemaTable()
        everything = self._compile(consumer)
        checks.check_keys(everything)
        checks.check_children(everything)
        checks.check_parents(everything)
        self._compile_python(everything)
        for each in everything:
            if each.yaml.chunks:
                each.mapper = ChunkingMapper(each.mapper, each.mapping, each.yaml.chunks, self.schemas)
        self.peers = checks.find_peers(project, everything)
        """For each record type: the record types that count as one source with it, each with its rank."""
        checks.check_indexed_properties(everything)
        self.mapped_by = {each.record_type.id: (each.consumer, each.producer) for each in everything}
        """The consumer and the producer of each record type."""

        own = [each for each in everything if each.consumer == consumer]
        self.mappers = {each.producer: each.mapper for each in own}
        self.layout = self._layout(consumer, own, everything)
        self.hashes: dict[str, str] = {}
        """For each record type with a YAML mapping: a hash of all that decides a record's content."""
        for each in own:
            if not each.mapping.python:
                fields = project.contract(each.producer).model_dump(include={"fields"})
                self.hashes[each.record_type.id] = fingerprint(self._description(each), fields)[:6]

    def _compile(self, consumer: str) -> list[CompiledMapping]:
        project = self._project
        graph = project.consumer(consumer).graph
        consumers = [name for name in project.usable_consumers(consumer) if project.consumer(name).graph == graph]
        shared: set[str] = set()
        for name in consumers:
            for mapping in project.consumer(name).map.values():
                shared.update(end.node for end in (mapping.from_, mapping.to) if end)
                shared.update(edge.label for _, edge in edges_in(mapping.edges) if not edge.owned)
                shared.add(mapping.node or "")
        compiled = []
        for name in consumers:
            for producer, mapping in project.consumer(name).map.items():
                with project.consumers[name].locating("map", producer):
                    yaml = YamlMapper(project.name, producer, mapping, project.contract(producer), shared)
                for element in yaml.elements:
                    self.schemas.add(element)
                compiled.append(CompiledMapping(name, producer, mapping, project.consumers[name], yaml, yaml))
        return compiled

    def _compile_python(self, everything: list[CompiledMapping]) -> None:
        if not any(each.mapping.python for each in everything):
            return
        labels = Labels(self.schemas)
        for each in everything:
            node_types = {node_type.label: node_type for node_type in node_types_of(each.yaml.elements)}
            for _, label, types in each.yaml.key_types:
                labels.declare(node_types[label], types)
            if each.mapping.python:
                with each.definition.locating("map", each.producer):
                    mapper = PythonMapper(each.yaml, each.mapping, self._project, labels)
                each.mapper, each.code = mapper, mapper.fingerprint

    def _description(self, compiled: CompiledMapping) -> object:
        """What goes into a mapping's fingerprint. Graphs store fingerprints, so any change here makes a replay due."""
        mapping = compiled.mapping.model_dump(exclude_defaults=True, exclude=_INDEX_KEYS)
        elements = sorted(element.id for element in compiled.yaml.elements)
        return mapping, elements, compiled.code, self.peers[compiled.record_type.id]

    def _layout(self, consumer: str, own: list[CompiledMapping], everything: list[CompiledMapping]) -> Layout:
        project = self._project
        descriptions = {each.producer: self._description(each) for each in own}
        layout = Layout(project.group(consumer), project.name, fingerprint(descriptions), self.schemas)
        layout.teams = project.settings.teams or project.name
        layout.groups = set(map(project.group, project.consumers))
        for each in everything:
            layout.record_types.add(each.record_type.id)
            layout.restricted |= each.yaml.restricted
        for each in everything:
            if each.yaml.chunks and each.mapping.node in layout.restricted:
                layout.restricted.add(each.yaml.chunks.node.node_type.label)
        for each in own:
            mapping, label = each.mapping, each.record_type.node_type.label
            layout.elements += each.yaml.elements
            layout.protected |= each.yaml.restricted
            layout.keys |= {used: types for _, used, types in each.yaml.key_types}
            if mapping.access:
                access = mapping.access.model_dump(exclude_defaults=True)
                if inherited := mapping.access.inherit:
                    access["inherit"] = (
                        [(e.label, e.each, e.key) for e in mapping.edges if e.type in inherited],
                        inherited,
                    )
                layout.access[label] = fingerprint(layout.access.get(label), access)
            if each.yaml.chunks:
                layout.chunks[label] = each.yaml.chunks.node.node_type.label
            if mapping.node and mapping.embedding:
                layout.vectors[label, mapping.embedding.property] = mapping.embedding.dimensions
            if mapping.node and mapping.timestamp:
                layout.timestamps[label] = mapping.timestamp

        # A label has one text index, so it takes the properties that any consumer wants to search.
        labels = {*layout.keys, *(label for each in own for label in each.mapping.search_labels)}
        for each in everything:
            for at, label, names in each.indexed():
                if at[-1] in ("search", "search_labels") and label in labels and names:
                    layout.text[label] = sorted({*layout.text.get(label, ()), *names})
        return layout
