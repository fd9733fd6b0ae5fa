"""Loads one batch of messages into the graph, whatever is wrong with some of them."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from confluent_kafka import Message

from graphfeed.config.project import Project
from graphfeed.consumer.dead_letters import DeadLetters
from graphfeed.consumer.decoder import DecodedBatch, MessageDecoder, Reject
from graphfeed.consumer.lost_topics import mark_unconfirmed
from graphfeed.consumer.maintenance import maintain
from graphfeed.consumer.writer_lease import WriterLease
from graphfeed.dlq.letters import DeadLetter
from graphfeed.errors import BadRecord, Behind
from graphfeed.graph.backends import registry
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.changes import Change, Changes, LoadFilter, Outcome
from graphfeed.graph.model.consumer_state import ConsumerState, Lost
from graphfeed.graph.model.layout import Extent, Graph, Span
from graphfeed.graph.model.provenance import RecordState
from graphfeed.graph.model.schema import Key
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster, Partition
from graphfeed.kafka.scan import scan
from graphfeed.records.keys import key_texts
from graphfeed.util.retry import retry_through_outages
from graphfeed.util.tally import Tally

log = logging.getLogger(__name__)

T = TypeVar("T")

_LOGGED = 5


@dataclass
class Loaded:
    outcome: Outcome
    messages: int
    rejected: dict[int, DeadLetter]
    """The letters that stay open, by the index of their message in the batch."""

    def count_in(self, tally: Tally) -> None:
        tally.counts.update(self.outcome.records, read=self.messages, rejected=len(self.rejected))
        tally.by_type.update(self.outcome.by_type)


class BatchWriter:
    """One consumer's way into its graph. Connects at once. `load` may be called from `graph.writers` threads."""

    def __init__(
        self,
        project: Project,
        name: str,
        stop: threading.Event,
        load_filter: LoadFilter | None = None,
        client: Any = None,
    ):
        self.project, self.name, self.stop, self._load_filter = project, name, stop, load_filter
        self.filtered = load_filter is not None
        self.group = project.group(name)
        self.model = ProjectMappings(project, name)
        self.cluster = Cluster(project)
        self.translator = MessageDecoder(self.cluster, self.model)
        self.graph = registry.connect(project, name, self.model.layout, client)
        self.partitions: list[Partition] = []
        self.topic_ids: dict[str, str] = {}
        self.lost: dict[str, Lost] = {}
        """The topics that were made again, and that the graph had not converged on when this opened."""
        self.replay_due = False
        self.replaying = False
        """Most messages are likely in the graph already, so it pays to ask before decoding them."""
        self._letters, self._client = DeadLetters(self.cluster, name), client
        self._abandoned = threading.Event()
        self._turn = WriterLease(self.cluster, self.group, stop) if registry.takes_one_writer(project, name) else None

    def close(self) -> None:
        self.graph.close()
        if self._turn:
            self._turn.close()

    def in_turn(self) -> Graph:
        """The graph, to write to. If it takes one writer, raises Fenced while another process is that writer."""
        if self._turn:
            self._turn.hold()
        return self.graph

    def wait_out(self, work: Callable[[], T]) -> T:
        return retry_through_outages(work, self.stop, self._abandoned)

    @contextmanager
    def writers(self) -> Iterator[ThreadPoolExecutor]:
        """Threads to call `load` in. When the block ends, they finish their batches but wait out no outage."""
        try:
            with ThreadPoolExecutor(self.graph.writers, "writer") as pool:
                try:
                    yield pool
                finally:
                    self._abandoned.set()
        finally:
            self._abandoned.clear()

    def open(self, revert: bool = False) -> dict[Partition, Extent]:
        """Get the topics and the graph ready, and return how the partitions stand."""

        def attempt() -> dict[Partition, Extent]:
            found = topics.ensure(self.cluster, self.model.mappers).values()
            ids = {partition: topic.id for topic in found for partition in topic.partitions}
            # Other members load on meanwhile, so each figure is read before those that can only be higher.
            committed, loaded, ends = (
                self.cluster.committed(self.group, ids),
                self.graph.progress(),
                self.cluster.ends(ids),
            )
            shrunk = {each for each in ids.keys() & loaded.keys() if loaded[each].offset > ends[each]}
            extents = {each: Extent(id, ends[each], committed[each], each in shrunk) for each, id in ids.items()}
            self.replay_due = self.in_turn().open(extents, revert)
            self.partitions, self.topic_ids = list(ids), {topic.name: topic.id for topic in found}
            stored = self.stored()
            mark_unconfirmed(self, stored)
            maintain(self, stored)
            self.lost = stored.lost
            return extents

        return self.wait_out(attempt)

    def stored(self) -> ConsumerState:
        """What the graph remembers of this consumer now."""
        return self.graph.consumers().get(self.group, ConsumerState())

    def load(
        self, runs: list[list[Message]], spans: Mapping[Partition, tuple[int, int]], rewrite: bool = False
    ) -> Loaded:
        """When this returns, each message is in the graph or is a dead letter, and the graph has the progress.

        Blocks through outages. Letters are written before the graph moves on, so a crash loses none.
        """
        held = self._held if self.replaying and not rewrite else None
        batch = self.wait_out(lambda: self.translator.translate(runs, held))
        sequence = max([change.sequence for change in batch.changes], default=0)
        progress = {partition: Span(start, end, sequence) for partition, (start, end) in spans.items()}
        lowered = [each for each in batch.changes if each.restarted and len(self.model.peers[each.record_type]) > 1]
        if not lowered:
            return self._write(runs, batch, progress, rewrite)
        loaded = self._write(runs, batch, {}, rewrite)
        keys: defaultdict[str, set[Key]] = defaultdict(set)
        for change in (*loaded.outcome.restarted, *(each for each in lowered if each.restarted == each.sequence)):
            keys[change.record_type].add(change.key)
        for record_type, its_keys in keys.items():
            self.wait_out(partial(self.weigh_again, record_type, its_keys))
        self._apply(Changes([], self.model.peers), progress)
        return loaded

    def load_again(self, messages: list[Message], rewrite: bool = True) -> None:
        """Write messages of any of the consumer's topics, without counting them and without progress."""
        runs: defaultdict[str | None, list[Message]] = defaultdict(list)
        for message in messages:
            runs[message.topic()].append(message)
        batch = self.wait_out(lambda: self.translator.translate(runs.values()))
        self._write(list(runs.values()), batch, {}, rewrite)

    def weigh_again(self, record_type: str, keys: Container[Key] | None = None) -> None:
        """Load the records with these keys, or all records, from each producer that is one source with `record_type`.

        The graph keeps only the highest version. Once that has gone down, one that the graph refused may be higher.
        """
        for consumer, producer in map(self.model.mapped_by.__getitem__, self.model.peers[record_type]):
            # A consumer that has not opened the graph yet will load all its messages anyway.
            with ExitStack() as held, suppress(*(() if consumer == self.name else (Behind,))):
                loader = self
                if consumer != self.name:
                    loader = held.enter_context(
                        closing(BatchWriter(self.project, consumer, self.stop, None, self._client))
                    )
                found = topics.describe(self.cluster, [self.project.topic(producer)]).values()
                ends = self.cluster.ends(partition for topic in found for partition in topic.partitions)
                for messages in scan(self.cluster, {}, ends):
                    if wanted := [
                        each for each in messages if keys is None or loader.translator.node_key(each) in keys
                    ]:
                        loader.load_again(wanted, rewrite=False)

    def withhold(self, producer: str, entries: dict[Key, RecordState], reason: str) -> None:
        """Make dead letters of records that only the graph has, and withdraw their grants."""
        mapper, rejects = self.model.mappers[producer], []
        size = len(mapper.record_type.node_type.key)
        order = mapper.key(tuple(range(size))) if size > 1 else (0,)
        for key, entry in entries.items():
            parts = dict(zip(order, key if size > 1 else (key,), strict=True))
            (text,) = key_texts([[parts[index]] for index in range(size)])
            rejects.append((text, Change(mapper.record_type.id, key, entry.sequence, entry.version, None)))
        self._letters.open_without_message(producer, rejects, reason)
        self._apply(Changes([change for _, change in rejects], self.model.peers), {})

    def close_letters(self, outcome: Outcome) -> list[str]:
        return self.wait_out(lambda: self._letters.close(outcome.superseded))

    def _write(
        self, runs: list[list[Message]], batch: DecodedBatch, progress: Mapping[Partition, Span], rewrite: bool
    ) -> Loaded:
        load_filter = None if rewrite else self._load_filter
        changes = Changes(batch.changes, self.model.peers, load_filter, rewrite, mappings=self.model.tags)
        outcome, opened = Outcome(), self.wait_out(lambda: self._letters.open(batch.rejects))
        try:
            outcome = self._apply(changes, progress)
        except BadRecord:
            refused = self._isolate(changes, batch.messages, outcome)
            opened |= self.wait_out(lambda: self._letters.open(refused))
            withdrawn = [
                Change(each.record_type, each.key, each.sequence, each.version, None) for _, each, _ in refused if each
            ]
            outcome.add(self._apply(replace(changes, items=withdrawn), progress))
        for closed in self.close_letters(outcome):
            opened.pop(closed, None)
        for _, letter in list(opened.values())[:_LOGGED]:
            log.warning("rejected %s: %s", letter.place, letter.reason)
        messages = [message for run in runs for message in run]
        # Whatever else was read has changed nothing: the graph had it, or a later message has replaced it.
        counts = outcome.records
        counts["withheld"] = batch.quarantine
        counts["unchanged"] = len(messages) - len(opened) - (counts.total() - counts["unchanged"])
        outcome.records = +counts
        positions = {id(message): at for at, message in enumerate(messages)} if opened else {}
        rejected = {positions[id(message)]: letter for message, letter in opened.values()}
        return Loaded(outcome, len(messages), rejected)

    def _held(self, changes: list[Change]) -> set[int]:
        tag = self.model.tags.get(changes[0].record_type)
        return self.graph.holds(changes, tag) if tag else set()

    def _apply(self, changes: Changes, spans: Mapping[Partition, Span]) -> Outcome:
        return self.wait_out(lambda: self.in_turn().apply(changes, spans))

    def _isolate(self, changes: Changes, messages: list[Message], outcome: Outcome) -> list[Reject]:
        """Write a refused batch in ever smaller parts, and return the single records that are still refused."""
        half, refused = len(messages) // 2, []
        for part in (slice(half), slice(half, None)):
            some = replace(changes, items=changes.items[part])
            try:
                outcome.add(self._apply(some, {}) if some.items else Outcome())
            except BadRecord as error:
                if len(some.items) > 1:
                    refused += self._isolate(some, messages[part], outcome)
                else:
                    refused.append((messages[part][0], some.items[0], error))
        return refused
