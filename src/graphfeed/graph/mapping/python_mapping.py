"""Runs a mapping that is written in Python, on top of the YAML keys beside it."""

import inspect
import traceback
from annotationlib import Format
from collections.abc import Iterator

from graphfeed.config.base import ConfigError
from graphfeed.config.code import describe, name_of, resolve
from graphfeed.config.code_fingerprint import code_fingerprint
from graphfeed.config.consumer import Mapping
from graphfeed.config.project import Project
from graphfeed.errors import BadRecord
from graphfeed.graph.mapping.deadline import collect_with_deadline
from graphfeed.graph.mapping.from_avro import from_avro
from graphfeed.graph.mapping.labels import Labels
from graphfeed.graph.mapping.python_contents import fill
from graphfeed.graph.mapping.scope import DecodedRecord
from graphfeed.graph.mapping.subgraph import Node, Subgraph
from graphfeed.graph.mapping.yaml_mapping import YamlMapper
from graphfeed.graph.model.changes import Content
from graphfeed.graph.model.schema import USER, Key


class PythonMapper:
    """A ConfigError that it raises has a location within the mapping."""

    def __init__(self, yaml: YamlMapper, mapping: Mapping, project: Project, labels: Labels) -> None:
        """`labels` is shared by all Python mappings of one graph, which holds them to the same keys."""
        assert mapping.python is not None
        contract = project.contract(yaml.record_type.producer)
        self._function = resolve(mapping.python, project.folder, "python")
        self._name = name_of(self._function)
        try:
            inspect.signature(self._function, annotation_format=Format.FORWARDREF).bind(None, None)
        except TypeError:
            raise ConfigError(f"a mapping takes two arguments; write {self._name}(record, graph)", "python") from None
        self._yaml, self._labels, self._native = yaml, labels, from_avro(contract)
        self._restricted = mapping.access is not None
        self._inherited = mapping.access.inherit if mapping.access else []
        self.record_type, self.elements = yaml.record_type, yaml.elements
        self.fingerprint = code_fingerprint(project.folder, self._function, contract.model)

    def key(self, key: Key) -> Key:
        return self._yaml.key(key)

    def map(self, records: list[DecodedRecord], keys: list[Key]) -> list[Content | BadRecord]:
        """Raises Stuck if the function hangs."""
        code = getattr(inspect.unwrap(self._function), "__code__", None)
        return collect_with_deadline(self._outcomes(records, keys), self._name, code.co_filename if code else None)

    def _outcomes(self, records: list[DecodedRecord], keys: list[Key]) -> Iterator[Content | BadRecord]:
        label, public = self._labels.by_name.get(self.record_type.node_type.label), self._yaml.public
        for record, key, content in zip(records, keys, self._yaml.map(records, keys), strict=True):
            graph = Subgraph(self._labels, Node(label, key, True) if label else None, self._restricted)
            for node_type, readers in self._yaml.readers:
                (graph.users if node_type == USER else graph.teams).extend(readers(record))
            graph.public = bool(public and public(record))
            yield self._map(record, graph, content)

    def _map(self, record: DecodedRecord, graph: Subgraph, content: Content) -> Content | BadRecord:
        try:
            if self._function(self._native(record), graph) is not None:
                return BadRecord(f"the mapping {self._name} returned something; add to its second argument instead")
            if self._inherited:
                graph.inherit_through(self._inherited)
            return fill(content, graph)
        except BadRecord as error:
            return BadRecord(f"the mapping {self._name}: {error}", detail=error.detail)
        except BaseException as error:
            # This includes SystemExit. Signals go to the main thread, so whatever arrives here is the mapping's own.
            reason = f"the mapping {self._name} raised {describe(error)}; fix it, then run `graphfeed replay`"
            return BadRecord(reason, detail="".join(traceback.format_exception_only(error)).strip())
