"""Finds each record's state in the graph, and puts its new state back.

The state of a live record lies on its own node. That of a deleted record, and of one that has no node, lies on a
marker. So a message that arrives after a delete is still compared with that delete.
"""

from collections.abc import Iterator

import msgspec

from graphfeed.graph.model.changes import PURGE, Change, Changes
from graphfeed.graph.model.names import node_name
from graphfeed.graph.model.provenance import NodeState, RecordState
from graphfeed.graph.model.schema import MARKER, Key, RecordType, node_type_id
from graphfeed.graph.model.values import digest
from graphfeed.graph.plan.plan import Plan


class PeerGroup(msgspec.Struct):
    """The record types whose records of one key are versions of each other. Mostly there is only one."""

    record_type: RecordType
    """Any one of them. They all have the same node type."""
    ranks: dict[str, int]
    seed: int
    """Goes into the digests of contents, so that records are written again when producers join or leave the group."""


class BatchRecord(msgspec.Struct, gc=False):
    """One record of a batch: its messages, and what the graph holds of it."""

    peers: PeerGroup
    key: Key
    changes: list[Change]
    root: NodeState
    states: dict[str, RecordState]
    """By record type. It has several only if producers loaded the record before they came to count as one source."""
    holder: NodeState | None
    """The node or marker on which `states` lie."""


StateUpdate = tuple[BatchRecord, str, RecordState]
"""A record, the record type that its new state belongs to, and that state."""


def read_records(plan: Plan, changes: Changes) -> Iterator[BatchRecord]:
    """Yield each record that the batch changes, with its state. The nodes of a peer group are read all at once."""
    for first, by_key in changes.by_record().items():
        ranks = changes.peers_of(first)
        seed = digest(sorted(ranks)) if len(ranks) > 1 else 0
        peers = PeerGroup(plan.nodes.schemas.record_type(first), ranks, seed)
        roots, holders = _read_nodes(plan, peers, list(by_key))
        for root, holder, (key, versions) in zip(roots, holders, by_key.items(), strict=True):
            record = BatchRecord(peers, key, versions, root, {}, holder)
            if holder is not None:
                record.states = {id: state for id, state in holder.provenance.records.items() if id in ranks}
            yield record


def _read_nodes(plan: Plan, peers: PeerGroup, keys: list[Key]) -> tuple[list[NodeState], list[NodeState | None]]:
    """Returns each record's root node, and the node or marker that holds its state, if one does."""
    record_type, node_type = peers.record_type, peers.record_type.node_type
    root_keys = keys if record_type.has_node else [node_name(node_type, key) for key in keys]
    roots = list(map(plan.nodes.load(record_type.root_type, root_keys).__getitem__, root_keys))
    holders = [root if root.stored and root.has_state(peers.ranks) else None for root in roots]
    # A record whose node has no state is either new or deleted. Only a marker can tell which.
    unknown = [index for index, holder in enumerate(holders) if holder is None]
    if record_type.has_node and unknown:
        plan.marker_reads.setdefault(node_type_id(node_type), []).extend([keys[index] for index in unknown])
        if plan.nodes.reader.may_have_markers(node_type_id(node_type)):
            names = [node_name(node_type, keys[index]) for index in unknown]
            markers = plan.nodes.load(MARKER, names)
            for index, name in zip(unknown, names, strict=True):
                if markers[name].has_state(peers.ranks):
                    holders[index] = markers[name]
    return roots, holders


def store_state(plan: Plan, update: StateUpdate, for_markers: list[StateUpdate]) -> None:
    """Replace a record's states with its new one. One that belongs on a marker is added to `for_markers`."""
    record, record_type, state = update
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
        return
    if record.peers.record_type.has_node or state.sequence == PURGE:
        plan.orphan_candidates[root] = None
    if state.sequence != PURGE:
        for_markers.append(update)


def store_on_markers(plan: Plan, updates: list[StateUpdate]) -> None:
    names = [node_name(record.peers.record_type.node_type, record.key) for record, _, _ in updates]
    for name, (record, _, _) in zip(names, updates, strict=True):
        if record.holder is None:
            # The version was compared with no marker. One that has appeared since must make the write fail.
            plan.nodes.assume_absent(MARKER, name)
    markers = plan.nodes.load(MARKER, names)
    for name, (_, record_type, state) in zip(names, updates, strict=True):
        markers[name].provenance.records[record_type] = state
        markers[name].dirty = True
