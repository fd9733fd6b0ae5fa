"""Splits a large XML file at each record's end tag, so that the parse cache can skip unchanged records.

Splitting bytes is only a guess, because the end tag may also appear in a comment or a nested element. To check it, the
pieces are wrapped in the document's opening and closing tags and parsed. They count only if each gives exactly one
record under the same parent. Otherwise, and at any syntax error, the rest of the file goes to the general parser.
"""

import re
from collections.abc import Callable, Generator, Iterator
from itertools import chain
from typing import NamedTuple

from lxml import etree

from graphfeed import limits
from graphfeed.config.contract import Field
from graphfeed.errors import SourceError
from graphfeed.formats.text import read_at_least
from graphfeed.formats.xml.extractor import RecordExtractor
from graphfeed.formats.xml.parser import PROLOG, Element, Parser
from graphfeed.formats.xml.rows import without_literals
from graphfeed.records.batches import Batch, Recall
from graphfeed.records.sizes import BATCH_ROWS

SPLIT_BYTES = limits.MIB
"""How much is split at a time. A smaller file is not split at all."""
_HEAD_BYTES = 64 * 1024
_TAG = re.compile(
    rb"[^<]*+(?:<!--.*?-->|<!\[CDATA\[.*?\]\]>|<\?.*?\?>"
    rb"|<(?P<end>/)?(?P<name>[\w.:-]++)(?=[\s/>])(?:\"[^\"]*+\"|'[^']*+'|[^>\"'/]++)*+(?P<empty>/)?>)",
    re.DOTALL,
)
_UNCLOSED_SECTION = re.compile(rb"<(?=[!?])(?:!--.*?-->|!\[CDATA\[.*?\]\]>|\?.*?\?>|(.).*)", re.DOTALL)
"""Matches a comment, CDATA section or processing instruction. The group is set only if it is never closed."""
_LONE_RETURN = re.compile(rb"\r[^\n]")
_COMPLEX_ENTITY = re.compile(rb"""<!ENTITY\s+[^\s%]+\s+(?:"(?:[^"]{64}|[^"]*&[^#"])|'(?:[^']{64}|[^']*&[^#']))""")
"""A long or nested entity. libxml2 limits its expansion in proportion to the bytes read, which splitting changes."""
_ASCII_COMPATIBLE = re.compile(r"utf-?8(-sig)?|(us-)?ascii|iso-?8859-\d+|latin-?1|(windows-|cp)125\d", re.IGNORECASE)
_LEAVES_RECORD = re.compile(
    r"\.\.|::|\b(id|lang)\s*\("
    r"|(?<![\w\])*./])/|(?<![A-Za-z])(and|or|div|mod)/|[^/@\[(:]\*/"  # A slash that may start at the root.
)


def paths_stay_inside(fields: dict[str, Field]) -> bool:
    """Whether it is certain that no field's path reads anything outside its record."""
    return not any(
        _LEAVES_RECORD.search(without_literals(field.path or name)) or not paths_stay_inside(field.fields or {})
        for name, field in fields.items()
    )


class Remainder(NamedTuple):
    """The document without the records that the splitter has read, for the general parser."""

    chunks: Iterator[bytes]
    skipped_lines: int = 0
    had_records: bool = False


class _Frame(NamedTuple):
    """The bytes before and after some records that make them a document, and the name in the records' tags."""

    head: bytes
    tail: bytes
    name: bytes

    @property
    def tag(self) -> str:
        return "{*}" + self.name.rpartition(b":")[2].decode()


def _find_frame(start: bytes, offset: int, steps: list[str]) -> _Frame | None:
    """Scan the tags from `offset` up to the first one that matches the records path."""
    open_tags: list[bytes] = []
    while tag := _TAG.match(start, offset):
        offset = tag.end()
        if tag["end"]:
            del open_tags[-1:]
        elif tag["name"]:
            names = [name.rpartition(b":")[2].decode() for name in (*open_tags, tag["name"])]
            pairs = zip(steps, names, strict=True)
            if len(names) == len(steps) > 1 and all(step in ("*", name) for step, name in pairs):
                tail = b"".join(b"</%b>" % name for name in reversed(open_tags))
                return _Frame(start[: tag.start("name") - 1], tail, tag["name"])
            if not tag["empty"]:
                open_tags.append(tag["name"])
    return None


def _pick_keeping_lines(records: list[bytes], indexes: list[int]) -> list[bytes]:
    """Pick some records, and put line breaks in place of the others so that line numbers stay right."""
    if len(indexes) == len(records):
        return records
    picked, start = [], 0
    for index in indexes:
        picked.append(b"\n" * b"".join(records[start:index]).count(b"\n") + records[index])
        start = index + 1
    return picked


class RecordSplitter:
    """Reads one document. `to_batch` takes record elements, and the number to add to their line numbers."""

    def __init__(
        self,
        parser: Parser,
        steps: list[str],
        namespaces: dict[str, str],
        to_batch: Callable[[list[Element], int], Batch],
        recall: Recall | None,
    ) -> None:
        self._parser, self._steps, self._namespaces = parser, steps, namespaces
        self._to_batch, self._recall = to_batch, recall
        self._frame = _Frame(b"", b"", b"")
        self._context = b""
        """Everything besides a record's own bytes that its row depends on. It is part of the cache key."""
        self._child_counts: list[int] = []

    def batches(self, source: Iterator[bytes], origin: str) -> Generator[Batch, None, Remainder]:
        buffer = read_at_least(source, SPLIT_BYTES)
        if len(buffer) < SPLIT_BYTES or not self._prepare(buffer[:_HEAD_BYTES]):
            return Remainder(chain([buffer], source))
        head, end_tag = self._frame.head, b"</%b>" % self._frame.name
        buffer, lines, had_records = buffer[len(head) :], 0, False
        while len(records := buffer.split(end_tag)) > 1:
            buffer = records.pop()
            for start in range(0, len(records), BATCH_ROWS):
                some = records[start : start + BATCH_ROWS]
                batch = self._batch(some, origin, lines)
                if batch is None:
                    unread = end_tag.join([*records[start:], buffer])
                    return Remainder(chain([head + unread], source), lines, had_records)
                lines, had_records = lines + b"".join(some).count(b"\n"), True
                yield batch
            # Less input parses faster, as its tree fits the CPU cache. If the parse cache hits, more at once is faster.
            buffer += read_at_least(source, SPLIT_BYTES if batch and batch.fill else SPLIT_BYTES // 4)
        return Remainder(chain([head + buffer], source), lines, had_records)

    def _prepare(self, start: bytes) -> bool:
        """Find the frame in the start of the document. Return False if splitting could change what is read."""
        prolog, dtd = PROLOG.match(start), self._parser.dtd
        frame = _find_frame(start, prolog.end(), self._steps) if prolog else None
        if not (prolog and frame) or len(dtd) > _HEAD_BYTES:
            return False
        if _LONE_RETURN.search(start) or _COMPLEX_ENTITY.search(dtd + (prolog["subset"] or b"")):
            return False
        root = self._parse(frame.head + frame.tail)
        if root is None or list(root.iter(frame.tag)):
            return False
        extractor = RecordExtractor([self._steps], "", "")
        extractor.has_records = True
        if extractor.finished_records(root, complete=True):  # An entity in the head has expanded to a record.
            return False
        encodings = [self._parser.encoding or "utf-8", root.getroottree().docinfo.encoding or "utf-8"]
        ancestors = self._ancestors(root)
        # The ancestors' attributes and other children are left out, since a dump often has its date there.
        context = [prolog["declaration"], prolog["subset"], dtd, encodings, etree.LIBXML_VERSION]
        context += [self._steps, self._namespaces, frame.name, [(each.tag, each.nsmap) for each in ancestors]]
        self._frame, self._context, self._child_counts = frame, ascii(context).encode(), list(map(len, ancestors[:-1]))
        return all(map(_ASCII_COMPATIBLE.fullmatch, encodings))

    def _ancestors(self, root: Element) -> list[Element]:
        """Return the elements that the frame's tail closes, from the root down to the records' parent."""
        ancestors = [root]
        while len(ancestors) < len(self._steps) - 1 and len(ancestors[-1]):
            ancestors.append(ancestors[-1][-1])
        return ancestors

    def _batch(self, records: list[bytes], origin: str, lines: int) -> Batch | None:
        def parse(indexes: list[int]) -> Batch | None:
            elements = self._parse_records(_pick_keeping_lines(records, indexes))
            return None if elements is None else self._to_batch(elements, lines)

        if self._recall:
            return self._recall(records, self._context, origin, parse)
        return parse(list(range(len(records))))

    def _parse_records(self, records: list[bytes]) -> list[Element] | None:
        """Return one element for each piece, or None unless every piece is exactly one record."""
        head, tail, name = self._frame
        body = (b"</%b>" % name).join([*records, tail])
        may_have_sections = b"!" in body or b"?" in body
        if may_have_sections and any(any(_UNCLOSED_SECTION.findall(record)) for record in records):
            return None
        root = self._parse(head + body)
        if root is None:
            return None
        *above, parent = self._ancestors(root)
        found = list(parent.iterchildren(self._frame.tag))
        if list(map(len, above)) != self._child_counts or (self._steps[-1] == "*" and len(parent) != len(found)):
            return None
        return found if len(found) == len(records) and list(root.iter(self._frame.tag)) == found else None

    def _parse(self, document: bytes) -> Element | None:
        try:
            return self._parser.parse(document, "")
        except SourceError:
            return None
