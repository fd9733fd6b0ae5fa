"""Writes batches of messages to the graph, and turns those that cannot be written into dead letters."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from confluent_kafka import Message

from graphfeed.config.project import Project
from graphfeed.consumer.dead_letters import DeadLetters
from graphfeed.consumer.decoder import DecodedBatch, MessageDecoder, Reject
from graphfeed.consumer.lost_topics import mark_unconfirmed
from graphfeed.consumer.maintenance import maintain
from graphfeed.consumer.writer_lease import WriterLease
from graphfeed.dlq.dead_letters import DeadLetter
from graphfeed.errors import BadRecord, Behind
from graphfeed.graph.backends import registry
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.changes import Change, Changes, LoadFilter, Outcome
from graphfeed.graph.model.consumer_state import ConsumerState, LostTopic
from graphfeed.graph.model.progress import PartitionInfo, Span
from graphfeed.graph.model.protocols import Graph
from graphfeed.graph.model.provenance import RecordState
from graphfeed.graph.model.schema import Key
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster, Partition
from graphfeed.kafka.scan import address_of, scan
from graphfeed.records.keys import key_texts
from graphfeed.util.retry import retry_through_outages

log = logging.getLogger(__name__)

_LOGGED_REJECTS = 5


@dataclass
class WriteResult:
    outcome: Outcome
    read: int
    rejected: dict[int, DeadLetter]
    """The dead letters that stay open, by the index of their message in the batch."""


class BatchWriter:
    """Writes one consumer's graph. The constructor connects, and `load` may run on `graph.writers` threads at once."""

    def __init__(
        self,
        project: Project,
        name: str,
        stop: threading.Event,
        load_filter: LoadFilter | None = None,
        client: Any = None,
    ) -> None:
        self.project, self.name, self.stop, self.load_filter = project, name, stop, load_filter
        self.group = project.group(name)
        self.model = ProjectMappings(project, name)
        self.cluster = Cluster(project)
        self._decoder = MessageDecoder(self.cluster, self.model)
        self.graph = registry.connect(project, name, self.model.layout, client)
        self.partitions: list[Partition] = []
        self.topic_ids: dict[str, str] = {}
        self.lost: dict[str, LostTopic] = {}
        """The re-created topics that the graph had not yet been compared with when `open` ran."""
        self.replay_due = False
        self.skip_loaded = False
        """Skip the messages that the graph has. This cuts a replay of 60,000 records from 8.0 to 1.6 CPU seconds."""
        self._dead_letters, self._client = DeadLetters(self.cluster, name), client
        self._shutting_down = threading.Event()
        self._lease = WriterLease(self.cluster, self.group, stop) if registry.takes_one_writer(project, name) else None

    def open(self, revert: bool = False) -> dict[Partition, PartitionInfo]:
        """Prepare the topics and the graph, and return each partition's offsets. Blocks through outages.

        A mapping that a newer one has replaced raises Fenced, unless `revert` makes it the current one again.
        """
        return self.retrying(self._open, revert)

    def close(self) -> None:
        self.graph.close()
        if self._lease:
            self._lease.close()

    def writable_graph(self) -> Graph:
        """Return the graph for writing. If it allows one writer, block for the lease, and raise Fenced without it."""
        if self._lease:
            self._lease.acquire()
        return self.graph

    def state(self) -> ConsumerState:
        """Read this consumer's state from the graph."""
        return self.graph.consumer_states().get(self.group, ConsumerState())

    def topics_changed(self) -> bool:
        """Ask Kafka whether a topic was deleted or re-created since `open`."""
        return topics.ids(self.cluster, list(self.topic_ids)) != list(self.topic_ids.values())

    def retrying[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """Call `function` until no Outage interrupts it. Raises Stopped when the job is asked to stop."""
        return retry_through_outages(lambda: function(*arguments), self.stop, self._shutting_down)

    @contextmanager
    def threads(self) -> Iterator[ThreadPoolExecutor]:
        """Threads to call `load` on. When the block ends, they finish their batches but stop retrying."""
        # Several threads overlap the waits for the graph. A first load of 60,000 records took 50 s with three, and
        # 58 s with one, on a busy machine.
        with ExitStack() as stack:
            stack.callback(self._shutting_down.clear)
            pool = stack.enter_context(ThreadPoolExecutor(self.graph.writers, "writer"))
            stack.callback(self._shutting_down.set)
            yield pool

    def load(
        self, messages: list[Message], ranges: Mapping[Partition, tuple[int, int]], rewrite: bool = False
    ) -> WriteResult:
        """Decode and write a batch. On return, each message is in the graph or is a dead letter.

        The graph saves `ranges` as its progress. With `rewrite`, even records that it already has are written.
        Blocks through outages. Raises Behind if the graph has lost earlier batches, and Fenced after a takeover.
        """
        batch = self._decode(messages, self.skip_loaded and not rewrite)
        sequence = max([change.sequence for change in batch.changes], default=0)
        progress = {partition: Span(start, end, sequence) for partition, (start, end) in ranges.items()}
        lowered = [each for each in batch.changes if each.restarted and len(self.model.peers[each.record_type]) > 1]
        if not lowered:
            return self._write(messages, batch, progress, rewrite)
        # A record's version went down, so another producer's version of it may now be the highest, and is reloaded.
        # The progress is saved last, so that a crash repeats all of this.
        result = self._write(messages, batch, {}, rewrite)
        keys_by_type: defaultdict[str, set[Key]] = defaultdict(set)
        for change in result.outcome.restarted + [each for each in lowered if each.restarted == each.sequence]:
            keys_by_type[change.record_type].add(change.key)
        for record_type, keys in keys_by_type.items():
            self.retrying(self.reload_peers, record_type, keys)
        self._apply(Changes([], self.model.peers), progress)
        return result

    def load_again(self, messages: list[Message], rewrite: bool = True) -> None:
        """Write messages again, without counting them and without saving progress."""
        self._write(messages, self._decode(messages), {}, rewrite)

    def reload_peers(self, record_type: str, keys: Container[Key] | None = None) -> None:
        """Reload these records, or all, from each producer that counts as one source with `record_type`.

        The graph keeps only the highest version. When that goes down, one that was refused earlier may be higher.
        """
        for peer in self.model.peers[record_type]:
            consumer, producer = self.model.mapped_by[peer]
            if consumer == self.name:
                self._reload(producer, keys)
                continue
            # Behind means that the other consumer has not opened the graph yet. It will load everything anyway.
            with suppress(Behind), closing(BatchWriter(self.project, consumer, self.stop, None, self._client)) as other:
                other._reload(producer, keys)

    def quarantine(self, producer: str, states: dict[Key, RecordState], reason: str) -> None:
        """Quarantine records that only the graph has: make them dead letters, and revoke their grants."""
        mapper, changes = self.model.mappers[producer], {}
        size = len(mapper.record_type.node_type.key)
        # A mapping may reorder a compound key. Mapping (0, 1, ...) shows where each field of the record's key went.
        order = mapper.key(tuple(range(size))) if size > 1 else (0,)
        for key, state in states.items():
            parts = dict(zip(order, key if size > 1 else (key,), strict=True))
            (text,) = key_texts([[parts[index]] for index in range(size)])
            changes[text] = Change(mapper.record_type.id, key, state.sequence, state.version, None)
        self._dead_letters.open_without_message(producer, changes, reason)
        self._apply(Changes(list(changes.values()), self.model.peers), {})

    def close_dead_letters(self, outcome: Outcome) -> list[str]:
        """Close the dead letters of the rejects that a write has superseded, and return their ids."""
        return self.retrying(self._dead_letters.close, outcome.superseded)

    def _open(self, revert: bool) -> dict[Partition, PartitionInfo]:
        found = topics.ensure(self.cluster, self.model.mappers).values()
        ids = {partition: topic.id for topic in found for partition in topic.partitions}
        # Other members keep loading. Reading in this order keeps committed <= loaded <= end, unless data was lost.
        committed = self.cluster.committed(self.group, ids)
        loaded = self.graph.progress()
        ends = self.cluster.ends(ids)
        truncated = {each for each in ids.keys() & loaded.keys() if loaded[each].offset > ends[each]}
        infos = {each: PartitionInfo(id, ends[each], committed[each], each in truncated) for each, id in ids.items()}
        self.replay_due = self.writable_graph().open(infos, revert)
        self.partitions, self.topic_ids = list(ids), {topic.name: topic.id for topic in found}
        stored = self.state()
        mark_unconfirmed(self, stored)
        maintain(self, stored)
        self.lost = stored.lost
        return infos

    def _reload(self, producer: str, keys: Container[Key] | None) -> None:
        ends = self.cluster.ends(topics.partitions(self.cluster, [producer]))
        for messages in scan(self.cluster, {}, ends):
            if wanted := [each for each in messages if keys is None or self._decoder.node_key(each) in keys]:
                self.load_again(wanted, rewrite=False)

    def _decode(self, messages: list[Message], skip_loaded: bool = False) -> DecodedBatch:
        groups = [list(group) for _, group in groupby(messages, Message.topic)]
        return self.retrying(self._decoder.decode, groups, self._find_loaded if skip_loaded else None)

    def _find_loaded(self, changes: list[Change]) -> set[int]:
        mapping = self.model.hashes.get(changes[0].record_type)
        return self.graph.already_loaded(changes, mapping) if mapping else set()

    def _write(
        self, messages: list[Message], batch: DecodedBatch, progress: Mapping[Partition, Span], rewrite: bool
    ) -> WriteResult:
        """Dead letters are opened before the graph saves its progress, so a crash loses none."""
        load_filter = None if rewrite else self.load_filter
        changes = Changes(batch.changes, self.model.peers, load_filter, rewrite, mappings=self.model.hashes)
        opened = self.retrying(self._dead_letters.open, batch.rejects)
        try:
            outcome = self._apply(changes, progress)
        except BadRecord:
            outcome = Outcome()
            refused = self._bisect(changes, batch.messages, outcome)
            opened |= self.retrying(self._dead_letters.open, refused)
            revoked = [Change(c.record_type, c.key, c.sequence, c.version, None) for _, c, _ in refused if c]
            outcome.add(self._apply(replace(changes, items=revoked), progress))
        for id in self.close_dead_letters(outcome):
            opened.pop(id, None)
        for dead_letter in list(opened.values())[:_LOGGED_REJECTS]:
            log.warning("rejected %s: %s", dead_letter.place, dead_letter.reason)
        return _result(messages, outcome, batch.reject_markers, list(opened.values()))

    def _apply(self, changes: Changes, progress: Mapping[Partition, Span]) -> Outcome:
        return self.retrying(lambda: self.writable_graph().apply(changes, progress))

    def _bisect(self, changes: Changes, messages: list[Message], outcome: Outcome) -> list[Reject]:
        """Write a refused batch in ever smaller halves, and return the single records that are still refused."""
        middle, refused = len(messages) // 2, []
        for part in (slice(middle), slice(middle, None)):
            half = replace(changes, items=changes.items[part])
            try:
                if half.items:
                    outcome.add(self._apply(half, {}))
            except BadRecord as error:
                if len(half.items) > 1:
                    refused += self._bisect(half, messages[part], outcome)
                else:
                    refused.append((messages[part][0], half.items[0], error))
        return refused


def _result(messages: list[Message], outcome: Outcome, reject_markers: int, opened: list[DeadLetter]) -> WriteResult:
    """A message with no other outcome is unchanged: the graph had it already, or a later message replaced it."""
    counts = outcome.records
    counts["withheld"], counts["unchanged"] = reject_markers, 0
    counts["unchanged"] = len(messages) - len(opened) - counts.total()
    outcome.records = +counts  # The unary plus drops the counts that are not positive.
    indexes = {address_of(message): index for index, message in enumerate(messages)} if opened else {}
    return WriteResult(outcome, len(messages), {indexes[each.message]: each for each in opened if each.message})
