"""The nodes and edges that a project's first records make."""

import copy
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from graphfeed.config.contract import Field
from graphfeed.config.project import Project
from graphfeed.errors import BadRecord
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.changes import NOTHING, Change, Changes, Mapper
from graphfeed.graph.model.schema import PUBLIC, Column, Key, NodeType
from graphfeed.ops.preview.empty_graph import first_load, written_columns
from graphfeed.ops.preview.sample import SampledRecord, sample_records
from graphfeed.records.times import EPOCH, MICROSECOND

NodeId = tuple[NodeType, Key]
Properties = dict[str, Any]


@dataclass
class PreviewGraph:
    title: str
    records: dict[str, list[Properties]] = field(default_factory=dict)
    """By producer, those that are not rejected."""
    rejects: list[tuple[str, str]] = field(default_factory=list)
    """The place and the reason."""
    nodes: dict[NodeId, Properties] = field(default_factory=dict)
    edges: list[tuple[NodeId, str, NodeId, Properties]] = field(default_factory=list)

    def labels(self) -> Counter[str]:
        return Counter(kind.label for kind, _ in self.nodes)

    def patterns(self) -> Counter[tuple[str, str, str]]:
        return Counter((source[0].label, kind, target[0].label) for source, kind, target, _ in self.edges)


def preview_graph(project: Project, consumers: list[str], limit: int) -> PreviewGraph:
    """Reads up to `limit` records from each source."""
    result = PreviewGraph(project.name)
    tasted = {name: sample_records(project, name, limit) for name in project.producers_of(consumers)}
    changes = Changes([], {})
    for consumer in consumers:
        model = ProjectMappings(project, consumer)
        changes.peers |= model.peers
        for producer, mapper in model.mappers.items():
            changes.items += _changes(mapper, tasted[producer])

    nodes, edges = first_load(changes)
    for node in nodes:
        key = node.key if len(node.node_type.key) > 1 else [node.key]
        columns = [*node.node_type.key, *written_columns(node)]
        result.nodes[node.node_type, node.key] = _properties(columns, [*key, *node.values])
    for source, element, target, values in edges:
        properties = _properties(element.columns, values)
        result.edges.append(((source.node_type, source.key), element.type, (target.node_type, target.key), properties))
    for producer, records in tasted.items():
        fields = project.contract(producer).fields
        result.records[producer] = [_record(fields, each.values) for each in records if not each.fault]
        result.rejects += [(each.place, each.fault) for each in records if each.fault]
    return result


def _changes(mapper: Mapper, records: list[SampledRecord]) -> list[Change]:
    """A record that the mapping rejects gets its `fault`."""
    keyed = [record for record in _in_order(records) if record.key is not None]
    live = [record for record in keyed if not (record.fault or record.deleted)]
    # A Python mapping gets native values in place, and may change them further.
    copies = [copy.deepcopy(record.values) for record in live]
    contents = iter(mapper.map(copies, [mapper.key(record.key) for record in live]))
    changes = []
    for sequence, record in enumerate(keyed, 1):
        content = None if record.fault else NOTHING if record.deleted else next(contents)
        if isinstance(content, BadRecord):
            record.fault, content = str(content), None
        changes.append(Change(mapper.record_type.id, mapper.key(record.key), sequence, record.version, content))
    return changes


def _in_order(records: list[SampledRecord]) -> list[SampledRecord]:
    """As a producer sends them: no version after a higher one."""
    return sorted(records, key=lambda record: (record.version is None, record.version or 0))


def _readable(value: Any, type: str) -> Any:
    if isinstance(value, list | tuple):
        return [_readable(item, type) for item in value]
    if value is None or not type.startswith(("timestamp", "date")):
        return value
    if type.startswith("date"):
        return (EPOCH + value * 86_400_000_000 * MICROSECOND).date().isoformat()
    return (EPOCH + value * MICROSECOND).isoformat().replace("+00:00", "Z")


def _properties(columns: Iterable[Column], values: Sequence[Any]) -> Properties:
    last = {column.name: _readable(value, column.type) for column, value in zip(columns, values, strict=True)}
    shown = (name for name in last if name == PUBLIC or not name.startswith("_"))
    return {name: last[name] for name in shown if last[name] is not None}


def _record(fields: dict[str, Field], values: Any) -> Any:
    if isinstance(values, list):
        return [_record(fields, item) for item in values]
    return values and {
        name: _record(each.fields, values[name]) if each.fields else _readable(values[name], each.type)
        for name, each in fields.items()
    }
