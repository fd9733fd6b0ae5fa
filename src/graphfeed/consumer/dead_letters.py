"""A consumer's dead letters: opening them before the graph moves on, and closing those that are settled."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from confluent_kafka import Message

from graphfeed import limits
from graphfeed.consumer.decoder import Reject
from graphfeed.dlq import letters
from graphfeed.dlq.letters import DeadLetter, letter_id
from graphfeed.graph.model.changes import Change
from graphfeed.graph.model.schema import Key
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.envelope import unpack
from graphfeed.kafka.scan import offset_of, partition_of
from graphfeed.util.hashing import fingerprint


class Opened(NamedTuple):
    message: Message
    letter: DeadLetter
    """Its reason lacks the detail that the stored letter has, so it is fit for a log."""


class DeadLetters:
    """Its methods raise Outage when Kafka cannot take the letters, and can then be called again."""

    def __init__(self, cluster: Cluster, consumer: str) -> None:
        self._cluster, self._consumer = cluster, consumer

    def open(self, rejects: Iterable[Reject]) -> dict[str, Opened]:
        """Returns the letters by id."""
        opened, stored = {}, {}
        for message, change, error in rejects:
            topic, number = partition_of(message)
            place = f"{topic} partition {number} offset {offset_of(message)}"
            id = self._id(change.record_type, change.key, change.sequence) if change else self._id(place)
            letter = DeadLetter(
                side="consumer",
                name=self._consumer,
                producer=topic.partition(".")[2],
                key=(message.key() or b"")[: limits.KEY_BYTES].decode(errors="replace") or None,
                place=unpack(message.headers()).place if change else place,
                reason=str(error),
                sequence=change.sequence if change else 0,
                message=(topic, number, offset_of(message)),
            )
            opened[id] = Opened(message, letter)
            stored[id] = msgspec.structs.replace(letter, reason=f"{error}: {error.detail}") if error.detail else letter
        letters.post(self._cluster, stored.items())
        return opened

    def open_without_message(self, producer: str, rejects: Iterable[tuple[str, Change]], reason: str) -> None:
        """For records that only the graph has. Each comes with its key as text."""
        place = self._cluster.project.topic(producer)
        made = []
        for key, change in rejects:
            letter = DeadLetter(
                side="consumer", name=self._consumer, producer=producer, key=key, place=place, reason=reason
            )
            made.append((self._id(change.record_type, change.key, change.sequence), letter))
        letters.post(self._cluster, made)

    def close(self, rejects: Iterable[tuple[str, Key, int]]) -> list[str]:
        """Each reject is given by its owner, key and stamp. Returns the letters' ids."""
        ids = [self._id(*reject) for reject in rejects]
        letters.post(self._cluster, [(id, None) for id in ids])
        return ids

    def _id(self, *identity: Key) -> str:
        return letter_id("consumer", self._consumer, fingerprint(*identity))
