"""Loads the first records of a project's sources into a graph in memory, to show their nodes and edges."""

import copy
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from datetime import date
from itertools import islice
from typing import Any

from graphfeed.config.contract import Contract, Field
from graphfeed.config.project import Project
from graphfeed.errors import BadRecord, SourceError
from graphfeed.graph.backends import memory
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.changes import DELETED, Change, Changes, Content, Mapper
from graphfeed.graph.model.schema import PUBLIC, Key, NodeType
from graphfeed.graph.model.schema_table import SchemaTable
from graphfeed.graph.model.values import to_native
from graphfeed.records.batches import Batch
from graphfeed.records.keys import Version, key_reader
from graphfeed.records.rows import RowReader
from graphfeed.sources.registry import open_source

NodeId = tuple[NodeType, Key]
Properties = dict[str, Any]


@dataclass
class PreviewGraph:
    title: str
    records: dict[str, list[Properties]] = field(default_factory=dict)
    """The records that are not rejected, by producer."""
    rejects: list[tuple[str, str]] = field(default_factory=list)
    """The place and the reason of each reject."""
    nodes: dict[NodeId, Properties] = field(default_factory=dict)
    edges: list[tuple[NodeId, str, NodeId, Properties]] = field(default_factory=list)

    def labels(self) -> Counter[str]:
        return Counter(node_type.label for node_type, _ in self.nodes)

    def patterns(self) -> Counter[tuple[str, str, str]]:
        return Counter((source[0].label, type, target[0].label) for source, type, target, _ in self.edges)


@dataclass
class SampledRecord:
    """A record, typed as its producer would send it."""

    place: str
    key: Any
    """None if the key cannot be read."""
    version: Version
    values: dict[str, Any]
    deleted: bool
    fault: str | None


def preview_graph(project: Project, consumers: list[str], limit: int) -> PreviewGraph:
    """Reads up to `limit` records from each source."""
    result = PreviewGraph(project.name)
    samples = {name: _sample_records(project, name, limit) for name in project.producers_of(consumers)}
    graph, changes = memory.MemoryGraph(SchemaTable()), Changes([])
    for consumer in consumers:
        model = ProjectMappings(project, consumer, graph.schemas)
        changes.peers |= model.peers
        for producer, mapper in model.mappers.items():
            changes.items += _changes(mapper, samples[producer])
    graph.apply(changes)

    for node in graph.nodes():
        pairs = zip(node.node_type.key, node.node_type.split_key(node.key), strict=True)
        key = {column.name: (column, value) for column, value in pairs}
        result.nodes[node.node_type, node.key] = _properties(key | node.properties)
    for (element, source, target, _), properties in graph.edges():
        start, end = (source.node_type, source.key), (target.node_type, target.key)
        result.edges.append((start, element.type, end, _properties(properties)))
    for producer, records in samples.items():
        fields = project.contract(producer).fields
        result.records[producer] = [_record(fields, each.values) for each in records if not each.fault]
        result.rejects += [(each.place, each.fault) for each in records if each.fault]
    return result


def _sample_records(project: Project, name: str, limit: int) -> list[SampledRecord]:
    producer = project.producer(name)
    with closing(open_source(project, name, producer, threading.Event())) as source:
        read = source.read(None)
        records = list(islice((record for batch in read.batches for record in _typed(batch, producer)), limit))
    if read.failed:
        raise SourceError("\n".join(read.failed.values()))
    return records


def _typed(batch: Batch, contract: Contract) -> Iterator[SampledRecord]:
    if not batch.rows:
        return
    reader = RowReader(contract)
    read_key = key_reader([contract.fields[name].type for name in contract.key])
    keys, unreadable, unusable = reader.keys(batch.rows)
    keyless = unreadable | unusable
    columns, versions, deleted, reasons = reader.typed(batch)
    for index, cells in enumerate(zip(*columns, strict=True)):
        yield SampledRecord(
            f"{batch.origin}{batch.marks[index]}",
            None if index in keyless else read_key(keys[index]),
            versions[index],
            dict(zip(contract.fields, cells, strict=True)),
            index in deleted,
            batch.broken.get(index) or keyless.get(index) or reasons.get(index),
        )


def _changes(mapper: Mapper, records: list[SampledRecord]) -> list[Change]:
    """A record that the mapping rejects gets its `fault`."""
    keyed = [record for record in records if record.key is not None]
    # A producer sends no version after a higher one, so the sample is sorted to have the same result.
    keyed.sort(key=lambda record: (record.version is None, record.version or 0))
    live = [record for record in keyed if not (record.fault or record.deleted)]
    # A Python mapping gets native values in place, and may change them further.
    copies = [copy.deepcopy(record.values) for record in live]
    contents = iter(mapper.map(copies, [mapper.key(record.key) for record in live]))
    changes = []
    for sequence, record in enumerate(keyed, 1):
        content: Content | BadRecord | None = None
        if not record.fault:
            content = DELETED if record.deleted else next(contents)
        if isinstance(content, BadRecord):
            record.fault, content = str(content), None
        changes.append(Change(mapper.record_type.id, mapper.key(record.key), sequence, record.version, content))
    return changes


def _readable(value: Any, type: str) -> Any:
    """Times and dates become ISO 8601 text."""
    if isinstance(value, list | tuple):
        return [_readable(item, type) for item in value]
    native = to_native(type, value)
    return native.isoformat().replace("+00:00", "Z") if isinstance(native, date) else value


def _properties(properties: memory.Properties) -> Properties:
    names = [name for name in properties if name == PUBLIC or not name.startswith("_")]
    return {name: _readable(properties[name][1], properties[name][0].type) for name in names}


def _record(fields: dict[str, Field], values: Any) -> Any:
    if isinstance(values, list):
        return [_record(fields, item) for item in values]
    return values and {
        name: _record(each.fields, values[name]) if each.fields else _readable(values[name], each.type)
        for name, each in fields.items()
    }
