"""The bookkeeping on a node: which records hold it, at which version, and what each has written."""

from collections.abc import Sequence
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from graphfeed.graph.shapes import Key, Kind

ERASE = "!"
BLANK = "{}"
"""The book of a node that only edges have asked for."""

Version = int | float | None
Withheld = dict[str, tuple[int, Version]]


class Entry(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """One record as the graph holds it."""

    stamp: int = 0
    version: Version = None
    digest: int = 0
    """The hash of the content, or 0 if the graph holds only some of it."""
    shape: str | None = None
    parts: dict[str, list[Any]] = {}
    """The keys of its edges and children, by shape id."""
    withheld: Withheld = {}
    """By owner: the stamp and version of a newer version that was rejected. While there is one, it has no grants."""
    mapping: str = ""
    """Stands for the mapping that made the content, if nothing else decides it and the graph holds all of it."""


class Book(msgspec.Struct, omit_defaults=True, gc=False):
    records: dict[str, Entry] = msgspec.field(default={}, name="r")
    """By owner."""
    parents: dict[str, str] = msgspec.field(default={}, name="p")
    """For an owned child: the shape that each of its records has written, by the record's signature and that shape."""
    public: list[str] = msgspec.field(default=[], name="o")
    """For an owned child: the signatures of its records that are open to all."""
    gifts: dict[str, tuple[str, int]] = msgspec.field(default={}, name="g")
    """By property: the signature of the record that gave it, and a hash of its value."""
    foreign: bool = msgspec.field(default=False, name="f")
    """The node was there before graphfeed wrote to it."""

    def shapes(self) -> list[str]:
        """The shapes that records hold on this node."""
        return [entry.shape for entry in self.records.values() if entry.shape] + list(self.parents.values())


read_book = msgspec.json.Decoder(Book).decode
to_json = msgspec.json.Encoder().encode
pack = msgspec.msgpack.Encoder().encode


def sole_book(owner: str, entry: Entry) -> str:
    """The text of a book that lists one record and nothing else."""
    return f'{{"r":{{"{owner}":{to_json(entry).decode()}}}}}'


def digest(value: Any, seed: int = 0) -> int:
    return xxh3_64_intdigest(pack(value), seed) >> 1 or 1


def frozen(key: Any) -> Key:
    """A key back from JSON, where its tuples became lists."""
    return tuple(map(frozen, key)) if type(key) is list else key


class Node(msgspec.Struct, eq=False, gc=False):
    """A node while one batch is worked out: what the graph holds, and what is to be written."""

    kind: Kind
    key: Key
    id: Any = None
    """The graph's own id, or None while the node does not exist."""
    stored: str = ""
    """Its book as the graph holds it."""
    book: Book | None = None
    dirty: bool = False
    writes: tuple[str, ...] = ()
    """The ids of shapes to write, in order. An id after ERASE is a shape to erase."""
    values: Sequence[Any] = ()
    """The values for all of `writes`."""
    released: tuple[str, ...] = ()
    """Shapes that a record held here, and no longer does."""
    filed: str = ""
    """Its new book, if that lists a record and no gift. As text, it costs far less to keep than `book`."""

    def is_held(self) -> bool:
        return bool(self.filed or (book := self.open()).records or book.parents)

    def open(self) -> Book:
        if self.book is None:
            text, self.filed = self.filed or self.stored, ""
            self.book = read_book(text) if text else Book(foreign=self.id is not None)
        return self.book

    def close(self) -> None:
        """Put the book back into text, if it can be `filed`."""
        if (book := self.book) is not None and book.records and not book.gifts:
            self.filed, self.book = to_json(book).decode() if self.dirty else self.stored, None

    def write(self, shape: str, values: Sequence[Any]) -> None:
        self.dirty = True
        self.values = [*self.values, *values] if self.writes else values
        self.writes += (shape,)

    def text(self) -> str:
        """The book to store. A node that is not ours carries none once we hold nothing on it."""
        if self.book is None and (self.filed or self.id is None):
            return self.filed or BLANK
        text = to_json(self.book or self.open()).decode()
        return "" if text == '{"f":true}' else text

    def reset(self, id: Any, stored: str) -> None:
        self.id, self.stored, self.book, self.dirty = id, stored, None, False
        self.writes, self.values, self.released, self.filed = (), (), (), ""
