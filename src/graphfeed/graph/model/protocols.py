"""What a consumer needs from a back end. inspection.py has what the commands that read a graph need."""

from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

from graphfeed.graph.model.changes import Change, Changes, Outcome
from graphfeed.graph.model.consumer_state import ConsumerState
from graphfeed.graph.model.progress import Partition, PartitionInfo, Progress, Span
from graphfeed.graph.model.provenance import RecordState
from graphfeed.graph.model.schema import Key, NodeType, RecordType


class Conflict(Exception):
    """Another writer has changed what this transaction had read. The batch must be planned again."""


class Graph(Protocol):
    """One consumer's view of a graph. Every method may raise Outage, and can then be called again."""

    writers: int
    """How many threads may call `apply` at once."""

    def open(self, partitions: Mapping[Partition, PartitionInfo], revert: bool = False) -> bool:
        """Get ready to write, and fence older mappings. Returns whether a replay is due.

        Raises Fenced if this mapping has been replaced, unless `revert` asks to go back to it.
        """

    def apply(self, changes: Changes, spans: Mapping[Partition, Span]) -> Outcome:
        """Write the changes and the progress, all or nothing.

        Raises BadRecord if the batch holds a record that can never be written, or must be split. Raises Behind if
        the graph has not reached the start of a span, and Fenced if a newer mapping has taken over.
        """

    def progress(self) -> dict[Partition, Progress]:
        """It only reads, and needs no `open`."""

    def consumer_states(self) -> dict[str, ConsumerState]:
        """What the graph stores of each consumer of any project, by group. It only reads, and needs no `open`."""

    def edit_state(self, change: Callable[[ConsumerState], object]) -> None:
        """Change what the graph stores of this consumer, if it knows the consumer at all. It needs no `open`."""

    def already_loaded(self, changes: list[Change], mapping: str) -> set[int]:
        """The indexes of those changes of one record type that the graph holds in full, as `mapping` maps them.

        This only saves decoding their messages in a replay, so the answer may leave any of them out.
        """

    def records(self, record_type: RecordType) -> Iterator[dict[Key, RecordState]]:
        """The states of all records of one type, by key, a page at a time."""

    def resolve_shared(self, node_type: NodeType) -> None:
        """Give each shared property on the nodes of a type the value of a record that sets it, or remove it."""

    def mark_replayed(self) -> None:
        """Store that the whole graph now follows the current mapping."""

    def drop(self) -> None:
        """Remove this consumer's state and progress from the graph."""

    def close(self) -> None: ...
