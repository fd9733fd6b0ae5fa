"""What consumers need from a graph."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

from graphfeed.graph.model.changes import Change, Changes, Outcome
from graphfeed.graph.model.provenance import RecordState
from graphfeed.graph.model.schema import Key, NodeType, RecordType, SchemaElement

if TYPE_CHECKING:
    from graphfeed.graph.model.consumer_state import ConsumerState

Stream = tuple[str, int]
"""One ordered run of messages: a topic and a partition."""


class Extent(NamedTuple):
    """A stream as it stands outside the graph."""

    identity: str
    end: int
    committed: int
    shrunk: bool = False
    """It ends before what the graph had loaded, so the broker has lost messages."""


class Progress(NamedTuple):
    """How far the graph has loaded a stream."""

    offset: int
    until: int
    """Below this offset the graph is being rebuilt, and shows history."""
    sequence: int
    """The highest stamp loaded."""


class Span(NamedTuple):
    start: int
    end: int
    sequence: int


@dataclass
class Layout:
    """What one consumer writes, as far as it is known before any record is seen."""

    group: str
    project: str
    fingerprint: str
    elements: list[SchemaElement] = field(default_factory=list)
    restricted: set[str] = field(default_factory=set)
    """The labels under `access`."""
    text: dict[str, list[str]] = field(default_factory=dict)
    """The properties to index as text, by label."""
    vectors: dict[tuple[str, str], int] = field(default_factory=dict)
    """Dimensions by label and property."""
    timestamps: dict[str, str] = field(default_factory=dict)
    """The property that drives time filters, by label."""
    teams: str = ""
    """Whose teams it reads and writes: the project's `teams`, or else its name."""
    keys: dict[str, dict[str, str]] = field(default_factory=dict)
    """The type of each key property, by label."""
    protected: set[str] = field(default_factory=set)
    """Those of `restricted` whose readers this consumer writes."""
    access: dict[str, str] = field(default_factory=dict)
    """By label: a fingerprint of the `access` that this consumer maps."""
    groups: set[str] = field(default_factory=set)
    """The consumer groups of the whole project."""
    record_types: set[str] = field(default_factory=set)
    """The ids of the owners in the whole project."""


class Graph(Protocol):
    """One consumer's view of a graph. Every method may raise Outage, and can then be called again."""

    writers: int
    """How many threads may call `apply` at once."""

    def open(self, streams: Mapping[Stream, Extent], revert: bool = False) -> bool:
        """Get ready to write, and fence older mappings. Returns whether a replay is due.

        Raises Fenced if this mapping has been replaced, unless `revert` asks to go back to it.
        """

    def progress(self) -> dict[Stream, Progress]: ...

    def replay_due(self) -> bool:
        """Whether the graph was loaded under another mapping. Like `progress`, it only reads, and needs no `open`."""

    def apply(self, changes: Changes, spans: Mapping[Stream, Span]) -> Outcome:
        """Write the changes and the progress, all or nothing.

        Raises BadRecord if the batch holds a record that can never be written, or must be split; Behind if
        the graph has not reached the start of a span; and Fenced if a newer mapping has taken over.
        """

    def holds(self, changes: list[Change], mapping: str) -> set[int]:
        """The indexes of those of one owner's changes that the graph is known to hold whole, as `mapping` maps them.

        It only saves reading their contents, so an answer may leave any out.
        """

    def outdated(self) -> list[SchemaElement]:
        """The shapes that earlier mappings of this consumer used, and that today's has not."""

    def records(self, record_type: RecordType) -> Iterator[dict[Key, RecordState]]:
        """The entries that the graph holds for `record_type`, by key, a page at a time."""

    def consumers(self) -> "dict[str, ConsumerState]":
        """What the graph remembers of each consumer of any project, by group. It only reads, and needs no `open`."""

    def problems(self) -> list[str]:
        """Sentences that say why the graph differs from the project or its sources. It only reads."""

    def edit(self, change: "Callable[[ConsumerState], object]") -> None:
        """Change what the graph remembers of this consumer, if it knows the consumer at all. It needs no `open`."""

    def resolve_shared(self, node_type: NodeType) -> None:
        """Give each shared property on the nodes of `node_type` the value of a record that sets it, or remove it."""

    def drop(self) -> None:
        """Forget this consumer and its progress."""

    def replayed(self) -> None:
        """Note that the graph is as today's mapping would have made it."""

    def close(self) -> None: ...
