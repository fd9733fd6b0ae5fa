"""Mends differences: sets the books right, takes out what should not be there, and loads records again."""

import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice

from graphfeed.consumer.batch_writer import BatchWriter
from graphfeed.errors import TooManyDeletes
from graphfeed.graph.backends.neo4j.connection import Conflict
from graphfeed.graph.backends.neo4j.cypher import pattern, quote
from graphfeed.graph.backends.neo4j.store import NodeStore
from graphfeed.graph.backends.neo4j.write import Write
from graphfeed.graph.model.changes import NOTHING, Change, Changes
from graphfeed.graph.model.nodes import Nodes, plain_element
from graphfeed.graph.model.provenance import NO_SETTER, UNKNOWN_VALUE, NodeState, Provenance, frozen
from graphfeed.graph.model.schema import ELEMENTS, MARKER, Column, Key, NodeType
from graphfeed.graph.plan.shared_properties import resolve_all
from graphfeed.kafka.scan import offset_of, partition_of, scan
from graphfeed.limits import most_deletes
from graphfeed.ops.verify.actual import ActualEdge, provenance_in
from graphfeed.ops.verify.differences import ComparedRecord, Difference
from graphfeed.ops.verify.names import named
from graphfeed.ops.verify.verification import Verification

_ROUNDS = 4
_AT_ONCE = 200
_TIMEOUT_SECONDS = 60
_RANGES = "SELECT topic, part, min(at), max(at) + 1 FROM spots WHERE good = ? AND consumer = ? GROUP BY 1, 2"
_WANTED = "SELECT 1 FROM spots WHERE (good, consumer, topic, part, at) = (?, ?, ?, ?, ?)"


def repair(verification: Verification, allow_deletes: bool = False) -> int:
    """Mend what the last comparison found, and return how many differences remain. One can hide another."""
    unknown = sum(each.fault == "in no topic" for each in verification.differences())
    if (
        unknown
        and not allow_deletes
        and (unknown == verification.records or unknown > most_deletes(verification.records))
    ):
        cure = "if the topics were lost, run `graphfeed produce --once --full`; if it is right, add --allow-deletes"
        raise TooManyDeletes(
            f"no topic has {unknown:,} of {verification.records:,} records, so nothing was mended; {cure}"
        )
    for _ in range(_ROUNDS):
        differences = verification.differences()
        while some := list(islice(differences, _AT_ONCE)):
            # What a consumer has changed meanwhile is left to the next round.
            with suppress(Conflict):
                _correct(verification, some)
        _load_again(verification)
        if not (left := verification.compare()):
            break
    return left


def _correct(verification: Verification, differences: list[Difference]) -> None:
    with verification.connection.transaction(_TIMEOUT_SECONDS) as transaction:
        store = NodeStore(transaction, verification.teams)
        store.exclude_other_writers()
        nodes = Nodes(store)
        orphan_candidates: dict[NodeState, None] = {}
        deletes = []
        for each in differences:
            if each.edge:
                _delete_edge(store, each.edge)
                orphan_candidates |= dict.fromkeys(
                    node for name in each.edge[2:4] for node in _existing(nodes, *named(name))
                )
            for node in _existing(nodes, *named(each.node)) if each.node else ():
                _strip(nodes, node, each)
                orphan_candidates[node] = None
            if each.record and each.record.entry and each.fault == "in no topic":
                # With the stamp that was seen, so that a message which has arrived since then stands.
                name, record_type, entry = each.record.name, each.record.record_type, each.record.entry
                deletes.append(Change(record_type, named(name)[1], entry.sequence, entry.version, NOTHING))
            elif each.record:
                _correct_entry(nodes, each.record, each)
        resolve_all(nodes, [node for node in orphan_candidates if node.dirty and node.open().gifts])
        store.update([node for node in nodes if node.dirty])
        store.release(nodes, orphan_candidates)
        if deletes:
            Write(store, Changes(deletes, verification.said.ranks, rewrite=True)).carry_out()


def _existing(nodes: Nodes, node_type: NodeType, key: Key) -> Iterator[NodeState]:
    node = nodes.load(node_type, [key])[key]
    if node.id is not None:
        if node.provenance is None and node.stored and provenance_in(node.stored) is None:
            node.provenance, node.dirty = Provenance(), True
        yield node


def _delete_edge(store: NodeStore, edge: ActualEdge) -> None:
    """An id alone may have passed to another edge."""
    (source, _), (target, key) = named(edge.source), named(edge.target)
    statement = (
        f"MATCH (:{quote(source.label)})-[e:{quote(edge.type)}]->{pattern(target, '$key')} "
        "WHERE elementId(e) = $id DELETE e RETURN count(*)"
    )
    store.run(statement, key=key, id=edge.id)


def _strip(nodes: Nodes, node: NodeState, difference: Difference) -> None:
    provenance = node.open()
    if difference.fault == "revived":
        if nodes.held(node)[0] & set(difference.properties):
            return
        provenance.foreign = provenance.foreign and bool(node.stored)
    if names := difference.properties:
        node.write(plain_element(node.node_type, tuple(map(Column, names))), [None] * len(names))
    for name in provenance.gifts.keys() & {*difference.properties, *difference.stale}:
        provenance.gifts[name], node.dirty = (NO_SETTER, UNKNOWN_VALUE), True
    if difference.parent in provenance.parents:
        node.released, node.dirty = (provenance.parents.pop(difference.parent),), True
    if difference.recount and provenance.more_parents.get(difference.recount[0], 0) == difference.recount[1]:
        counter, _, count = difference.recount
        provenance.more_parents.pop(counter, None)
        provenance.more_parents |= {counter: count} if count else {}
        node.released, node.dirty = (counter.partition(" ")[2],), True
    for name in provenance.gifts.keys() & set(nodes.erase_released(node)):
        provenance.gifts[name] = NO_SETTER, UNKNOWN_VALUE


def _correct_entry(nodes: Nodes, record: ComparedRecord, difference: Difference) -> None:
    """The write path adds only the edges that an entry does not list, so one that is gone must be struck from it."""
    roots = [*_existing(nodes, *named(record.name))] if ELEMENTS[record.record_type].has_node else []
    for node in (*roots, *_existing(nodes, MARKER, record.name)):
        entry = node.open().records.get(record.record_type)
        if difference.unlist and entry and record.entry and entry.sequence == record.entry.sequence:
            id, key = difference.unlist
            entry.parts = entry.parts | {id: [each for each in entry.parts.get(id, ()) if frozen(each) != key]}
            entry.digest, node.dirty = 0, True


def _load_again(verification: Verification) -> None:
    """Rejects go first, so that a record whose entry was lost never has its withheld grants, not even for a moment."""
    run, said = verification.scratch.run, verification.said
    run("DELETE FROM spots")
    for record in filter(None, (each.record for each in verification.differences())):
        for spot in filter(None, (*record.rejects, record.winner)):
            row = spot == record.winner, spot.consumer, *spot.partition, spot.offset
            run("INSERT OR IGNORE INTO spots VALUES (?, ?, ?, ?, ?)", row)
    for good, consumer in run("SELECT DISTINCT good, consumer FROM spots ORDER BY good").fetchall():
        ranges = run(_RANGES, (good, consumer)).fetchall()
        starts, ends = ({(row[0], row[1]): row[column] for row in ranges} for column in (2, 3))
        with closing(BatchWriter(said.cluster.project, consumer, threading.Event())) as loader:
            loader.open()
            for messages in scan(said.cluster, starts, ends):
                wanted = []
                for message in messages:
                    if run(_WANTED, (good, consumer, *partition_of(message), offset_of(message))).fetchone():
                        wanted.append(message)
                if wanted:
                    loader.load_again(wanted)
