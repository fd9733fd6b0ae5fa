"""The state topic: each producer's cursor, and the schemas that messages name."""

from typing import Any, NamedTuple

import msgspec

from graphfeed.errors import GraphfeedError
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.scan import latest_values
from graphfeed.kafka.topics import state_topic

FORMAT = 2


class ProducerState(msgspec.Struct):
    format: int = FORMAT
    instance: str = msgspec.field(default="", name="copy")
    """Identifies the running instance of the producer."""
    topic_id: str = ""
    definition: str = ""
    """The fingerprint of the definition under which `position` was reached."""
    position: dict[str, Any] | None = None
    """It can be large, so it is stored under a key of its own, and only when it changes."""
    sequence: int = msgspec.field(default=0, name="stamp")
    """The highest sequence number sent."""
    live_before_refusal: int = msgspec.field(default=0, name="refused_among")
    """While the delete guard refuses reads: how many records were live before the first refused read."""
    polled_at: float | None = None
    error: str | None = None
    has_full_read: bool = msgspec.field(default=False, name="whole")
    """A complete read has finished since the topic `topic_id` was created, so it has every record of the source.

    That proves a missing record to be deleted only under `delete_missing`. A feed, or a folder whose old files are
    moved away, stops listing records that still exist.
    """
    has_gaps: bool = False
    """The read that set `has_full_read` met an ignored status, or a row whose key could not be read."""
    internal_topic_ids: list[str] = msgspec.field(default_factory=list, name="own_topic_ids")
    """The ids of the state topic and the dead-letter topic, to notice that one of them was re-created."""
    dead_letters_lost: bool = msgspec.field(default=False, name="letters_lost")
    """The dead-letter topic was re-created, and no full read has reopened the producer's dead letters yet."""
    deletes_blocked_by: str | None = msgspec.field(default=None, name="deletes_wait")
    """Why the last complete read deleted nothing, if a key was unreadable. It is shown as `error` until fixed."""
    keyless_rows: int = 0
    """How many rows had no readable key in the last complete read that was trusted."""
    unknown_parents: list[str] = msgspec.field(default_factory=list, name="closed_parents")
    """The parents whose records are of unknown state. A full read follows when one of them answers again."""
    failing_since: dict[str, float] = {}
    """For each parent whose list is failing: the time of the first failure."""


class State(NamedTuple):
    producers: dict[str, ProducerState]
    schemas: dict[tuple[str, bytes], dict[str, Any]]
    """By topic and message prefix."""


def entries(name: str, state: ProducerState) -> dict[str, bytes]:
    """Encode a producer's state as the keys and values of its messages in the state topic."""
    rest = msgspec.structs.replace(state, format=FORMAT, position=None)
    return {f"position/{name}": msgspec.json.encode(state.position), f"producer/{name}": msgspec.json.encode(rest)}


def schema_key(topic: str, prefix: bytes) -> str:
    return f"schema/{topic}/{prefix.hex()}"


def read_state(cluster: Cluster, stable: bool = False) -> State:
    """Blocks until open transactions end. With `stable` it does not, and may miss commits made after they began."""
    values = latest_values(cluster, cluster.ends([(state_topic(cluster.project.name), 0)], stable))
    state = State({}, {})
    for key, value in values.items():
        match key.split("/"):
            case ["producer", name]:
                state.producers[name] = stored = msgspec.json.decode(value, type=ProducerState)
                if stored.format > FORMAT:
                    raise GraphfeedError(f"the cursor of {name} was written by a newer graphfeed; upgrade graphfeed")
                # A producer that was running while this topic was re-created has not stored its position in it.
                stored.position = msgspec.json.decode(values.get(f"position/{name}", b"null"))
            case ["schema", topic, prefix]:
                state.schemas[topic, bytes.fromhex(prefix)] = msgspec.json.decode(value)
    return state
