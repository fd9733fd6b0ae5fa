"""Finds each record's state in the graph, and puts its new state back.

The state of a live record lies on its own node. That of a deleted record, and of one that has no node, lies on a
marker. So a message that arrives after a delete is still compared with that delete.
"""

import msgspec

from graphfeed.graph.model.changes import PURGE, Change, Changes
from graphfeed.graph.model.names import node_name
from graphfeed.graph.model.provenance import BLANK, NodeState, RecordState
from graphfeed.graph.model.schema import MARKER, Key, RecordType, node_type_id
from graphfeed.graph.model.values import digest
from graphfeed.graph.plan.plan import Plan


class Source(msgspec.Struct):
    """The record types whose records of one key are versions of each other. Most sources have only one."""

    record_type: RecordType
    """Any one of them. They all have the same node type."""
    ranks: dict[str, int]
    seed: int
    """Goes into the digests of contents, so that records are written again when producers join or leave the source."""


class BatchRecord(msgspec.Struct, gc=False):
    """One record of a batch: its messages, and what the graph holds of it."""

    source: Source
    key: Key
    changes: list[Change]
    root: NodeState
    states: dict[str, RecordState] = {}
    """By record type. It has several only if producers loaded the record before they came to count as one source."""
    holder: NodeState | None = None
    """The node or marker on which `states` lie."""


def read_records(plan: Plan, changes: Changes) -> list[BatchRecord]:
    """Read the state of each record that the batch changes."""
    records = []
    for first, by_key in changes.by_record().items():
        ranks = changes.peers_of(first)
        source = Source(plan.nodes.schemas.record_type(first), ranks, digest(sorted(ranks)) if len(ranks) > 1 else 0)
        records += _read_source(plan, source, by_key)
    return records


def _read_source(plan: Plan, source: Source, by_key: dict[Key, list[Change]]) -> list[BatchRecord]:
    record_type = source.record_type
    root_keys = list(by_key) if record_type.has_node else [node_name(record_type.node_type, key) for key in by_key]
    roots = plan.nodes.load(record_type.root_type, root_keys)
    records = []
    for root_key, (key, changes) in zip(root_keys, by_key.items(), strict=True):
        record = BatchRecord(source, key, changes, roots[root_key])
        if len(record.root.stored) > len(BLANK):
            _take_states(record, record.root)
        records.append(record)
    if record_type.has_node:
        _read_markers(plan, record_type, [record for record in records if not record.states])
    return records


def _read_markers(plan: Plan, record_type: RecordType, records: list[BatchRecord]) -> None:
    """These records are either new or deleted. Only a marker can tell which."""
    if not records:
        return
    type_id = node_type_id(record_type.node_type)
    plan.marker_reads.setdefault(type_id, []).extend([record.key for record in records])
    if plan.nodes.reader.may_have_markers(type_id):
        names = [node_name(record_type.node_type, record.key) for record in records]
        markers = plan.nodes.load(MARKER, names)
        for record, name in zip(records, names, strict=True):
            if markers[name].stored:
                _take_states(record, markers[name])


def _take_states(record: BatchRecord, node: NodeState) -> None:
    for record_type, state in node.provenance.records.items():
        if record_type in record.source.ranks:
            record.states[record_type] = state
            record.holder = node


def store_states(plan: Plan, updates: list[tuple[BatchRecord, str, RecordState]]) -> None:
    """Replace each record's states with its new one, which belongs to the given record type."""
    for_markers = []
    for record, record_type, state in updates:
        root, holder = record.root, record.holder
        # The root is written even if only the marker changes, because its lock is what orders the record's writers.
        root.dirty = True
        if holder is not None:
            holder.dirty = True
            for former in record.states:
                del holder.provenance.records[former]
            if holder is not root and (state.element or state.sequence == PURGE):
                plan.orphan_candidates[holder] = None
        if state.element:
            provenance = root.provenance
            provenance.records[record_type] = state
            if provenance.setters:
                plan.shared.overwritten(root, plan.nodes.record_properties(root))
            continue
        if record.source.record_type.has_node or state.sequence == PURGE:
            plan.orphan_candidates[root] = None
        if state.sequence != PURGE:
            for_markers.append((record, record_type, state))
    _store_on_markers(plan, for_markers)


def _store_on_markers(plan: Plan, updates: list[tuple[BatchRecord, str, RecordState]]) -> None:
    names = [node_name(record.source.record_type.node_type, record.key) for record, _, _ in updates]
    for name, (record, _, _) in zip(names, updates, strict=True):
        if record.holder is None:
            # The version was compared with no marker. One that has appeared since must make the write fail.
            plan.nodes.assume_absent(MARKER, name)
    markers = plan.nodes.load(MARKER, names)
    for name, (_, record_type, state) in zip(names, updates, strict=True):
        markers[name].provenance.records[record_type] = state
        markers[name].dirty = True
