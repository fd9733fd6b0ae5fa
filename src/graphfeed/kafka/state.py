"""The state topic: each producer's cursor, and the schemas that messages name."""

from typing import Any, NamedTuple

import msgspec

from graphfeed.errors import GraphfeedError
from graphfeed.kafka.cluster import Cluster, Offsets
from graphfeed.kafka.scan import table
from graphfeed.kafka.topics import state_topic

FORMAT = 2


class ProducerState(msgspec.Struct):
    format: int = FORMAT
    copy: str = ""
    """Names the running copy of the producer."""
    topic_id: str = ""
    definition: str = ""
    """The fingerprint of the definition under which `position` was reached."""
    position: dict[str, Any] | None = None
    """It can be large, so it is stored under a key of its own, and only when it changes."""
    sequence: int = msgspec.field(default=0, name="stamp")
    """The highest stamp sent."""
    refused_among: int = 0
    """While reads are refused for deleting too much: how many records were live before the first of them."""
    polled_at: float | None = None
    error: str | None = None
    whole: bool = False
    """A complete read has ended since the topic `topic_id` was made, so the topic has every record of the source.

    Only under `delete_missing` does that prove that a record which the topic lacks was deleted: a feed, or a folder
    whose old files are moved away, no longer lists records that still exist.
    """
    has_gaps: bool = False
    """The read that made the topic whole met an ignored status, or a row whose key could not be read."""
    own_topic_ids: list[str] = []
    """The ids of the state topic and the dead-letter topic, to notice that one of them was made again."""
    letters_lost: bool = False
    """The dead-letter topic was made again, and no full read has opened the producer's letters again yet."""
    deletes_wait: str | None = None
    """Why the last complete read deleted nothing, if a key could not be read. It stays `error` until that is fixed."""
    keyless_rows: int = 0
    """How many rows had no readable key in the last complete read that was trusted."""
    closed_parents: list[str] = []
    """The parents whose records are of unknown state. A full read follows when one of them answers again."""
    failing_since: dict[str, float] = {}
    """By parent: since when its list has failed."""


class State(NamedTuple):
    producers: dict[str, ProducerState]
    schemas: dict[tuple[str, bytes], dict[str, Any]]
    """By topic and message prefix."""
    end: Offsets
    """How far the topic was read."""


def entries(name: str, state: ProducerState) -> dict[str, bytes]:
    """A producer's state as values by key."""
    rest = msgspec.structs.replace(state, format=FORMAT, position=None)
    return {f"position/{name}": msgspec.json.encode(state.position), f"producer/{name}": msgspec.json.encode(rest)}


def schema_key(topic: str, prefix: bytes) -> str:
    return f"schema/{topic}/{prefix.hex()}"


def read_state(cluster: Cluster, stable: bool = False, earlier: State | None = None) -> State:
    """Waits for open transactions. With `stable` it does not, and may miss what was committed since they began.

    Gives `earlier` back if nothing has been written since.
    """
    state = State({}, {}, cluster.ends([(state_topic(cluster.project.name), 0)], stable))
    if earlier and earlier.end == state.end:
        return earlier
    values = table(cluster, state.end)
    for key, value in values.items():
        match key.split("/"):
            case ["producer", name]:
                state.producers[name] = stored = msgspec.json.decode(value, type=ProducerState)
                if stored.format > FORMAT:
                    raise GraphfeedError(f"the cursor of {name} was written by a newer graphfeed; upgrade graphfeed")
                # A producer that was running while this topic was made again has not stored its position in it.
                stored.position = msgspec.json.decode(values.get(f"position/{name}", b"null"))
            case ["schema", topic, prefix]:
                state.schemas[topic, bytes.fromhex(prefix)] = msgspec.json.decode(value)
    return state
