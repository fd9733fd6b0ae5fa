"""Cuts the bytes of a large XML document after each record, so that a record known by its bytes need not be parsed.

A cut is only a guess until it is proven. Some records are put between the document's start and its end tags, and
parsed as a document of their own. If no cut lies in a comment or the like, each is a true end tag. If the elements of
that name are then just as many, and all are records of one parent, each cut ends one record and leaves a parser as it
found it. Where that fails, as at any mistake in the document, the rest is left to the parser that reads any XML.
"""

import re
from collections.abc import Callable, Generator, Iterator
from itertools import chain
from typing import NamedTuple

from lxml import etree

from graphfeed import limits
from graphfeed.config.contract import Field
from graphfeed.errors import SourceError
from graphfeed.formats.xml.extractor import RecordExtractor
from graphfeed.formats.xml.parser import PROLOG, Element, Parser
from graphfeed.formats.xml.rows import without_literals
from graphfeed.records.batches import Batch, Recall
from graphfeed.records.sizes import BATCH_ROWS

STRETCH_BYTES = limits.MIB
_HEAD_BYTES = 64 * 1024
_ASIDE = rb"<!--.*?-->|<!\[CDATA\[.*?\]\]>|<\?.*?\?>"
_TAG = re.compile(
    rb"[^<]*+(?:%b|<(?P<end>/)?(?P<name>[\w.:-]++)(?=[\s/>])(?:\"[^\"]*+\"|'[^']*+'|[^>\"'/]++)*+(?P<empty>/)?>)"
    % _ASIDE,
    re.DOTALL,
)
_ASIDE_OR_ITS_START = re.compile(rb"<(?=[!?])(?:!--.*?-->|!\[CDATA\[.*?\]\]>|\?.*?\?>|(.).*)", re.DOTALL)
_LONE_RETURN = re.compile(rb"\r[^\n]")
_RICH_ENTITY = re.compile(rb"""<!ENTITY\s+[^\s%]+\s+(?:"(?:[^"]{64}|[^"]*&[^#"])|'(?:[^']{64}|[^']*&[^#']))""")
"""A long or nested one. Their expansion is limited in proportion to the bytes before, which cuts would take away."""
_KEEPS_ASCII = re.compile(r"utf-?8(-sig)?|(us-)?ascii|iso-?8859-\d+|latin-?1|(windows-|cp)125\d", re.IGNORECASE)
_LEAVES_RECORD = re.compile(
    r"\.\.|::|\b(id|lang)\s*\("
    r"|(?<![\w\])*./])/|(?<![A-Za-z])(and|or|div|mod)/|[^/@\[(:]\*/"  # A slash that may start at the root.
)


def stay_inside(fields: dict[str, Field]) -> bool:
    """Whether it is certain that the paths see nothing but their record."""
    return not any(
        _LEAVES_RECORD.search(without_literals(field.path or name)) or not stay_inside(field.fields or {})
        for name, field in fields.items()
    )


class Rest(NamedTuple):
    """The document without the records that were cut from it."""

    pieces: Iterator[bytes]
    lines: int = 0
    """How many line ends went with them."""
    was_cut: bool = False


class _Frame(NamedTuple):
    """What makes a document of some records."""

    head: bytes
    tail: bytes
    name: bytes
    """Of the records, as their tags spell it."""

    @property
    def tag(self) -> str:
        return "{*}" + self.name.rpartition(b":")[2].decode()


class _Records:
    """The bytes between cuts."""

    def __init__(self, records: list[bytes]) -> None:
        self.all = records
        self._counted = 0, 0

    def spaced(self, indexes: list[int]) -> list[bytes]:
        """Some of the records, each on the line that it has among all."""
        if len(indexes) == len(self.all):
            return self.all
        some, start = [], 0
        for index in indexes:
            some.append(b"\n" * b"".join(self.all[start:index]).count(b"\n") + self.all[index])
            start = index + 1
        self._counted = start, b"".join(some).count(b"\n")
        return some

    def line_ends(self) -> int:
        start, before = self._counted
        return before + b"".join(self.all[start:]).count(b"\n")


def _frame(start: bytes, steps: list[str]) -> _Frame | None:
    """From where the first record seems to begin."""
    prolog = PROLOG.match(start)
    at, above = prolog.end() if prolog else len(start), list[bytes]()
    while tag := _TAG.match(start, at):
        at = tag.end()
        if tag["end"]:
            del above[-1:]
        elif tag["name"]:
            names = [name.rpartition(b":")[2].decode() for name in (*above, tag["name"])]
            if len(names) == len(steps) > 1 and all(
                step in ("*", name) for step, name in zip(steps, names, strict=True)
            ):
                tail = b"".join(b"</%b>" % name for name in reversed(above))
                return _Frame(start[: tag.start("name") - 1], tail, tag["name"])
            above += [] if tag["empty"] else [tag["name"]]
    return None


def _lineage(root: Element, depth: int) -> list[Element]:
    """The elements that the frame's tail closes."""
    line = [root]
    while len(line) < depth and len(line[-1]):
        line.append(line[-1][-1])
    return line


class RecordSplitter:
    """For one document. `rows` makes a batch of records, whose lines lie so many further down than they seem to."""

    def __init__(
        self,
        parser: Parser,
        steps: list[str],
        prefixes: dict[str, str],
        rows: Callable[[list[Element], int], Batch],
        recall: Recall | None,
    ) -> None:
        self._parser, self._steps, self._rows, self._recall = parser, steps, rows, recall
        self._prefixes = prefixes
        self._frame = _Frame(b"", b"", b"")
        self._context = b""
        self._sizes: list[int] = []

    def batches(self, source: Iterator[bytes], origin: str) -> Generator[Batch, None, Rest]:
        held = _stretch(b"", source, STRETCH_BYTES)
        if len(held) < STRETCH_BYTES or not self._begin(held[:_HEAD_BYTES]):
            return Rest(chain([held], source))
        head, cut = self._frame.head, b"</%b>" % self._frame.name
        held, lines, was_cut = held[len(head) :], 0, False
        while len(records := held.split(cut)) > 1:
            held = records.pop()
            for start in range(0, len(records), BATCH_ROWS):
                some = _Records(records[start : start + BATCH_ROWS])
                if (batch := self._batch(some, origin, lines)) is None:
                    return Rest(chain([head + cut.join([*records[start:], held])], source), lines, was_cut)
                # A small tree stays in the processor's cache. Where little is parsed, large batches cost less.
                size = STRETCH_BYTES if batch.fill else STRETCH_BYTES // 4
                lines, was_cut = lines + some.line_ends(), True
                yield batch
            held = _stretch(held, source, size)
        return Rest(chain([head + held], source), lines, was_cut)

    def _begin(self, start: bytes) -> bool:
        frame, prolog = _frame(start, self._steps), PROLOG.match(start)
        if not (frame and prolog) or len(self._parser.dtd) > _HEAD_BYTES:
            return False
        if _LONE_RETURN.search(start) or _RICH_ENTITY.search(self._parser.dtd + (prolog["subset"] or b"")):
            return False
        if (root := self._parse(frame.head + frame.tail)) is None:
            return False
        if list(root.iter(frame.tag)) or RecordExtractor([self._steps], frozenset(), "", "", found=True).ripe(
            root, whole=True
        ):
            return False
        encodings = [self._parser.encoding or "utf-8", root.getroottree().docinfo.encoding or "utf-8"]
        lineage = _lineage(root, len(self._steps) - 1)
        # A date in the root's attributes, or beside the records, is no part of it.
        context = [prolog["declaration"], prolog["subset"], self._parser.dtd, encodings, etree.LIBXML_VERSION]
        context += [self._steps, self._prefixes, frame.name, [(each.tag, each.nsmap) for each in lineage]]
        self._frame, self._context, self._sizes = frame, ascii(context).encode(), list(map(len, lineage[:-1]))
        return all(map(_KEEPS_ASCII.fullmatch, encodings))

    def _batch(self, records: _Records, origin: str, lines: int) -> Batch | None:
        def parse(indexes: list[int]) -> Batch | None:
            found = self._proven(records.spaced(indexes))
            return None if found is None else self._rows(found, lines)

        if self._recall:
            return self._recall(records.all, self._context, origin, parse)
        return parse(list(range(len(records.all))))

    def _proven(self, records: list[bytes]) -> list[Element] | None:
        """The element of each record's bytes, or None unless each is just that."""
        head, tail, name = self._frame
        body = (b"</%b>" % name).join([*records, b""])
        if _has_aside(body) and any(any(_ASIDE_OR_ITS_START.findall(record)) for record in records):
            return None
        if (root := self._parse(b"".join([head, body, tail]))) is None:
            return None
        *above, parent = _lineage(root, len(self._steps) - 1)
        tag = self._frame.tag
        found = list(parent.iterchildren(tag))
        if list(map(len, above)) != self._sizes or (self._steps[-1] == "*" and len(parent) != len(found)):
            return None
        return found if len(found) == len(records) and list(root.iter(tag)) == found else None

    def _parse(self, document: bytes) -> Element | None:
        try:
            return self._parser.whole(document, "")
        except SourceError:
            return None


def _stretch(held: bytes, source: Iterator[bytes], size: int) -> bytes:
    pieces = [held]
    while size > 0 and (piece := next(source, b"")):
        pieces.append(piece)
        size -= len(piece)
    return b"".join(pieces)


def _has_aside(body: bytes) -> bool:
    """One byte is found much faster than two."""
    return any(sign in body and b"<" + sign in body for sign in (b"!", b"?"))
