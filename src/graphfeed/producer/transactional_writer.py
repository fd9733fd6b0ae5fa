"""Commits records, dead letters and the cursor in one Kafka transaction, while the producer reads on."""

import copy
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from confluent_kafka import KafkaException

from graphfeed import limits
from graphfeed.dlq.letters import DeadLetter
from graphfeed.kafka.cluster import TIMEOUT, Cluster, Partition, translating
from graphfeed.kafka.envelope import HEADER
from graphfeed.kafka.state import ProducerState, entries
from graphfeed.kafka.topics import letters_topic, state_topic
from graphfeed.util import exact_json

_WAITING_BYTES = 8 * limits.MIB
_TRANSACTION_BYTES = 16 * limits.MIB
_MESSAGE_OVERHEAD = 400
_ROW_SECONDS = 50e-6
_OPEN_SECONDS = 0.4
_HEARTBEAT_SECONDS = 5
_ANY_PARTITION, _NOW = -1, 0


@dataclass
class OutgoingBatch:
    messages: list[tuple[str, bytes | None, bytes]] = field(default_factory=list)
    """Each: key, value and envelope."""
    letters: dict[str, DeadLetter | None] = field(default_factory=dict)
    schemas: dict[str, bytes] = field(default_factory=dict)
    size: int = 0
    rows: int = 0
    """How many rows were read to make it."""

    def __bool__(self) -> bool:
        return bool(self.messages or self.letters or self.schemas)


class TransactionalWriter:
    """Making one fences the producer's earlier copy. Once a transaction has failed, every call raises its error."""

    def __init__(self, cluster: Cluster, producer: str, partitions: list[Partition]) -> None:
        self._project = cluster.project.name
        self._topic = cluster.project.topic(producer)
        self._producer = producer
        self._kafka = cluster.producer(transactional_id=self._topic)
        with translating():
            self._kafka.init_transactions(TIMEOUT)
            self._end_hanging(
                cluster, [*partitions, (state_topic(self._project), 0), (letters_topic(self._project), 0)]
            )
        self._change = threading.Condition()
        self._waiting: list[OutgoingBatch] = []
        self._state: ProducerState | None = None
        self._stored: dict[str, bytes] = {}
        self._busy = self._closed = self._awaited = False
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._run, name="outbox", daemon=True)
        self._thread.start()

    def send(self, parcel: OutgoingBatch, state: ProducerState) -> None:
        """Queue `parcel`, and the state that holds once it is stored. Blocks while too much is waiting."""
        parcel.size += _MESSAGE_OVERHEAD * (len(parcel.messages) + len(parcel.letters))
        with self._change:
            self._change.wait_for(lambda: self._error or sum(each.size for each in self._waiting) < _WAITING_BYTES)
            self.check()
            self._waiting.append(parcel)
            self._state = copy.copy(state)
            self._change.notify_all()

    def restate(self, state: ProducerState) -> None:
        """Let the next commit carry `state`, without causing one."""
        self.check()
        with self._change:
            self._state = copy.copy(state)

    def drain(self) -> None:
        """Block until Kafka has committed everything."""
        with self._change:
            self._awaited = True
            self._change.notify_all()
            self._change.wait_for(lambda: self._error or not (self._waiting or self._busy))
            self._awaited = False
        self.check()

    def check(self) -> None:
        if self._error:
            raise self._error

    def close(self) -> None:
        with self._change:
            self._closed = True
            self._change.notify_all()
        self._thread.join()

    def _end_hanging(self, cluster: Cluster, partitions: list[Partition]) -> None:
        """A broker that crashes can count a transaction as aborted and never mark its partitions, which stops every
        reader for good. Aborting another on the same partitions writes the missing marks.
        """
        ends, stable = cluster.ends(partitions), cluster.ends(partitions, stable=True)
        if blocked := [partition for partition in partitions if stable[partition] < ends[partition]]:
            self._kafka.begin_transaction()
            for topic, number in blocked:
                self._kafka.produce(topic, None, "aborted", partition=number)
            self._kafka.flush(TIMEOUT)
            self._kafka.abort_transaction(TIMEOUT)

    def _commit(self, parcels: list[OutgoingBatch], state: ProducerState) -> None:
        """A transaction costs the broker as much as thousands of records, so it stays open while rows pour in.

        Each row read extends it by a little. A trickle is thus committed at once, as is all that somebody waits for.
        """
        kafka = self._kafka
        kafka.begin_transaction()
        began, size, rows = time.monotonic(), 0, 0
        while parcels:
            for parcel in parcels:
                self._produce(parcel)
                size, rows = size + parcel.size, rows + parcel.rows
            left = began + min(rows * _ROW_SECONDS, _OPEN_SECONDS) - time.monotonic()
            if left <= 0 or size >= _TRANSACTION_BYTES:
                break
            with self._change:
                self._change.wait_for(lambda: self._waiting or self._awaited or self._closed, left)
                parcels, state, self._waiting = self._waiting, self._state or state, []
                self._change.notify_all()
        current = entries(self._producer, state)
        for key, value in current.items():
            if key.startswith("producer/") or value != self._stored.get(key):
                kafka.produce(state_topic(self._project), value, key)
        kafka.commit_transaction(TIMEOUT)
        self._stored = current

    def _produce(self, parcel: OutgoingBatch) -> None:
        produce: Any = self._kafka.produce
        topic = self._topic
        for key, schema in parcel.schemas.items():
            produce(state_topic(self._project), schema, key)
        for key, value, envelope in parcel.messages:
            # To name `headers` would cost half as much again.
            produce(topic, value, key, _ANY_PARTITION, None, None, _NOW, [(HEADER, envelope)])
        for key, letter in parcel.letters.items():
            produce(letters_topic(self._project), exact_json.encode(letter) if letter else None, key)

    def _run(self) -> None:
        """Whatever gathers during one commit goes into the next. An idle commit shows whether this copy is fenced."""
        while not self._error:
            with self._change:
                self._busy = False
                self._change.notify_all()
                self._change.wait_for(lambda: self._waiting or self._closed, _HEARTBEAT_SECONDS)
                if self._closed:
                    return
                parcels, state, self._waiting, self._busy = self._waiting, self._state, [], True
                self._change.notify_all()
            try:
                with translating():
                    if state:
                        self._commit(parcels, state)
            except BaseException as error:
                self._abandon(error)

    def _abandon(self, error: BaseException) -> None:
        with suppress(KafkaException):
            self._kafka.abort_transaction(1)
        with self._change:
            self._error = error
            self._change.notify_all()
