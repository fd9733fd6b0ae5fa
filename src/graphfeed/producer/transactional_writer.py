"""Commits records, dead letters and the position in one Kafka transaction, in a background thread."""

import copy
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from confluent_kafka import KafkaException

from graphfeed import limits
from graphfeed.dlq.dead_letters import DeadLetter
from graphfeed.kafka.cluster import TIMEOUT, Cluster, Partition, translating
from graphfeed.kafka.envelope import HEADER, Envelope, pack
from graphfeed.kafka.state import ProducerState, entries, schema_key
from graphfeed.kafka.topics import dead_letter_topic, state_topic
from graphfeed.util import exact_json

_QUEUE_BYTES = 8 * limits.MIB
_TRANSACTION_BYTES = 16 * limits.MIB
_MESSAGE_OVERHEAD = 400
_ROW_SECONDS = 50e-6
_OPEN_SECONDS = 0.4
_HEARTBEAT_SECONDS = 5
_ANY_PARTITION, _NOW = -1, 0

OutgoingMessage = tuple[str, bytes | None, Envelope]
"""A key, a value and an envelope."""


@dataclass
class OutgoingBatch:
    messages: list[OutgoingMessage] = field(default_factory=list)
    dead_letters: dict[str, DeadLetter | None] = field(default_factory=dict)
    """By id. None closes a dead letter."""
    schemas: dict[bytes, bytes] = field(default_factory=dict)
    """By message prefix."""
    size: int = 0
    rows: int = 0
    """How many rows were read to make it."""

    def __bool__(self) -> bool:
        return bool(self.messages or self.dead_letters or self.schemas)


class TransactionalWriter:
    """Creating one fences the previous instance. Once a transaction has failed, every call raises its error."""

    def __init__(self, cluster: Cluster, producer: str, partitions: list[Partition]) -> None:
        self._project = cluster.project.name
        self._topic = cluster.project.topic(producer)
        self._producer = producer
        self._kafka = cluster.producer(transactional_id=self._topic)
        with translating():
            self._kafka.init_transactions(TIMEOUT)
            internal = [(state_topic(self._project), 0), (dead_letter_topic(self._project), 0)]
            self._abort_hanging_transactions(cluster, partitions + internal)
        self._condition = threading.Condition()
        self._queue: list[OutgoingBatch] = []
        self._state: ProducerState | None = None
        self._stored: dict[str, bytes] = {}
        self._busy = self._closed = self._flushing = False
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._run, name="writer", daemon=True)
        self._thread.start()

    def send(self, outgoing: OutgoingBatch, state: ProducerState) -> None:
        """Queue `outgoing`, with the state that is true once it is committed. Blocks while the queue is full."""
        outgoing.size += _MESSAGE_OVERHEAD * (len(outgoing.messages) + len(outgoing.dead_letters))
        with self._condition:
            self._condition.wait_for(lambda: self._error or sum(each.size for each in self._queue) < _QUEUE_BYTES)
            self.check()
            self._queue.append(outgoing)
            self._state = copy.copy(state)
            self._condition.notify_all()

    def update_state(self, state: ProducerState) -> None:
        """Have the next commit store `state`, without starting a transaction for it."""
        self.check()
        with self._condition:
            self._state = copy.copy(state)

    def commit(self, state: ProducerState) -> None:
        """Store `state`, and block until Kafka has committed it."""
        self.send(OutgoingBatch(), state)
        self.flush()

    def flush(self) -> None:
        """Block until Kafka has committed everything."""
        with self._condition:
            self._flushing = True
            self._condition.notify_all()
            self._condition.wait_for(lambda: self._error or not (self._queue or self._busy))
            self._flushing = False
        self.check()

    def check(self) -> None:
        if self._error:
            raise self._error

    def close(self) -> None:
        with self._condition:
            self._closed = True
            self._condition.notify_all()
        self._thread.join()

    def _abort_hanging_transactions(self, cluster: Cluster, partitions: list[Partition]) -> None:
        """After a crash, a broker can count a transaction as aborted without writing its abort markers. That blocks
        every consumer forever. Aborting another transaction on the same partitions writes the missing markers.
        """
        ends, stable = cluster.ends(partitions), cluster.ends(partitions, stable=True)
        if blocked := [partition for partition in partitions if stable[partition] < ends[partition]]:
            self._kafka.begin_transaction()
            for topic, number in blocked:
                self._kafka.produce(topic, None, "aborted", partition=number)
            self._kafka.flush(TIMEOUT)
            self._kafka.abort_transaction(TIMEOUT)

    def _commit(self, batches: list[OutgoingBatch], state: ProducerState) -> None:
        """Commit `batches` and any that follow closely, since a transaction is costly for the broker.

        Each row read keeps the transaction open a little longer. So a few records are committed at once, and so is
        anything that `flush` waits for. Without this, `produce` takes 13% longer on a large file.
        """
        kafka = self._kafka
        kafka.begin_transaction()
        began, size, rows = time.monotonic(), 0, 0
        while batches:
            for outgoing in batches:
                self._produce(outgoing)
                size, rows = size + outgoing.size, rows + outgoing.rows
            left = began + min(rows * _ROW_SECONDS, _OPEN_SECONDS) - time.monotonic()
            if left <= 0 or size >= _TRANSACTION_BYTES:
                break
            with self._condition:
                self._condition.wait_for(lambda: self._queue or self._flushing or self._closed, left)
                batches, state, self._queue = self._queue, self._state or state, []
                self._condition.notify_all()
        current = entries(self._producer, state)
        for key, value in current.items():
            if key.startswith("producer/") or value != self._stored.get(key):
                kafka.produce(state_topic(self._project), value, key)
        kafka.commit_transaction(TIMEOUT)
        self._stored = current

    def _produce(self, outgoing: OutgoingBatch) -> None:
        produce: Any = self._kafka.produce
        topic = self._topic
        for prefix, schema in outgoing.schemas.items():
            produce(state_topic(self._project), schema, schema_key(topic, prefix))
        for key, value, envelope in outgoing.messages:
            # Positional arguments, because `headers=` makes each call take 50% longer.
            produce(topic, value, key, _ANY_PARTITION, None, None, _NOW, [(HEADER, pack(envelope))])
        for key, dead_letter in outgoing.dead_letters.items():
            produce(dead_letter_topic(self._project), exact_json.encode(dead_letter) if dead_letter else None, key)

    def _run(self) -> None:
        """What is queued during one commit goes into the next. When idle, an empty commit detects fencing."""
        while not self._error:
            with self._condition:
                self._busy = False
                self._condition.notify_all()
                self._condition.wait_for(lambda: self._queue or self._closed, _HEARTBEAT_SECONDS)
                if self._closed:
                    return
                batches, state, self._queue, self._busy = self._queue, self._state, [], True
                self._condition.notify_all()
            try:
                with translating():
                    if state:
                        self._commit(batches, state)
            except BaseException as error:
                with suppress(KafkaException):
                    self._kafka.abort_transaction(1)
                with self._condition:
                    self._error = error
                    self._condition.notify_all()
