"""Opens and closes a consumer's dead letters."""

from collections.abc import Iterable
from functools import partial

import msgspec

from graphfeed import limits
from graphfeed.consumer.decoder import Reject
from graphfeed.dlq.dead_letters import DeadLetter, dead_letter_id_of, post
from graphfeed.graph.model.changes import Change
from graphfeed.graph.model.schema import Key
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.envelope import unpack
from graphfeed.kafka.scan import address_of
from graphfeed.util.hashing import fingerprint


class DeadLetters:
    """Each method blocks until Kafka has acknowledged the write. After an Outage it can be called again."""

    def __init__(self, cluster: Cluster, consumer: str) -> None:
        self._cluster, self._consumer = cluster, consumer
        self._dead_letter = partial(DeadLetter, side="consumer", name=consumer)

    def open(self, rejects: Iterable[Reject]) -> dict[str, DeadLetter]:
        """Returns the dead letters by id. Their reasons are safe to log: only the stored copies quote the record."""
        opened, stored = {}, {}
        for message, change, error in rejects:
            topic, number, offset = address_of(message)
            place = f"{topic} partition {number} offset {offset}"
            id = self._id(change.record_type, change.key, change.sequence) if change else self._id(place)
            opened[id] = stored[id] = self._dead_letter(
                producer=topic.partition(".")[2],
                key=(message.key() or b"")[: limits.KEY_BYTES].decode(errors="replace") or None,
                place=unpack(message.headers()).place if change else place,
                reason=str(error),
                sequence=change.sequence if change else 0,
                message=(topic, number, offset),
            )
            if error.detail:
                stored[id] = msgspec.structs.replace(opened[id], reason=f"{error}: {error.detail}")
        post(self._cluster, stored.items())
        return opened

    def open_without_message(self, producer: str, changes: dict[str, Change], reason: str) -> None:
        """Open dead letters for records that only the graph has. `changes` is keyed by each record's key as text."""
        place, opened = self._cluster.project.topic(producer), {}
        for key, change in changes.items():
            id = self._id(change.record_type, change.key, change.sequence)
            opened[id] = self._dead_letter(producer=producer, key=key, place=place, reason=reason)
        post(self._cluster, opened.items())

    def close(self, rejects: Iterable[tuple[str, Key, int]]) -> list[str]:
        """Each reject is named by its record type, key and sequence number. Returns the ids of the dead letters."""
        ids = [self._id(*reject) for reject in rejects]
        post(self._cluster, [(id, None) for id in ids])
        return ids

    def _id(self, *identity: Key) -> str:
        return dead_letter_id_of("consumer", self._consumer, fingerprint(*identity))
