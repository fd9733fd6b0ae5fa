"""Runs a mapping that is written in Python, on top of the YAML keys beside it."""

import inspect
import traceback
from collections.abc import Iterable, Iterator

from graphfeed.config.base import ConfigError
from graphfeed.config.code import describe, name_of, resolve
from graphfeed.config.code_fingerprint import code_fingerprint
from graphfeed.config.consumer import Access, Mapping
from graphfeed.config.project import Project
from graphfeed.errors import BadRecord
from graphfeed.graph.mapping.contents import fill
from graphfeed.graph.mapping.deadline import collect
from graphfeed.graph.mapping.from_avro import from_avro
from graphfeed.graph.mapping.labels import Labels
from graphfeed.graph.mapping.scope import DecodedRecord, Scope
from graphfeed.graph.mapping.subgraph import Node, Subgraph
from graphfeed.graph.mapping.yaml_mapping import YamlMapper
from graphfeed.graph.model.changes import Content, Mapper
from graphfeed.graph.model.schema import Key, node_types_in


class PythonMapper:
    """Raises ConfigError, located from the mapping's top."""

    def __init__(self, declared: YamlMapper, mapping: Mapping, project: Project, producer: str) -> None:
        assert mapping.python is not None
        contract = project.contract(producer)
        self._function = resolve(mapping.python, project.folder, "python")
        self._name = name_of(self._function)
        try:
            inspect.signature(self._function).bind(None, None)
        except TypeError:
            raise ConfigError(f"a mapping takes two arguments; write {self._name}(record, graph)", "python") from None
        self._declared, self._native = declared, from_avro(contract)
        self._restricted = mapping.access is not None
        access, scope = mapping.access or Access.model_validate({}), Scope(contract.fields)
        self._users = [scope.readers(name, "access", "users") for name in access.users]
        self._teams = [scope.readers(name, "access", "teams") for name in access.teams]
        self._public = scope.flag(access.public, "access", "public") if access.public else None
        self.record_type, self.elements = declared.record_type, declared.elements
        self.fingerprint = code_fingerprint(project.folder, self._function, contract.model)
        self.known = _labels([declared])

    def key(self, key: Key) -> Key:
        return self._declared.key(key)

    def map(self, records: list[DecodedRecord], keys: list[Key]) -> list[Content | BadRecord]:
        """Raises Stuck if the function hangs."""
        code = getattr(inspect.unwrap(self._function), "__code__", None)
        return collect(self._outcomes(records, keys), self._name, code.co_filename if code else None)

    def _outcomes(self, records: list[DecodedRecord], keys: list[Key]) -> Iterator[Content | BadRecord]:
        known, label = self.known, self.known.keyed.get(self.record_type.node_type.label)
        for record, key, content in zip(records, keys, self._declared.map(records, keys), strict=True):
            graph = Subgraph(known, Node(label, key, True) if label else None, self._restricted)
            for users in self._users:
                graph.users += users(record)
            for teams in self._teams:
                graph.teams += teams(record)
            graph.public = bool(self._public and self._public(record))
            yield self._map(record, graph, content)

    def _map(self, record: DecodedRecord, graph: Subgraph, content: Content) -> Content | BadRecord:
        try:
            if self._function(self._native(record), graph) is not None:
                return BadRecord(f"the mapping {self._name} returned something; add to its second argument instead")
            return fill(content, graph)
        except BadRecord as error:
            return BadRecord(f"the mapping {self._name}: {error}", detail=error.detail)
        except BaseException as error:
            # This includes SystemExit. Signals go to the main thread, so whatever arrives here is the mapping's own.
            reason = f"the mapping {self._name} raised {describe(error)}; mend it, then run `graphfeed replay`"
            return BadRecord(reason, detail="".join(traceback.format_exception_only(error)).strip())


def share_keys(mappers: Iterable[Mapper], declared: Iterable[YamlMapper]) -> None:
    """Hold the Python mappings of one graph to the keys that YAML declares, and to each other's."""
    known = _labels(declared)
    for mapper in mappers:
        if isinstance(mapper, PythonMapper):
            mapper.known = known


def _labels(declared: Iterable[YamlMapper]) -> Labels:
    known = Labels()
    for mapper in declared:
        node_types = {node_type.label: node_type for element in mapper.elements for node_type in node_types_in(element)}
        for _, label, types in mapper.key_types:
            known.declare(node_types[label], types)
    return known
