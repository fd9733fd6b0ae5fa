"""One Kafka cluster: the settings of its clients, and questions about its topics and groups."""

import contextlib
import time
from collections.abc import Iterable, Iterator
from typing import Any

from confluent_kafka import (
    OFFSET_INVALID,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from graphfeed import limits
from graphfeed.config.project import Project
from graphfeed.config.settings import KAFKA_VARIABLES
from graphfeed.devstack import servers
from graphfeed.errors import Fenced, GraphfeedError, Outage, ProjectError, ServerError

Partition = tuple[str, int]
Offsets = dict[Partition, int]

TIMEOUT = 20.0
SESSION_MS = 10_000
MESSAGE_BYTES = limits.RECORD_BYTES + limits.MIB

_CONNECT_SECONDS = 8
_SETTINGS_CURE = "check the KAFKA_ variables, and `kafka:` in graphfeed.yaml"
_PRODUCER = {"compression.type": "lz4", "linger.ms": 80, "batch.size": 256 * 1024, "message.max.bytes": MESSAGE_BYTES}
_CONSUMER = {
    "session.timeout.ms": SESSION_MS,
    "heartbeat.interval.ms": 500,
    # Otherwise the client waits 50 ms before it looks for its group's coordinator.
    "enable.sparse.connections": False,
    "fetch.queue.backoff.ms": 10,
    "max.partition.fetch.bytes": 256 * 1024,
    "fetch.max.bytes": 4 * limits.MIB,
    "queued.max.messages.kbytes": 8 * 1024,
    "topic.metadata.refresh.interval.ms": 30_000,
}
_FENCED = (KafkaError._FENCED, KafkaError.PRODUCER_FENCED)
_REFUSED = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.INVALID_REPLICATION_FACTOR,
    KafkaError.INVALID_CONFIG,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.POLICY_VIOLATION,
    KafkaError.TOPIC_EXCEPTION,
    KafkaError.MSG_SIZE_TOO_LARGE,
)
# What clients and brokers report while a broker is away, restarting or short of replicas.
_PASSING = (
    KafkaError._TRANSPORT,
    KafkaError._RESOLVE,
    KafkaError._ALL_BROKERS_DOWN,
    KafkaError._UNKNOWN_BROKER,
    KafkaError._NOENT,
    KafkaError._TIMED_OUT,
    KafkaError._TIMED_OUT_QUEUE,
    KafkaError._MSG_TIMED_OUT,
    KafkaError._WAIT_COORD,
    KafkaError.REQUEST_TIMED_OUT,
    KafkaError.NETWORK_EXCEPTION,
    KafkaError.BROKER_NOT_AVAILABLE,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.REPLICA_NOT_AVAILABLE,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.NOT_CONTROLLER,
    KafkaError.NOT_COORDINATOR,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.NOT_ENOUGH_REPLICAS,
    KafkaError.NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    KafkaError.KAFKA_STORAGE_ERROR,
    KafkaError.CONCURRENT_TRANSACTIONS,
    KafkaError.UNSTABLE_OFFSET_COMMIT,
    KafkaError.REBALANCE_IN_PROGRESS,
    KafkaError.THROTTLING_QUOTA_EXCEEDED,
)


def translate(error: KafkaError) -> GraphfeedError:
    if error.code() in _FENCED:
        return Fenced("a newer copy of this producer has started, so this one stops")
    if error.code() in _REFUSED:
        return GraphfeedError(f"Kafka refused: {error.str()}")
    if error.code() in _PASSING:
        return Outage(f"Kafka cannot answer now ({error.name()})")
    return ServerError(f"Kafka answers with the error {error.name()}")


@contextlib.contextmanager
def translating() -> Iterator[None]:
    try:
        yield
    except KafkaException as exception:
        raise translate(exception.args[0]) from None


def _own_settings(project: Project) -> dict[str, Any]:
    """Variables go before graphfeed.yaml. What secures a named cluster never goes to the local one."""
    named = {key: project.variables[name] for name, key in KAFKA_VARIABLES.items() if project.variables.get(name)}
    local = not project.variables.get("KAFKA_BOOTSTRAP_SERVERS")
    return {
        key: str(project.folder / str(value)) if key.endswith(".location") and value != "probe" else value
        for key, value in (project.settings.kafka | named).items()
        if value != "" and not (local and key.startswith(("security.", "sasl.", "ssl.")))
    }


class Cluster:
    """Connects at once. Its questions raise Outage when the cluster cannot answer."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.address = servers.locate("kafka", project.variables)["KAFKA_BOOTSTRAP_SERVERS"]
        if "@" in self.address:
            cure = "put them in KAFKA_SASL_USERNAME and KAFKA_SASL_PASSWORD"
            raise GraphfeedError(f"KAFKA_BOOTSTRAP_SERVERS cannot hold credentials; {cure}")
        self._settings = _own_settings(project)
        self._idle_producers: list[Producer] = []
        errors: list[KafkaError] = []
        self.admin: AdminClient = self._client(AdminClient, {}, {"error_cb": errors.append})
        deadline = time.monotonic() + _CONNECT_SECONDS
        while not self._answers():
            causes = [error for error in errors if error.code() != KafkaError._ALL_BROKERS_DOWN]
            if any(error.code() == KafkaError._AUTHENTICATION for error in causes):
                cure = "check KAFKA_SASL_MECHANISM, KAFKA_SASL_USERNAME and KAFKA_SASL_PASSWORD"
                raise GraphfeedError(f"Kafka at {self.address} refused the login; {cure}")
            if any("certificate verify failed" in error.str() for error in causes):
                cure = "name its authority's PEM file in KAFKA_SSL_CA_LOCATION, and use a host name that it lists"
                raise GraphfeedError(f"the certificate of Kafka at {self.address} is not trusted; {cure}")
            if time.monotonic() > deadline:
                cause = causes[-1].str().partition(": ")[2].partition(" (after")[0] if causes else "no answer"
                cure = "check KAFKA_BOOTSTRAP_SERVERS and KAFKA_SECURITY_PROTOCOL"
                raise Outage(f"cannot reach Kafka at {self.address}: {cause}; {cure}")

    def producer(self, transactional_id: str | None = None) -> Producer:
        kept = {"enable.idempotence": True, "partitioner": "murmur2_random", "allow.auto.create.topics": False}
        defaults = _PRODUCER
        if transactional_id:
            kept["transactional.id"] = transactional_id
            defaults = defaults | {
                "transaction.timeout.ms": 20_000,
                "retry.backoff.ms": 10,
                "enable.sparse.connections": False,
            }
        producer: Producer = self._client(Producer, defaults, kept)
        return producer

    @contextlib.contextmanager
    def lent_producer(self) -> Iterator[Producer]:
        """A producer without transactions, for this thread alone. It is kept for the next unless the block raises."""
        try:
            producer = self._idle_producers.pop()
        except IndexError:
            producer = self.producer()
        yield producer
        self._idle_producers.append(producer)

    def consumer(self, group: str | None = None, lasting: bool = False) -> Consumer:
        """A member of `group`, or without one a reader that joins nothing.

        Only an empty fetch shows a partition's end, so those of a reader that is not `lasting` are kept short.
        """
        kept = {
            "group.id": group or f"{self.project.name}._reader",
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "enable.partition.eof": True,
            "isolation.level": "read_committed",
            "auto.offset.reset": "error",
            "partition.assignment.strategy": "cooperative-sticky",
        }
        consumer: Consumer = self._client(Consumer, _CONSUMER | {"fetch.wait.max.ms": 100 if lasting else 15}, kept)
        return consumer

    def layout(self, topic: str) -> tuple[str, list[Partition]] | None:
        """A topic's id and partitions, or None if there is no such topic."""
        try:
            found = self.admin.describe_topics(TopicCollection([topic]), request_timeout=TIMEOUT)[topic].result()
        except KafkaException as exception:
            if exception.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                return None
            raise translate(exception.args[0]) from None
        return str(found.topic_id), sorted((topic, partition.id) for partition in found.partitions)

    def ends(self, partitions: Iterable[Partition], stable: bool = False) -> Offsets:
        """Where each partition ends. A `stable` end stops at an open transaction, hiding what is committed after."""
        return self._offsets(partitions, OffsetSpec.latest(), stable)  # type: ignore[no-untyped-call]

    def await_commits(self, partition: Partition) -> None:
        """Wait for the transactions that are open on a partition, but no longer than one may last."""
        end, deadline = self.ends([partition])[partition], time.monotonic() + TIMEOUT
        while self.ends([partition], stable=True)[partition] < end and time.monotonic() < deadline:
            time.sleep(0.1)

    def beginnings(self, partitions: Iterable[Partition]) -> Offsets:
        return self._offsets(partitions, OffsetSpec.earliest())  # type: ignore[no-untyped-call]

    def at_time(self, partitions: Iterable[Partition], millis: int) -> Offsets:
        """The first offset of each partition at or after a time, or -1."""
        return self._offsets(partitions, OffsetSpec.for_timestamp(millis))

    def committed(self, group: str, partitions: Iterable[Partition]) -> Offsets:
        """The group's offsets, with 0 where it has none."""
        wanted = [TopicPartition(*partition) for partition in partitions]
        if not wanted:
            return {}
        # The admin client's own request can abort the process if it times out while the coordinator is away.
        with contextlib.closing(self.consumer(group)) as asking, translating():
            found = asking.committed(wanted, TIMEOUT)
        for error in filter(None, (each.error for each in found)):
            raise translate(error)
        return {(each.topic, each.partition): max(each.offset, 0) for each in found}

    def members(self, group: str) -> int:
        try:
            return len(self.admin.describe_consumer_groups([group], request_timeout=TIMEOUT)[group].result().members)
        except KafkaException as exception:
            if exception.args[0].code() == KafkaError.GROUP_ID_NOT_FOUND:
                return 0
            raise translate(exception.args[0]) from None

    def _offsets(self, partitions: Iterable[Partition], spec: OffsetSpec, stable: bool = False) -> Offsets:
        request = {TopicPartition(*partition): spec for partition in partitions}
        if not request:
            return {}
        try:
            return self._list_offsets(request, stable)
        except Outage:
            # The client sends the leader epochs that it has cached, and keeps them when a restarted broker refuses
            # them with FENCED_LEADER_EPOCH. Describing the topics renews that cache.
            names = TopicCollection(list({each.topic for each in request}))
            with translating():
                for described in self.admin.describe_topics(names, request_timeout=TIMEOUT).values():
                    described.result()
            return self._list_offsets(request, stable)

    def _list_offsets(self, request: dict[TopicPartition, OffsetSpec], stable: bool) -> Offsets:
        with translating():
            level = IsolationLevel.READ_COMMITTED if stable else IsolationLevel.READ_UNCOMMITTED
            futures = self.admin.list_offsets(request, isolation_level=level, request_timeout=TIMEOUT)
            found = {(each.topic, each.partition): future.result().offset for each, future in futures.items()}
        # While a broker restarts, the client can give this in place of an error.
        if OFFSET_INVALID in found.values():
            raise Outage("Kafka cannot tell a partition's offsets now")
        return found

    def _answers(self) -> bool:
        try:
            self.admin.describe_cluster(request_timeout=1).result()
        except KafkaException:
            self.admin.poll(0)
            return False
        return True

    def _client(self, kind: Any, defaults: dict[str, Any], kept: dict[str, Any]) -> Any:
        quiet = {"log_level": 0, "client.id": "graphfeed", "socket.nagle.disable": True}
        common = quiet | {"reconnect.backoff.max.ms": 1000, "bootstrap.servers": self.address}
        try:
            return kind(common | defaults | self._settings | kept)
        except KafkaException as exception:
            raise ProjectError(
                f"Kafka's client refused a setting: {exception.args[0].str()}; {_SETTINGS_CURE}"
            ) from None
