"""Makes the graph converge on a topic that was deleted and created again.

First, every record state from the former topic is marked as unconfirmed, so that any message of the new topic replaces
it. Once the new topic has a full read of the source and is loaded, the records that are still unconfirmed are deleted
or quarantined.
"""

import logging
import time
from collections.abc import Iterator

from graphfeed import limits
from graphfeed.config.base import Model
from graphfeed.errors import Behind
from graphfeed.graph.model.changes import DELETED, Change, Changes
from graphfeed.graph.model.consumer_state import ConsumerState, LostTopic
from graphfeed.graph.model.provenance import UNCONFIRMED, RecordState
from graphfeed.graph.model.schema import Key, RecordType
from graphfeed.kafka.cluster import Offsets
from graphfeed.kafka.state import read_state
from graphfeed.util.tally import Tally
lazy from graphfeed.consumer.batch_writer import BatchWriter

log = logging.getLogger(__name__)

_CHECK_SECONDS = 3
_ABSENT = (
    "its topic was lost, and a full read of the source does not list it, so nobody may read it; delete such records "
    "with `graphfeed verify --repair --allow-deletes`, or keep them, and then run `graphfeed dlq clear`"
)


class _DeleteSetting(Model):
    delete_missing: bool = False


def mark_unconfirmed(writer: BatchWriter, state: ConsumerState) -> None:
    """Mark the records of each lost topic. This must be finished before the new topic is loaded."""
    for producer, mapper in writer.model.mappers.items():
        topic = writer.project.topic(producer)
        if topic in state.lost and not state.lost[topic].unconfirmed:
            log.warning("the topic %s was made again, so the graph will be compared with the new one", topic)
            _mark(writer, mapper.record_type, topic, state.lost[topic])


def _mark(writer: BatchWriter, record_type: RecordType, topic: str, lost: LostTopic) -> None:
    for peer in writer.model.peers[record_type.id]:
        for page in writer.graph.records(writer.model.schemas.record_type(peer)):
            # If another worker has finished meanwhile, this page may have record states from the new topic.
            if writer.state().lost.get(topic) != lost:
                return
            items = [Change(record_type.id, key, each.sequence, each.version, None) for key, each in page.items()]
            writer.close_dead_letters(
                writer.writable_graph().apply(Changes(items, writer.model.peers, unconfirm=True), {})
            )

    def mark_done(state: ConsumerState) -> None:
        if state.lost.get(topic) == lost:
            state.lost[topic].unconfirmed = True

    writer.writable_graph().edit_state(mark_done)


class TopicWatch:
    """Watches a consumer's topics while it runs. Create it just after the writer has opened."""

    def __init__(self, writer: BatchWriter, tally: Tally) -> None:
        self._writer, self._tally = writer, tally
        self._lost = dict(writer.lost)
        self._complete_at: dict[str, Offsets] = {}
        """For each lost topic: the offsets before which the new topic has every record of the source."""
        self._with_gaps: set[str] = set()
        """The topics whose full read may have skipped records that still exist."""
        self._due = time.monotonic() + _CHECK_SECONDS

    def check(self) -> None:
        """Raises Behind if a topic has been created again. It returns at once unless a check is due."""
        if time.monotonic() < self._due:
            return
        if self._writer.topics_changed():
            raise Behind("a topic was deleted or made again")
        self.confirm()
        self._due = time.monotonic() + _CHECK_SECONDS

    def confirm(self) -> None:
        """Remove the absent records of each re-created topic that has the whole source, and is loaded by now."""
        for producer, mapper in self._writer.model.mappers.items():
            topic = self._writer.project.topic(producer)
            if topic in self._lost and self._is_fully_loaded(producer, topic):
                self._remove_absent(producer, mapper.record_type, topic)
                self._finish(mapper.record_type, topic)

    def _is_fully_loaded(self, producer: str, topic: str) -> bool:
        writer = self._writer
        if topic not in self._complete_at:
            state = read_state(writer.cluster).producers.get(producer)
            if not (state and state.has_full_read and state.topic_id == self._lost[topic].topic_id):
                return False
            if state.has_gaps:
                self._with_gaps.add(topic)
            self._complete_at[topic] = writer.cluster.ends(each for each in writer.partitions if each[0] == topic)
        progress = writer.graph.progress()
        return all(each in progress and progress[each].offset >= end for each, end in self._complete_at[topic].items())

    def _remove_absent(self, producer: str, record_type: RecordType, topic: str) -> None:
        """The records that the new topic lacks are deleted if the producer would delete them, and else quarantined."""
        writer, deletes = self._writer, self._may_delete(producer, record_type, topic)
        for page in self._pages(record_type, topic):
            absent = {key: record for key, record in page.items() if _is_unconfirmed(record)}
            if deletes:
                # A message that has arrived since this read has a higher sequence number, so it wins over the delete.
                items = [
                    Change(record_type.id, key, UNCONFIRMED, each.version, DELETED) for key, each in absent.items()
                ]
                outcome = writer.writable_graph().apply(Changes(items, writer.model.peers), {})
                self._tally.counts["deleted"] += outcome.records["deleted"]
                self._tally.by_type.update(outcome.by_type)
            else:
                live = {key: record for key, record in absent.items() if record.is_live()}
                writer.quarantine(producer, live, _ABSENT)
                self._tally.counts["rejected"] += len(live)

    def _may_delete(self, producer: str, record_type: RecordType, topic: str) -> bool:
        project = self._writer.project
        setting = project.producers[producer].validate(_DeleteSetting, project.variables, _DeleteSetting.model_fields)
        if not setting.delete_missing or topic in self._with_gaps:
            return False
        live = absent = 0
        for page in self._pages(record_type, topic):
            live += sum(record.is_live() for record in page.values())
            absent += sum(record.is_live() and _is_unconfirmed(record) for record in page.values())
        return absent < live and absent <= limits.most_deletes(live)

    def _finish(self, record_type: RecordType, topic: str) -> None:
        def forget(state: ConsumerState) -> None:
            if topic in state.lost and state.lost[topic].topic_id == self._lost[topic].topic_id:
                del state.lost[topic]

        if len(self._writer.model.peers[record_type.id]) > 1:
            self._writer.reload_peers(record_type.id)
        self._writer.writable_graph().edit_state(forget)
        del self._lost[topic]

    def _pages(self, record_type: RecordType, topic: str) -> Iterator[dict[Key, RecordState]]:
        """The records' states, for as long as the graph is still being compared with the same new topic."""
        for page in self._writer.graph.records(record_type):
            if self._writer.state().lost.get(topic) != LostTopic(self._lost[topic].topic_id, unconfirmed=True):
                return
            yield page


def _is_unconfirmed(record: RecordState) -> bool:
    return record.sequence <= UNCONFIRMED and all(reject[0] <= UNCONFIRMED for reject in record.quarantine.values())
