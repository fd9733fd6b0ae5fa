"""Runs a mapping that is written in Python, on top of the YAML keys beside it."""

import inspect
import traceback
from collections.abc import Iterable, Iterator

from graphfeed.errors import BadRecord
from graphfeed.graph.changes import Content, Mapper
from graphfeed.graph.contents import fill
from graphfeed.graph.deadline import collect
from graphfeed.graph.declared import DeclaredMapper
from graphfeed.graph.labels import Labels
from graphfeed.graph.natives import native
from graphfeed.graph.scope import Record, Scope
from graphfeed.graph.shapes import Key, kinds_in
from graphfeed.graph.subgraph import Node, Subgraph
from graphfeed.project.base import Mistake
from graphfeed.project.code import describe, name_of, resolve
from graphfeed.project.consumer import Access, Mapping
from graphfeed.project.editions import edition
from graphfeed.project.project import Project


class CodedMapper:
    """Raises Mistake, located from the mapping's top."""

    def __init__(self, declared: DeclaredMapper, mapping: Mapping, project: Project, producer: str) -> None:
        assert mapping.python is not None
        contract = project.contract(producer)
        self._function = resolve(mapping.python, project.folder, "python")
        self._name = name_of(self._function)
        try:
            inspect.signature(self._function).bind(None, None)
        except TypeError:
            raise Mistake(f"a mapping takes two arguments; write {self._name}(record, graph)", "python") from None
        self._declared, self._native = declared, native(contract)
        self._restricted = mapping.access is not None
        access, scope = mapping.access or Access.model_validate({}), Scope(contract.fields)
        self._users = [scope.readers(name, "access", "users") for name in access.users]
        self._teams = [scope.readers(name, "access", "teams") for name in access.teams]
        self._public = scope.flag(access.public, "access", "public") if access.public else None
        self.owner, self.shapes = declared.owner, declared.shapes
        self.fingerprint = edition(project.folder, self._function, contract.model)
        self.known = _labels([declared])

    def key(self, key: Key) -> Key:
        return self._declared.key(key)

    def map(self, records: list[Record], keys: list[Key]) -> list[Content | BadRecord]:
        """Raises Stuck if the function hangs."""
        code = getattr(inspect.unwrap(self._function), "__code__", None)
        return collect(self._outcomes(records, keys), self._name, code.co_filename if code else None)

    def _outcomes(self, records: list[Record], keys: list[Key]) -> Iterator[Content | BadRecord]:
        known, label = self.known, self.known.keyed.get(self.owner.kind.label)
        for record, key, content in zip(records, keys, self._declared.map(records, keys), strict=True):
            graph = Subgraph(known, Node(label, key, True) if label else None, self._restricted)
            for users in self._users:
                graph.users += users(record)
            for teams in self._teams:
                graph.teams += teams(record)
            graph.public = bool(self._public and self._public(record))
            yield self._map(record, graph, content)

    def _map(self, record: Record, graph: Subgraph, content: Content) -> Content | BadRecord:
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


def share_keys(mappers: Iterable[Mapper], declared: Iterable[DeclaredMapper]) -> None:
    """Hold the Python mappings of one graph to the keys that YAML declares, and to each other's."""
    known = _labels(declared)
    for mapper in mappers:
        if isinstance(mapper, CodedMapper):
            mapper.known = known


def _labels(declared: Iterable[DeclaredMapper]) -> Labels:
    known = Labels()
    for mapper in declared:
        kinds = {kind.label: kind for shape in mapper.shapes for kind in kinds_in(shape)}
        for _, label, types in mapper.key_types:
            known.declare(kinds[label], types)
    return known
