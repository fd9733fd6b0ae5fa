"""Reads the start of a file or response, guesses its format, and finds its records as dicts and lists."""

import codecs
import contextlib
import csv
import io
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
from graphfeed.formats.text import TextDecoder, read_at_least, read_chunks
from graphfeed.formats.xml.extractor import RecordExtractor, paths_of
from graphfeed.formats.xml.parser import Element, Parser
from graphfeed.formats.xml.rows import local_name
from graphfeed.sources.http.signals import jmespath_key

SAMPLE_BYTES = 8 * limits.MIB
_MAX_RECORDS = 5000
_MAX_COLUMNS = 500
_MAX_XML_DEPTH = 8

FEEDS = {"rss": "rss/channel/item", "feed": "feed/entry"}
_WHERE = "the options of `graphfeed init`"
_LIST_NAMES = {"items", "results", "data", "records", "rows", "entries", "value", "values", "hits", "docs", "features"}
_METADATA_KEYS = {"errors", "warnings", "links", "_links", "facets", "suggested_facets", "included", "columns"}


@dataclass
class SampleOptions:
    """The command-line options that say how to read the sample."""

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
    """The whole document: a JSON value, or the XML root element."""
    noun: str = ""
    """What the document calls its records."""
    delimiter: str | None = None
    unread: list[str] = field(default_factory=list)
    """The parts of the document that are not in `records`: other lists, other elements, and further columns."""


def read_head(file: BinaryIO) -> bytes:
    return read_at_least(read_chunks(file), SAMPLE_BYTES)


def read_sample(head: bytes, name: str, content_type: str, options: SampleOptions) -> Sample:
    encoding = options.encoding or _guess_encoding(head)
    try:
        text = head.decode(encoding or "utf-8", "replace").lstrip("\ufeff")
    except LookupError:
        raise ProjectError("--encoding: unknown encoding; use a name such as cp1252 or utf-16") from None
    if not text.strip():
        raise SourceError(f"{name}: it is empty; give a sample that holds records")
    if re.match(r"\s*<(!doctype\s+)?html", text, re.IGNORECASE):
        raise SourceError(f"{name}: this is a web page; give the address of its API or feed, with any token it needs")
    if "\0" in text[:1000]:
        raise SourceError(f"{name}: this is not text; give a text sample in one of: {', '.join(registry.FORMATS)}")
    cut = len(head) >= SAMPLE_BYTES
    sample = Sample(_guess_format(text, name, content_type), encoding, options.records)
    if sample.format == "xml":
        found = _xml_records(sample, head, cut, name, options.dtd)
    elif sample.format == "csv":
        found = _csv_records(sample, text, name)
    else:
        found = _object_records(sample, head, cut, name)
    if cut:
        found = found[:-1]  # The last record may be incomplete.
    sample.records = [record for record in found[:_MAX_RECORDS] if isinstance(record, dict)]
    if not any(sample.records):
        raise SourceError(f"{name}: found no records with fields; give a fuller sample, or their path with --records")
    return sample


def _guess_encoding(head: bytes) -> str | None:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if re.match(rb"\s*<\?xml[^>]*encoding", head):
        return None
    for encoding in (None, "cp1252"):
        with contextlib.suppress(UnicodeError):
            codecs.getincrementaldecoder(encoding or "utf-8")().decode(head)
            return encoding
    return "latin-1"


def _guess_format(text: str, name: str, content_type: str) -> str:
    named = registry.by_suffix(name)
    if named and named != "json":
        return named
    # Servers often send the wrong type for JSON, XML and CSV, so those are told apart by their text.
    for format_name in registry.FORMATS:
        if format_name in content_type and format_name not in ("json", "xml", "csv"):
            return format_name
    if re.match(r"\s*\{.*\}[ \t\r]*\n\s*\{", text):
        return "jsonl"
    by_start = {"<": "xml", "{": "json", "[": "json"}.get(text.lstrip()[0])
    return by_start or named or "csv"


def _xml_records(sample: Sample, head: bytes, cut: bool, name: str, dtd: Path | None) -> list[Any]:
    parser = Parser(sample.encoding, dtd.read_bytes() if dtd else b"", _WHERE)
    for root, _ in parser.parse_chunks(iter([head]), name):
        sample.top = root
        if cut:
            break  # Going on would end the document, and fail on its open elements.
    sample.path = sample.path or _find_records_path(sample.top)
    paths = paths_of(sample.path)
    steps = paths[0]
    sample.noun = {"*": f"{steps[0]}_record", "row": steps[0]}.get(steps[-1], steps[-1])
    elements = RecordExtractor(paths, name, _WHERE).finished_records(sample.top, complete=True)
    sample.unread = _other_elements(elements)
    return [_as_dict(element) for element in elements[: _MAX_RECORDS + 1]]


def _find_records_path(root: Element) -> str:
    """Guess the records path. Descend into the largest child until it repeats or its parent is named after it."""
    path = name = local_name(root.tag)
    if name in FEEDS and root.find("/".join(f"{{*}}{step}" for step in FEEDS[name].split("/")[1:])) is not None:
        return FEEDS[name]
    parent = root
    while True:
        weights: Counter[str] = Counter()
        groups: dict[str, list[Element]] = {}
        for child in parent:
            if len(child) or len(child.attrib):
                weights[local_name(child.tag)] += sum(1 + len(each.attrib) for each in child.iter())
                groups.setdefault(local_name(child.tag), []).append(child)
        if not groups:
            return path
        name = weights.most_common(1)[0][0]
        first = groups[name][0]
        if len(groups[name]) > 1 or local_name(parent.tag).lower().startswith(name.lower()):
            alike = len(groups) > 1 and all(_alike(first, group[0]) for group in groups.values())
            return f"{path}/{'*' if alike and sum(map(len, groups.values())) == len(parent) else name}"
        parent, path = first, f"{path}/{name}"


def _other_elements(records: list[Element]) -> list[str]:
    """Return the paths of the records' siblings that have children, and so may be records of another kind."""
    parent = records[0].getparent() if records else None
    if parent is None:
        return []
    taken = {record.tag for record in records}
    others = dict.fromkeys(local_name(child.tag) for child in parent if len(child) and child.tag not in taken)
    return [f"../{name}" for name in others]


def _alike(one: Element, other: Element) -> bool:
    """Whether two elements share at least half of their attribute and child names."""
    names = [{*element.attrib, *(child.tag for child in element)} for element in (one, other)]
    return 2 * len(names[0] & names[1]) >= min(map(len, names))


def _as_dict(element: Element, depth: int = 0) -> dict[str, Any]:
    """A repeated child becomes a list. An element with mixed content becomes its text."""
    found: dict[str, Any] = {f"@{local_name(name)}": value.strip() or None for name, value in element.items()}
    has_text = any(text and text.strip() for text in (element.text, *(child.tail for child in element)))
    if not len(element) or (depth and has_text) or depth == _MAX_XML_DEPTH:
        return found | {".": "".join(element.itertext()).strip() or None}
    namespace = str(element.tag).removesuffix(local_name(element.tag))
    tags = {child.tag for child in element}
    children: dict[str, list[Any]] = {}
    for child in element:
        # As in a simple path, a name in the parent's namespace hides the same name in any other.
        preferred = namespace + local_name(child.tag)
        if child.tag == preferred or preferred not in tags:
            children.setdefault(local_name(child.tag), []).append(_as_dict(child, depth + 1))
    return found | {name: items if len(items) > 1 else items[0] for name, items in children.items()}


def _csv_records(sample: Sample, text: str, name: str) -> list[Any]:
    def rows(delimiter: str, most: int) -> list[list[str]]:
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        return [[cell.strip() for cell in row] for row in islice(reader, most) if "".join(row).strip()]

    def score(delimiter: str) -> tuple[bool, int, int]:
        """The best delimiter gives the most rows of one width above 1."""
        widths = Counter(map(len, rows(delimiter, limits.CSV_HEADER_ROWS)))
        return max(((width > 1, times, width) for width, times in widths.items()), default=(False, 0, 0))

    csv.field_size_limit(max(csv.field_size_limit(), limits.PARSE_BYTES))
    try:
        sample.delimiter = max(",;\t|", key=score)
        table = rows(sample.delimiter, _MAX_RECORDS + limits.CSV_HEADER_ROWS)
    except csv.Error:
        raise SourceError(f"{name}: not valid CSV; check its quotes") from None
    # The header is the first row that is more than half as full as the fullest. Titles above it are not.
    filled = [sum(map(bool, row)) for row in table[: limits.CSV_HEADER_ROWS]]
    above = next((index for index, cells in enumerate(filled) if 2 * cells > max(filled)), 0)
    header = table[above] if table else []
    sample.unread = [column for column in header[_MAX_COLUMNS:] if column]
    columns, body = header[:_MAX_COLUMNS], table[above + 1 :]
    for index, column in enumerate(columns):
        if not column and any(row[index] for row in body if index < len(row)):
            sample.unread.append(f"column {index + 1}, which has no heading")
    # Columns that short rows leave out must still become fields.
    blank = dict.fromkeys(filter(None, columns))
    return [
        blank | {column: cell or None for column, cell in zip(columns, row, strict=False) if column}
        for row in body
        if row != header
    ]


def _object_records(sample: Sample, head: bytes, cut: bool, name: str) -> list[Any]:
    if cut and sample.format == "json":
        try:
            text = next(TextDecoder(sample.encoding, _WHERE).chunks(iter([head]), name))
            sample.top = from_json(text, allow_partial=True)
        except ValueError:
            raise SourceError(f"{name}: not valid JSON; fix the document") from None
    else:
        # A reader needs a producer, but parsing does not use its key or fields.
        stub = {"file": name, "format": sample.format, "encoding": sample.encoding, "key": "a", "fields": {"a": None}}
        whole = head.rpartition(b"\n")[0] + b"\n" if cut else head
        tree = registry.build(Producer.model_validate(stub), Path(), _WHERE).parse(whole, name)
        assert isinstance(tree, Tree)
        sample.top = tree.top
        if sample.format == "jsonl":
            return tree.records(sample.path)
    if sample.path is None and isinstance(sample.top, dict):
        keys = max(_lists(sample.top, ()), default=(False, 0, ()))[2]
        sample.path = ".".join(map(jmespath_key, keys)) or "@"
        sample.noun = keys[-1] if keys and keys[-1] not in _LIST_NAMES else ""
    if isinstance(sample.top, dict) and sample.path != "@":
        lists = (".".join(map(jmespath_key, keys)) for _, size, keys in _lists(sample.top, ()) if size)
        sample.unread = [path for path in lists if not (sample.path or "").startswith(path)]
    return Tree(sample.top, name, _WHERE).records(sample.path)


def _lists(value: dict[str, Any], keys: tuple[str, ...]) -> Iterator[tuple[bool, int, tuple[str, ...]]]:
    """For each list that may hold the records, yield whether its name suggests so, its size, and its keys."""
    for key, item in value.items():
        if key in _METADATA_KEYS or not isinstance(key, str):
            continue
        if isinstance(item, list) and (key in _LIST_NAMES or (item and isinstance(item[0], dict))):
            yield key in _LIST_NAMES, sum(len(each) for each in item if isinstance(each, dict)), (*keys, key)
        elif isinstance(item, dict) and len(keys) < 5:
            yield from _lists(item, (*keys, key))
