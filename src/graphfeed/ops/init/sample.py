"""The start of a file or reply, and the records in it as dicts and lists."""

import codecs
import contextlib
import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from pydantic_core import from_json

from graphfeed import limits
from graphfeed.config.producer import Producer
from graphfeed.errors import ProjectError, SourceError
from graphfeed.formats import registry
from graphfeed.formats.objects import Tree
from graphfeed.formats.text import Text, pieces
from graphfeed.formats.xml.extractor import RecordExtractor, paths_of
from graphfeed.formats.xml.parser import Element, Parser
from graphfeed.ops.init.xml import as_dict, find_elements, other_elements

BYTES = 8 * limits.MIB
RECORDS = 5000
_COLUMNS = 500

_WHERE = "the options of `graphfeed init`"
_LISTS = {"items", "results", "data", "records", "rows", "entries", "value", "values", "hits", "docs", "features"}
_NO_RECORDS = {"errors", "warnings", "links", "_links", "facets", "suggested_facets", "included", "columns"}


@dataclass
class Given:
    """What the user said of the sample."""

    records: str | None = None
    dtd: Path | None = None
    encoding: str | None = None


@dataclass
class Sample:
    format: str
    encoding: str | None
    path: str | None = None
    records: list[dict[str, Any]] = field(default_factory=list)
    """In XML, an attribute's name starts with @, and "." is the text."""
    top: Any = None
    """The document: JSON's value, or XML's root."""
    noun: str = ""
    """What the document calls its records."""
    delimiter: str | None = None
    unread: list[str] = field(default_factory=list)
    """What the document holds that is in no record here: other lists, other elements, and further columns."""


def head_of(file: BinaryIO) -> bytes:
    head = bytearray()
    for piece in pieces(file):
        head += piece
        if len(head) >= BYTES:
            break
    return bytes(head)


def step(key: str) -> str:
    """A key as JMESPath."""
    return key if key.isascii() and key.isidentifier() else json.dumps(key, ensure_ascii=False)


def read_sample(head: bytes, name: str, content_type: str, given: Given) -> Sample:
    encoding = given.encoding or _encoding(head)
    try:
        text = head.decode(encoding or "utf-8", "replace").lstrip("\ufeff")
    except LookupError:
        raise ProjectError("--encoding: unknown encoding; use a name such as cp1252 or utf-16") from None
    if not text.strip():
        raise SourceError(f"{name}: it is empty; give a sample that holds records")
    if re.match(r"\s*<(!doctype\s+)?html", text, re.IGNORECASE):
        raise SourceError(f"{name}: this is a web page; give the address of its API or feed, with any token it needs")
    if "\0" in text[:1000]:
        raise SourceError(f"{name}: this is not text; give XML, JSON, JSON Lines, CSV or YAML")
    cut = len(head) >= BYTES
    sample = Sample(_format(text, name, content_type), encoding, given.records)
    found: list[Any]
    if sample.format == "xml":
        found = _xml(sample, head, cut, name, given.dtd)
    elif sample.format == "csv":
        found = _csv(sample, text, name)
    else:
        found = _objects(sample, head, cut, name)
    sample.records = [record for record in found[: -1 if cut else None][:RECORDS] if isinstance(record, dict)]
    if not any(sample.records):
        raise SourceError(f"{name}: found no records with fields; give a fuller sample, or their path with --records")
    return sample


def _encoding(head: bytes) -> str | None:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if re.match(rb"\s*<\?xml[^>]*encoding", head):
        return None
    for encoding in (None, "cp1252"):
        with contextlib.suppress(UnicodeError):
            codecs.getincrementaldecoder(encoding or "utf-8")().decode(head)
            return encoding
    return "latin-1"


def _format(text: str, name: str, content_type: str) -> str:
    named = registry.by_suffix(name)
    if named and named != "json":
        return named
    if re.match(r"\s*\{.*\}[ \t\r]*\n\s*\{", text):
        return "jsonl"
    by_start = {"<": "xml", "{": "json", "[": "json"}.get(text.lstrip()[0])
    return by_start or named or ("yaml" if "yaml" in content_type else "csv")


class _Cut(Exception):
    """The sample ends before the document does."""


def _xml(sample: Sample, head: bytes, cut: bool, name: str, dtd: Path | None) -> list[Any]:
    def source() -> Iterator[bytes]:
        yield head
        if cut:
            raise _Cut

    with contextlib.suppress(_Cut):
        for grown in Parser(sample.encoding, dtd.read_bytes() if dtd else b"", _WHERE).grow(source(), name):
            sample.top = grown[0]
    sample.path = sample.path or find_elements(sample.top)
    paths = paths_of(sample.path)
    steps = paths[0]
    sample.noun = {"*": f"{steps[0]}_record", "row": steps[0]}.get(steps[-1], steps[-1])
    elements: list[Element] = RecordExtractor(paths, frozenset(), name, _WHERE).ripe(sample.top, whole=True)
    sample.unread = other_elements(elements)
    return [as_dict(element) for element in elements[: RECORDS + 1]]


def _csv(sample: Sample, text: str, name: str) -> list[Any]:
    def rows(delimiter: str, most: int) -> list[list[str]]:
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        return [[cell.strip() for cell in row] for row in islice(reader, most) if "".join(row).strip()]

    def fit(delimiter: str) -> tuple[bool, int, int]:
        widths = Counter(map(len, rows(delimiter, limits.CSV_HEADER_ROWS)))
        return max(((width > 1, times, width) for width, times in widths.items()), default=(False, 0, 0))

    csv.field_size_limit(max(csv.field_size_limit(), limits.PARSE_BYTES))
    try:
        sample.delimiter = max(",;\t|", key=fit)
        table = rows(sample.delimiter, RECORDS + limits.CSV_HEADER_ROWS)
    except csv.Error:
        raise SourceError(f"{name}: not valid CSV; check its quotes") from None
    filled = [sum(map(bool, row)) for row in table[: limits.CSV_HEADER_ROWS]]
    above = next((index for index, cells in enumerate(filled) if 2 * cells > max(filled)), 0)
    header = table[above] if table else []
    sample.unread = [column for column in header[_COLUMNS:] if column]
    nameless = [index for index, column in enumerate(header[:_COLUMNS]) if not column]
    for index in nameless:
        if any(row[index] for row in table[above + 1 :] if index < len(row)):
            sample.unread.append(f"column {index + 1}, which has no heading")
    # A short row leaves the last columns out, and they are fields all the same.
    blank = dict.fromkeys(filter(None, header[:_COLUMNS]))
    return [
        blank | {column: cell or None for column, cell in zip(header[:_COLUMNS], row, strict=False) if column}
        for row in table[above + 1 :]
        if row != header
    ]


def _objects(sample: Sample, head: bytes, cut: bool, name: str) -> list[Any]:
    if cut and sample.format == "json":
        try:
            text = next(Text(sample.encoding, _WHERE).chunks(iter([head]), name))
            sample.top = from_json(text, allow_partial=True)
        except ValueError:
            raise SourceError(f"{name}: not valid JSON; mend the document") from None
    else:
        bare: dict[str, Any] = {
            "file": name,
            "format": sample.format,
            "encoding": sample.encoding,
            "key": "id",
            "fields": {"id": {}},
        }
        whole = head.rpartition(b"\n")[0] + b"\n" if cut else head
        tree = registry.build(Producer.model_validate(bare), Path(), _WHERE).parse(whole, name)
        assert isinstance(tree, Tree)
        sample.top = tree.top
        if sample.format == "jsonl":
            return tree.records(sample.path)
    if sample.path is None and isinstance(sample.top, dict):
        keys = max(_lists(sample.top, ()), default=(False, 0, ()))[2]
        sample.path, sample.noun = ".".join(map(step, keys)) or "@", "".join(set(keys[-1:]) - _LISTS)
    if isinstance(sample.top, dict) and sample.path != "@":
        lists = (".".join(map(step, keys)) for _, size, keys in _lists(sample.top, ()) if size)
        sample.unread = [path for path in lists if not (sample.path or "").startswith(path)]
    return Tree(sample.top, name, _WHERE).records(sample.path)


def _lists(value: dict[str, Any], keys: tuple[str, ...]) -> Iterator[tuple[bool, int, tuple[str, ...]]]:
    """Each list that may hold the records: whether its name says so, its size, and its path."""
    for key, item in value.items():
        if key in _NO_RECORDS or not isinstance(key, str):
            continue
        if isinstance(item, list) and (key in _LISTS or (item and isinstance(item[0], dict))):
            yield key in _LISTS, sum(len(each) for each in item if isinstance(each, dict)), (*keys, key)
        elif isinstance(item, dict) and len(keys) < 5:
            yield from _lists(item, (*keys, key))
