"""Repairs differences: corrects provenance, removes what should not be there, and loads records again."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import batched

from graphfeed.consumer.batch_writer import BatchWriter
from graphfeed.errors import TooManyDeletes
from graphfeed.graph.model.changes import DELETED, Change, Changes
from graphfeed.graph.model.names import key_in
from graphfeed.graph.model.nodes import NodeCache
from graphfeed.graph.model.protocols import Conflict
from graphfeed.graph.model.provenance import NO_SETTER, UNKNOWN_VALUE, NodeState
from graphfeed.graph.model.schema import MARKER, Column, Key, NodeType, PropertyWrite
from graphfeed.graph.model.values import key_from_json
from graphfeed.graph.plan.shared_properties import resolve_all
from graphfeed.kafka.scan import offset_of, partition_of, scan
from graphfeed.limits import most_deletes
from graphfeed.ops.verify.differences import ComparedRecord, Difference
from graphfeed.ops.verify.verification import Verification

_ROUNDS = 4
_DIFFERENCES_AT_ONCE = 200
_RANGES = "SELECT topic, part, min(at), max(at) + 1 FROM reloads WHERE good = ? AND consumer = ? GROUP BY 1, 2"
_IS_WANTED = "SELECT 1 FROM reloads WHERE (good, consumer, topic, part, at) = (?, ?, ?, ?, ?)"


def repair(verification: Verification, allow_deletes: bool = False) -> int:
    """Repair what the last comparison found, and return how many differences remain.

    One difference can hide another, so this takes several rounds.
    """
    unknown, records = sum(each.fault == "in no topic" for each in verification.differences()), verification.records
    if unknown and not allow_deletes and (unknown == records or unknown > most_deletes(records)):
        hint = "if the topics were lost, run `graphfeed produce --once --full`; if it is right, add --allow-deletes"
        raise TooManyDeletes(f"no topic has {unknown:,} of {records:,} records, so nothing was repaired; {hint}")
    for _ in range(_ROUNDS):
        for some in batched(verification.differences(), _DIFFERENCES_AT_ONCE, strict=False):
            # What a consumer has changed meanwhile is left to the next round.
            with suppress(Conflict):
                _correct(verification, some)
        _load_again(verification)
        if not (left := verification.compare()):
            break
    return left


def _correct(verification: Verification, differences: Iterable[Difference]) -> None:
    parse = verification.names.parse
    with verification.graph.editing() as editor:
        nodes = NodeCache(editor)
        touched: dict[NodeState, None] = {}
        deletes = []
        for each in differences:
            if each.edge:
                editor.delete_edge(each.edge)
                for name in each.edge.source, each.edge.target:
                    touched |= dict.fromkeys(_existing(nodes, *parse(name)))
            if each.node:
                for node in _existing(nodes, *parse(each.node)):
                    _correct_node(nodes, node, each)
                    touched[node] = None
            record = each.record
            if record and record.state and each.fault == "in no topic":
                # The delete has the sequence number that was seen, so a message that has arrived since then wins.
                state = record.state
                deletes.append(Change(record.record_type, key_in(record.name), state.sequence, state.version, DELETED))
            elif record:
                _correct_state(nodes, record, each)
        resolve_all(nodes, [node for node in touched if node.dirty and node.provenance.setters])
        editor.update([node for node in nodes if node.dirty])
        editor.delete_orphans(touched)
        if deletes:
            editor.apply(Changes(deletes, verification.topics.peers, rewrite=True))


def _existing(nodes: NodeCache, node_type: NodeType, key: Key) -> Iterator[NodeState]:
    """Yields the node if the graph has it. A provenance that cannot be decoded is replaced with an empty one."""
    node = nodes.load(node_type, [key])[key]
    if node.id is not None:
        node.discard_damaged_provenance()
        yield node


def _correct_node(nodes: NodeCache, node: NodeState, difference: Difference) -> None:
    provenance, names = node.provenance, difference.properties
    if difference.fault == "revived":
        if nodes.owned_properties(node).intersection(names):
            return
        provenance.foreign = provenance.foreign and bool(node.stored)
    if names:
        node.write(PropertyWrite(tuple(map(Column, names)), erase=True))
    if difference.parent in provenance.parents:
        node.released, node.dirty = (provenance.parents.pop(difference.parent),), True
    if difference.recount:
        counter, seen, count = difference.recount
        if provenance.more_parents.get(counter, 0) == seen:
            provenance.more_parents[counter] = count
            if not count:
                del provenance.more_parents[counter]
            node.released, node.dirty = (counter.partition(" ")[2],), True
    for name in provenance.setters.keys() & {*names, *difference.stale, *nodes.erase_released(node)}:
        provenance.setters[name], node.dirty = (NO_SETTER, UNKNOWN_VALUE), True


def _correct_state(nodes: NodeCache, record: ComparedRecord, difference: Difference) -> None:
    """The planner adds only the edges that a state does not list, so one that is gone must be removed from the list."""
    record_type = nodes.schemas.record_type(record.record_type)
    holders = list(_existing(nodes, MARKER, record.name))
    if record_type.has_node:
        holders += _existing(nodes, record_type.node_type, key_in(record.name))
    for node in holders:
        state = node.provenance.records.get(record.record_type)
        if difference.missing_edge and state and record.state and state.sequence == record.state.sequence:
            id, key = difference.missing_edge
            state.parts[id] = [each for each in state.parts.get(id, ()) if key_from_json(each) != key]
            state.digest, node.dirty = 0, True


def _load_again(verification: Verification) -> None:
    """Rejects are loaded first, so that a quarantined record whose state was lost has no grants even for a moment."""
    execute, cluster = verification.scratch.execute, verification.topics.cluster
    execute("DELETE FROM reloads")
    for record in filter(None, (each.record for each in verification.differences())):
        for at in filter(None, (*record.rejects, record.winner)):
            row = at == record.winner, at.consumer, *at.partition, at.offset
            execute("INSERT OR IGNORE INTO reloads VALUES (?, ?, ?, ?, ?)", row)
    for good, consumer in execute("SELECT DISTINCT good, consumer FROM reloads ORDER BY good").fetchall():
        starts, ends = {}, {}
        for topic, partition, start, end in execute(_RANGES, (good, consumer)).fetchall():
            starts[topic, partition], ends[topic, partition] = start, end
        with closing(BatchWriter(cluster.project, consumer, threading.Event())) as writer:
            writer.open()
            for messages in scan(cluster, starts, ends):
                wanted = []
                for message in messages:
                    if execute(_IS_WANTED, (good, consumer, *partition_of(message), offset_of(message))).fetchone():
                        wanted.append(message)
                if wanted:
                    writer.load_again(wanted)
