"""Makes the graph converge on a topic that was deleted and made again.

First, every entry from the former topic is marked as unconfirmed, so that any message of the new topic replaces it.
Once the new topic has a full read of the source and is loaded, the records that are still unconfirmed are dealt with.
"""

import logging
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from graphfeed import limits
from graphfeed.config.base import Model
from graphfeed.errors import Behind
from graphfeed.graph.model.changes import NOTHING, Change, Changes, Outcome
from graphfeed.graph.model.consumer_state import ConsumerState, Lost
from graphfeed.graph.model.provenance import UNCONFIRMED, RecordState
from graphfeed.graph.model.schema import ELEMENTS, Key, RecordType
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Offsets
from graphfeed.kafka.state import read_state
from graphfeed.util.tally import Tally

if TYPE_CHECKING:
    from graphfeed.consumer.batch_writer import BatchWriter

log = logging.getLogger(__name__)

_CHECK_SECONDS = 3
_ABSENT = (
    "its topic was lost, and a full read of the source does not list it, so nobody may read it; delete such records "
    "with `graphfeed verify --repair --allow-deletes`, or keep them, and then run `graphfeed dlq clear`"
)


class _Deletes(Model):
    delete_missing: bool = False


def mark_unconfirmed(loader: "BatchWriter", stored: ConsumerState) -> None:
    """Returns once the new topics may be loaded."""
    for producer, mapper in loader.model.mappers.items():
        topic = loader.project.topic(producer)
        if topic in stored.lost and not stored.lost[topic].unconfirmed:
            log.warning("the topic %s was made again, so the graph will be compared with the new one", topic)
            _mark(loader, mapper.record_type, topic, stored.lost[topic])


def _mark(loader: "BatchWriter", record_type: RecordType, topic: str, lost: Lost) -> None:
    for peer in loader.model.peers[record_type.id]:
        for entries in loader.graph.records(ELEMENTS[peer]):
            # If another worker has finished meanwhile, this page may have entries from the new topic.
            if loader.stored().lost.get(topic) != lost:
                return
            changes = [
                Change(record_type.id, key, entry.sequence, entry.version, None) for key, entry in entries.items()
            ]
            loader.close_letters(loader.in_turn().apply(Changes(changes, loader.model.peers, unconfirm=True), {}))

    def note(stored: ConsumerState) -> None:
        if stored.lost.get(topic) == lost:
            stored.lost[topic].unconfirmed = True

    loader.in_turn().edit(note)


class TopicWatch:
    """Looks after a consumer's topics while it runs. Make it just after the loader has opened."""

    def __init__(self, loader: "BatchWriter", tally: Tally) -> None:
        self._loader, self._tally = loader, tally
        self._lost = dict(loader.lost)
        self._whole_at: dict[str, Offsets] = {}
        """For each lost topic: offsets before which it has every record of the source."""
        self._with_gaps: set[str] = set()
        """The topics whose full read may have passed over records that still exist."""
        self._due = time.monotonic() + _CHECK_SECONDS

    def check(self) -> None:
        """Raises Behind if a topic has been made again. It returns at once unless a check is due."""
        if time.monotonic() < self._due:
            return
        known = self._loader.topic_ids
        if topics.ids(self._loader.cluster, list(known)) != list(known.values()):
            raise Behind("a topic was deleted or made again")
        self.confirm()
        self._due = time.monotonic() + _CHECK_SECONDS

    def confirm(self) -> None:
        """Finish with each lost topic that is whole and loaded by now."""
        loader = self._loader
        for producer, mapper in loader.model.mappers.items():
            topic = loader.project.topic(producer)
            if topic in self._lost and self._is_loaded_whole(producer, topic):
                self._settle(producer, mapper.record_type, topic)
                del self._lost[topic]

    def _is_loaded_whole(self, producer: str, topic: str) -> bool:
        loader = self._loader
        if topic not in self._whole_at:
            state = read_state(loader.cluster).producers.get(producer)
            if not (state and state.whole and state.topic_id == self._lost[topic].topic_id):
                return False
            if state.has_gaps:
                self._with_gaps.add(topic)
            self._whole_at[topic] = loader.cluster.ends(each for each in loader.partitions if each[0] == topic)
        progress = loader.graph.progress()
        return all(each in progress and progress[each].offset >= end for each, end in self._whole_at[topic].items())

    def _settle(self, producer: str, record_type: RecordType, topic: str) -> None:
        """The records that the new topic lacks are deleted if the producer would delete them, and else closed."""
        loader, lost = self._loader, self._lost[topic]
        live = absent = 0
        for entries in self._pages(record_type, topic):
            live += sum(map(_is_live, entries.values()))
            absent += sum(_is_live(entry) and _is_unconfirmed(entry) for entry in entries.values())
        definition = loader.project.producers[producer]
        deletes = definition.validate(_Deletes, loader.project.variables, _Deletes.model_fields).delete_missing
        deletes = deletes and topic not in self._with_gaps and absent < live and absent <= limits.most_deletes(live)
        outcome = Outcome()
        for entries in self._pages(record_type, topic):
            unconfirmed = {key: entry for key, entry in entries.items() if _is_unconfirmed(entry)}
            if deletes:
                # These carry the entry's stamp, so that a message which has arrived since then stands.
                changes = [
                    Change(record_type.id, key, UNCONFIRMED, e.version, NOTHING) for key, e in unconfirmed.items()
                ]
                outcome.add(loader.in_turn().apply(Changes(changes, loader.model.peers), {}))
            else:
                kept = {key: entry for key, entry in unconfirmed.items() if _is_live(entry)}
                loader.withhold(producer, kept, _ABSENT)
                self._tally.counts["rejected"] += len(kept)
        self._tally.counts["deleted"] += outcome.records["deleted"]
        self._tally.by_type.update(outcome.by_type)
        if len(loader.model.peers[record_type.id]) > 1:
            loader.weigh_again(record_type.id)

        def note(stored: ConsumerState) -> None:
            if topic in stored.lost and stored.lost[topic].topic_id == lost.topic_id:
                del stored.lost[topic]

        loader.in_turn().edit(note)

    def _pages(self, record_type: RecordType, topic: str) -> Iterator[dict[Key, RecordState]]:
        """The owner's entries, for as long as they are known to be compared with the same new topic."""
        for entries in self._loader.graph.records(record_type):
            if self._loader.stored().lost.get(topic) != Lost(self._lost[topic].topic_id, unconfirmed=True):
                return
            yield entries


def _is_live(entry: RecordState) -> bool:
    return bool(entry.element or entry.parts)


def _is_unconfirmed(entry: RecordState) -> bool:
    return entry.sequence <= UNCONFIRMED and all(sequence <= UNCONFIRMED for sequence, _ in entry.quarantine.values())
