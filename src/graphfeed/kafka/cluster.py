"""A connection to a Kafka cluster, which creates clients and looks up topics, offsets and groups."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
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
_COMMON = {"log_level": 0, "client.id": "graphfeed", "socket.nagle.disable": True, "reconnect.backoff.max.ms": 1000}
_PRODUCER = {"compression.type": "lz4", "linger.ms": 80, "batch.size": 256 * 1024, "message.max.bytes": MESSAGE_BYTES}
_TRANSACTIONAL = {"transaction.timeout.ms": 20_000, "retry.backoff.ms": 10, "enable.sparse.connections": False}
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
# What clients and brokers report while a broker is down, restarting or short of replicas.
_TRANSIENT = (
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
    if error.code() in _TRANSIENT:
        return Outage(f"Kafka cannot answer now ({error.name()})")
    return ServerError(f"Kafka answers with the error {error.name()}")


@contextmanager
def translating() -> Iterator[None]:
    try:
        yield
    except KafkaException as exception:
        raise translate(exception.args[0]) from None


def result_of(future: Future[Any], ignore: int | None = None) -> Any:
    """Wait for an admin request, and translate its error. Returns None if it failed with the code `ignore`."""
    try:
        return future.result()
    except KafkaException as exception:
        if exception.args[0].code() == ignore:
            return None
        raise translate(exception.args[0]) from None


def _user_settings(project: Project) -> dict[str, Any]:
    """Variables override graphfeed.yaml. Security settings are for a remote cluster, so the local one gets none."""
    overrides = {key: project.variables[name] for name, key in KAFKA_VARIABLES.items() if project.variables.get(name)}
    is_local = not project.variables.get("KAFKA_BOOTSTRAP_SERVERS")
    return {
        key: str(project.folder / str(value)) if key.endswith(".location") and value != "probe" else value
        for key, value in (project.settings.kafka | overrides).items()
        if value != "" and not (is_local and key.startswith(("security.", "sasl.", "ssl.")))
    }


class Cluster:
    """The constructor connects. Each lookup blocks, and raises Outage when the cluster cannot answer."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.address = servers.locate("kafka", project.variables)["KAFKA_BOOTSTRAP_SERVERS"]
        if "@" in self.address:
            fix = "put them in KAFKA_SASL_USERNAME and KAFKA_SASL_PASSWORD"
            raise GraphfeedError(f"KAFKA_BOOTSTRAP_SERVERS cannot hold credentials; {fix}")
        self._settings = _user_settings(project)
        self._idle_producers: list[Producer] = []
        errors: list[KafkaError] = []
        self.admin: AdminClient = self._client(AdminClient, {}, {"error_cb": errors.append})
        self._wait_for_connection(errors)

    def producer(self, transactional_id: str | None = None) -> Producer:
        required = {"partitioner": "murmur2_random", "allow.auto.create.topics": False}
        if transactional_id:
            return self._client(Producer, _PRODUCER | _TRANSACTIONAL, required | {"transactional.id": transactional_id})
        # An idempotent producer waits half a second for its id. These write to compacted topics, where a duplicate
        # does no harm, and one request at a time keeps their order.
        return self._client(Producer, _PRODUCER, required | {"acks": "all", "max.in.flight": 1})

    @contextmanager
    def pooled_producer(self) -> Iterator[Producer]:
        """Lend this thread a producer without transactions. It returns to the pool unless the block raises."""
        # The pool cuts a replay of 60,000 records with 60 rejects from 6.0 s to 2.8 s.
        try:
            producer = self._idle_producers.pop()
        except IndexError:
            producer = self.producer()
        yield producer
        self._idle_producers.append(producer)

    def consumer(self, group: str | None = None, long_poll: bool = False) -> Consumer:
        """Create a consumer. Only an empty fetch reveals a partition's end, so fetches are short unless `long_poll`."""
        required = {
            "group.id": group or f"{self.project.name}._reader",
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "enable.partition.eof": True,
            "isolation.level": "read_committed",
            "auto.offset.reset": "error",
            "partition.assignment.strategy": "cooperative-sticky",
        }
        return self._client(Consumer, _CONSUMER | {"fetch.wait.max.ms": 100 if long_poll else 15}, required)

    def layouts(self, topics: Iterable[str]) -> dict[str, tuple[str, list[Partition]]]:
        """Return the id and the partitions of each named topic that exists."""
        found = {}
        for name, future in self.admin.describe_topics(TopicCollection(list(topics)), request_timeout=TIMEOUT).items():
            if topic := result_of(future, ignore=KafkaError.UNKNOWN_TOPIC_OR_PART):
                found[name] = str(topic.topic_id), sorted((name, partition.id) for partition in topic.partitions)
        return found

    def layout(self, topic: str) -> tuple[str, list[Partition]] | None:
        return self.layouts([topic]).get(topic)

    def ends(self, partitions: Iterable[Partition], stable: bool = False) -> Offsets:
        """Return the end offsets. With `stable`, return the last stable offsets, which stop at an open transaction."""
        return self._offsets(partitions, OffsetSpec.latest(), stable)  # type: ignore[no-untyped-call]

    def await_commits(self, partition: Partition) -> None:
        """Wait for the transactions that are open on a partition, but no longer than a transaction may last."""
        end, deadline = self.ends([partition])[partition], time.monotonic() + TIMEOUT
        while self.ends([partition], stable=True)[partition] < end and time.monotonic() < deadline:
            time.sleep(0.1)

    def beginnings(self, partitions: Iterable[Partition]) -> Offsets:
        return self._offsets(partitions, OffsetSpec.earliest())  # type: ignore[no-untyped-call]

    def at_time(self, partitions: Iterable[Partition], millis: int) -> Offsets:
        """Return each partition's first offset at or after a time, or -1 if it has none."""
        return self._offsets(partitions, OffsetSpec.for_timestamp(millis))

    def committed(self, group: str, partitions: Iterable[Partition]) -> Offsets:
        """Return the group's committed offsets, with 0 where it has none."""
        wanted = [TopicPartition(*partition) for partition in partitions]
        if not wanted:
            return {}
        # The admin client's request for this can abort the process if it times out while the coordinator is down.
        with closing(self.consumer(group)) as consumer, translating():
            found = consumer.committed(wanted, TIMEOUT)
        if errors := [each.error for each in found if each.error]:
            raise translate(errors[0])
        return {(each.topic, each.partition): max(each.offset, 0) for each in found}

    def members(self, group: str) -> int:
        future = self.admin.describe_consumer_groups([group], request_timeout=TIMEOUT)[group]
        description = result_of(future, ignore=KafkaError.GROUP_ID_NOT_FOUND)
        return len(description.members) if description else 0

    def _offsets(self, partitions: Iterable[Partition], spec: OffsetSpec, stable: bool = False) -> Offsets:
        request = {TopicPartition(*partition): spec for partition in partitions}
        if not request:
            return {}
        try:
            return self._list_offsets(request, stable)
        except Outage:
            # The client sends the leader epochs that it has cached, and keeps them when a restarted broker refuses
            # them with FENCED_LEADER_EPOCH. Describing the topics refreshes that cache.
            names = TopicCollection(list({each.topic for each in request}))
            for future in self.admin.describe_topics(names, request_timeout=TIMEOUT).values():
                result_of(future)
            return self._list_offsets(request, stable)

    def _list_offsets(self, request: dict[TopicPartition, OffsetSpec], stable: bool) -> Offsets:
        level = IsolationLevel.READ_COMMITTED if stable else IsolationLevel.READ_UNCOMMITTED
        futures = self.admin.list_offsets(request, isolation_level=level, request_timeout=TIMEOUT)
        found = {(each.topic, each.partition): result_of(future).offset for each, future in futures.items()}
        # While a broker restarts, the client can return this in place of an error.
        if OFFSET_INVALID in found.values():
            raise Outage("Kafka cannot tell a partition's offsets now")
        return found

    def _wait_for_connection(self, errors: list[KafkaError]) -> None:
        """A failed request does not say why it failed. Polling makes the admin client add the reasons to `errors`."""
        deadline = time.monotonic() + _CONNECT_SECONDS
        while self.admin.describe_cluster(request_timeout=1).exception():
            self.admin.poll(0)
            causes = [error for error in errors if error.code() != KafkaError._ALL_BROKERS_DOWN]
            if any(error.code() == KafkaError._AUTHENTICATION for error in causes):
                fix = "check KAFKA_SASL_MECHANISM, KAFKA_SASL_USERNAME and KAFKA_SASL_PASSWORD"
                raise GraphfeedError(f"Kafka at {self.address} refused the login; {fix}")
            if any("certificate verify failed" in error.str() for error in causes):
                fix = "name its authority's PEM file in KAFKA_SSL_CA_LOCATION, and use a host name that it lists"
                raise GraphfeedError(f"the certificate of Kafka at {self.address} is not trusted; {fix}")
            if time.monotonic() > deadline:
                cause = causes[-1].str().partition(": ")[2].partition(" (after")[0] if causes else "no answer"
                fix = "check KAFKA_BOOTSTRAP_SERVERS and KAFKA_SECURITY_PROTOCOL"
                raise Outage(f"cannot reach Kafka at {self.address}: {cause}; {fix}")

    def _client[T](
        self, create: Callable[[dict[str, Any]], T], defaults: dict[str, Any], required: dict[str, Any]
    ) -> T:
        """The user's settings override `defaults`, but never `required`."""
        try:
            return create(_COMMON | {"bootstrap.servers": self.address} | defaults | self._settings | required)
        except KafkaException as exception:
            fix = "check the KAFKA_ variables, and `kafka:` in graphfeed.yaml"
            raise ProjectError(f"Kafka's client refused a setting: {exception.args[0].str()}; {fix}") from None
