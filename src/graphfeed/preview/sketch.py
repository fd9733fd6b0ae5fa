"""The nodes and edges that a project's first records make."""

import copy
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from graphfeed.errors import BadRecord
from graphfeed.graph.changes import NOTHING, Change, Content
from graphfeed.graph.model import Model
from graphfeed.graph.order import settle
from graphfeed.graph.shapes import PUBLIC, SHAPES, Column, EdgeShape, Key, Kind
from graphfeed.preview.taste import Tasted, taste
from graphfeed.producers.times import EPOCH, MICROSECOND
from graphfeed.project.contract import Field
from graphfeed.project.project import Project

NodeId = tuple[Kind, Key]
Properties = dict[str, Any]


@dataclass
class Sketch:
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

    def node(self, kind: Kind, key: Key) -> NodeId:
        if (kind, key) not in self.nodes:
            self.nodes[kind, key] = _properties(kind.key, key if len(kind.key) > 1 else [key])
        return kind, key

    def add(self, kind: Kind, key: Key, content: Content, withheld: bool) -> None:
        """A shared node takes the last gift, and never over what its own record sets."""
        if content.shape:
            self.nodes[self.node(kind, key)] |= _properties(SHAPES[content.shape].columns, content.values)
        for id, parts in content.parts.items():
            shape = SHAPES[id]
            for name, values in parts.items():
                if not isinstance(shape, EdgeShape):
                    self.nodes[self.node(shape.kind, name)] |= _properties(shape.columns, values)
                elif not (withheld and shape.grants):
                    source, target = {"source": (key, name), "target": (name, key), "": name}[shape.home]
                    ends = self.node(shape.source, source), self.node(shape.target, target)
                    self.edges.append((ends[0], shape.type, ends[1], _properties(shape.columns, values)))

    def give(self, contents: Sequence[Content]) -> None:
        for content in reversed(contents):
            for id, gifts in content.gifts.items():
                for key, values in gifts.items():
                    node = self.node(SHAPES[id].kind, key)
                    self.nodes[node] |= _properties(SHAPES[id].columns, values) | self.nodes[node]


def sketch(project: Project, consumers: list[str], limit: int) -> Sketch:
    """Reads up to `limit` records from each source."""
    result = Sketch(project.name)
    models = [Model(project, name) for name in consumers]
    tasted = {name: taste(project, name, limit) for name in project.producers_of(consumers)}
    changes: dict[tuple[Kind, Key, frozenset[str]], list[Change]] = {}
    peers = {owner: ranks for model in models for owner, ranks in model.peers.items()}
    for producer, mapper in (pair for model in models for pair in model.mappers.items()):
        owner = mapper.owner
        keyed = [record for record in _in_order(tasted[producer]) if record.key is not None]
        live = [record for record in keyed if not (record.fault or record.deleted)]
        # A Python mapping gets native values in place, and may change them further.
        copies = [copy.deepcopy(each.values) for each in live]
        contents = iter(mapper.map(copies, [mapper.key(each.key) for each in live]))
        for stamp, record in enumerate(keyed, 1):
            content = None if record.fault else NOTHING if record.deleted else next(contents)
            if isinstance(content, BadRecord):
                record.fault, content = str(content), None
            change = Change(owner.id, mapper.key(record.key), stamp, record.version, content)
            changes.setdefault((owner.kind, change.key, frozenset(peers[owner.id])), []).append(change)

    standing = []
    for (kind, key, _), versions in changes.items():
        settled = settle([], versions, peers[versions[0].owner])
        if settled.winner and settled.winner.content:
            result.add(kind, key, settled.winner.content, bool(settled.withheld))
            standing.append(settled.winner.content)
    result.give(standing)
    for producer, records in tasted.items():
        fields = project.contract(producer).fields
        result.records[producer] = [_record(fields, each.values) for each in records if not each.fault]
        result.rejects += [(each.place, each.fault) for each in records if each.fault]
    return result


def _in_order(records: list[Tasted]) -> list[Tasted]:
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
    return {
        column.name: _readable(value, column.type)
        for column, value in zip(columns, values, strict=True)
        if value is not None and (column.name == PUBLIC or not column.name.startswith("_"))
    }


def _record(fields: dict[str, Field], values: Any) -> Any:
    if isinstance(values, list):
        return [_record(fields, item) for item in values]
    return values and {
        name: _record(each.fields, values[name]) if each.fields else _readable(values[name], each.type)
        for name, each in fields.items()
    }
