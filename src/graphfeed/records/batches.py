"""The interface between a source and the producer: a `Source` starts a `Read`, which yields `Batch`es of rows."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

Row = Sequence[Any]
"""One record's untyped values, in the order of the producer's `fields`.

A `many` field holds a list, and a nested object a row of its own. Every value can be written as JSON.
"""

Position = dict[str, Any]
"""How far a source has been read, as JSON. The source chooses the keys, and `status` shows the one named "cursor"."""


class Identity(NamedTuple):
    """Each row's key and content hash, and by row index, why a key cannot be read or is not allowed."""

    keys: list[str]
    contents: list[int]
    unreadable: dict[int, str]
    unusable: dict[int, str]


@dataclass(slots=True)
class Batch:
    """Some records, in the source's order. A batch stays under a few thousand rows and a few megabytes."""

    rows: list[Row] = field(default_factory=list)
    origin: str = ""
    """A row's place is `origin` followed by its mark, such as "dumps/a.xml:" and a line number."""
    marks: Sequence[int | str] = ()
    broken: dict[int, str] = field(default_factory=dict)
    """By row index: why the row could only be read in part. Such a row is rejected."""
    position: Position | None = None
    """Where a later read may start, once these rows and all earlier ones are stored. None keeps the last position."""
    deleted: frozenset[int] = frozenset()
    """The indexes of the rows that the source reports as deleted. Such a row needs only its key."""
    texts: Sequence[bytes] = ()
    """Each row as JSON, if the source already has that. It saves encoding the rows again to hash them."""
    identity: Identity | None = None
    fill: Callable[[list[int]], None] | None = None
    """The parse cache sets `identity`, and leaves the rows it knows as None. Call this to parse some of those."""
    parent: str = ""
    """With `each`: a short, stable name for the values that these rows were listed under. It holds no secret."""
    unterminated: bool = False
    """The file ends without a line break in this batch's last row, so that row may be truncated."""
    columns: dict[str, bool] = field(default_factory=dict)
    """For CSV: each column that the fields read, and whether the file has it."""

    @property
    def file(self) -> str:
        return file_of(f"{self.origin}0")


def part(batch: Batch, indexes: list[int]) -> Batch:
    """A new batch of the rows at `indexes`, without a position."""
    if batch.fill:
        batch.fill(indexes)
    return Batch(
        [batch.rows[index] for index in indexes],
        batch.origin,
        [batch.marks[index] for index in indexes],
        {new: batch.broken[old] for new, old in enumerate(indexes) if old in batch.broken},
        deleted=frozenset(new for new, old in enumerate(indexes) if old in batch.deleted),
        parent=batch.parent,
        columns=batch.columns,
    )


def insert_columns(batch: Batch, columns: dict[int, list[Any]]) -> None:
    """Add columns to a batch's rows. They are given by the index that each is to have."""
    rows = [list(row) for row in batch.rows]
    for index in sorted(columns):
        for row, value in zip(rows, columns[index], strict=True):
            row.insert(index, value)
    batch.rows, batch.texts = list(map(tuple, rows)), ()


def file_of(place: str) -> str:
    """The file in a place such as "a.csv:12" or "a.json #3", or "". Messages and dead letters store only the place."""
    match = None if "://" in place else re.fullmatch(r"(.*)(?::| #)\d+", place, re.DOTALL)
    return match[1] if match else ""


Parse = Callable[[list[int]], Batch | None]
"""Parses the records at some ascending indexes, in any thread. Returns None if the bytes are not whole records."""

Recall = Callable[[list[bytes], bytes, str, Parse], Batch | None]
"""`ParseCache.batch`: makes a batch from the bytes of records, and parses only those that it has not seen."""


@dataclass(slots=True)
class Read:
    """One pass over a source, which may update these fields until `batches` ends.

    `batches` raises SourceError if the read fails, and Stopped if the producer was asked to stop.
    """

    batches: Iterator[Batch]
    complete: bool = False
    """The read lists every record of the source, so a record that it lacks may be deleted."""
    is_unstable: bool = False
    """The pagination is unstable: a record can move between pages unseen, so a second read must confirm an absence."""
    continues_log: bool = False
    """The read continues a log, which still has every version that earlier reads listed."""
    skips_unchanged: bool = False
    """The read leaves out files that have not changed. A read from the start would list their records."""
    finished_files: set[str] = field(default_factory=set)
    files_after_failure: set[str] = field(default_factory=set)
    """The finished files that come after the last broken one, which therefore cannot override their rows."""
    recall: Recall | None = None
    """The producer sets this before it takes the first batch. Using it is optional."""
    failed: dict[str, str] = field(default_factory=dict)
    """By parent: why its list was not read to the end. The read can still be `complete` for all other parents."""
    ignored: dict[str, str] = field(default_factory=dict)
    """By parent, or "" without `each`: the request that answered with a status in `ignore`, and that status."""


class Source(Protocol):
    def read(self, position: Position | None) -> Read:
        """Start a read after `position`. None asks for everything, whatever was read before."""

    def close(self) -> None: ...


class SourceTraits(NamedTuple):
    """What holds for every read of a source. It is separate from `Source` because a redrive opens no source."""

    address: object = None
    """What is read, with variables filled in. When it changes, the producer reads from the start."""
    may_be_truncated: bool = False
    """Input that is cut off in the middle of a line still parses, so the producer has to check for that."""
    may_skip_history: bool = False
    """Even the first read may leave out old records. Only a `complete` read shows that the topic has them all."""
    position_is_checksum: bool = False
    """A position without a "cursor", such as an ETag, stands for the source's whole content."""
    has_independent_parts: bool = False
    """The source has parts, such as files, that fail separately and may list the same key."""
    is_stream: bool = False
    """A read may never end. One from the start that does end has listed all records, even if not `complete`."""
    has_child_requests: bool = False
    """A broken row means that a further request for it failed, and not that the record is bad."""
