"""The seam between a source and the producer loop."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

Row = Sequence[Any]
"""One record's untyped values, in the order of the producer's `fields`.

A `many` field holds a list, and a nested object a row of its own. Every value can be written as JSON.
"""

Position = dict[str, Any]
"""How far a source has been read, as JSON. Only the source looks inside, but `status` shows its "cursor"."""


class Identity(NamedTuple):
    """Each row's key and content hash; why some keys, by index, cannot be read; why others cannot be used."""

    keys: list[str]
    contents: list[int]
    unreadable: dict[int, str]
    unusable: dict[int, str]


@dataclass(slots=True)
class Batch:
    """Some records, in the source's order. A batch stays under a few thousand rows and a few megabytes."""

    rows: list[Row] = field(default_factory=list)
    origin: str = ""
    """With a mark appended, a row's place: "dumps/a.xml:" and a line, or "https://host/items page 2 #" and a number."""
    marks: Sequence[int | str] = ()
    broken: dict[int, str] = field(default_factory=dict)
    """Why some rows, by index, could not be read whole. Such a row holds what could be read, and is rejected."""
    position: Position | None = None
    """Where a later read may start, once these rows and all before them are stored. None: no further than before."""
    deleted: frozenset[int] = frozenset()
    """Rows, by index, that the source says are deleted. Only their key counts."""
    texts: Sequence[bytes] = ()
    """Each row as JSON, if the source has written that anyway."""
    identity: Identity | None = None
    fill: Callable[[list[int]], None] | None = None
    """Only in a read with `recall`: rows known by their bytes are None, until this is called with their indexes."""
    parent: str = ""
    """Under `each`: a short, stable name for the values that these rows were listed under. It holds no secret."""
    unterminated: bool = False
    """The last row comes from a line with no line break at the end of its file, so the row may be cut short."""
    columns: dict[str, bool] = field(default_factory=dict)
    """For CSV: each column that the fields read, and whether the file has it."""


Parse = Callable[[list[int]], Batch | None]
"""Parses some records, by rising index, and can be called from any thread. None: they are not what they seemed."""

Recall = Callable[[list[bytes], bytes, str, Parse], Batch | None]
"""Makes a batch of records' bytes, their context and their origin, and parses only those that it does not know."""


@dataclass(slots=True)
class Read:
    """One pass over a source. `batches` raises SourceError if the pass breaks, and Stopped if asked to stop."""

    batches: Iterator[Batch]
    complete: bool = False
    """The pass lists every record. A source may set this until `batches` ends."""
    slippery: bool = False
    """A record can slide between pages and go unseen, so an absence must be confirmed by a second read."""
    final: set[str] = field(default_factory=set)
    """Once a pass over files has raised SourceError: the files that it read after the last broken one."""
    finished: set[str] = field(default_factory=set)
    """In a pass over files: those that it has read to their end."""
    every_file: bool = False
    """In a pass over files: it skips none as unchanged."""
    recall: Recall | None = None
    """The reader may set this before the first batch, and the source may use it."""
    failed: dict[str, str] = field(default_factory=dict)
    """By parent: why its list was not read to the end. The pass can still be `complete` for all other parents."""
    ignored: dict[str, str] = field(default_factory=dict)
    """By parent, or "" without `each`: the request that answered with a status in `ignore`, and that status."""


class Source(Protocol):
    def read(self, position: Position | None) -> Read:
        """Start a pass after `position`. None asks for everything, whatever was read before."""

    def close(self) -> None: ...
