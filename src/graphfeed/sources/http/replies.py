"""Reads one reply's body: in its charset, for an error that it reports, and for its records and signs."""

import codecs
import functools
import itertools
import re
from collections.abc import Iterator
from email.message import Message
from pathlib import Path
from typing import Any

from graphfeed.config.http import Request
from graphfeed.config.producer import Producer
from graphfeed.errors import SourceError
from graphfeed.formats import registry
from graphfeed.formats.base import Document, Format
from graphfeed.sources.http import metadata
from graphfeed.sources.http.calls import Reply
from graphfeed.sources.http.paging import Seen, true
from graphfeed.sources.http.signs import disregards, read_signs

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_BOMS = (
    (codecs.BOM_UTF8, None),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_ARCHIVE = re.compile(r"zip|xz|zstd|compress")
_OTHER_THAN_UTF8 = re.compile(rb"\s*<\?xml[^>]*encoding\s*=\s*[\"'](?!utf-8)", re.IGNORECASE)


def encoding_of(content_type: str, head: bytes, place: str) -> str | None:
    """The encoding of XML or CSV, as RFC 7303 orders it: a byte-order mark, then the header's charset.

    None leaves it to the format, which reads UTF-8, or what an XML document declares.
    """
    for mark, encoding in _BOMS:
        if head.startswith(mark):
            return encoding
    if "charset" not in content_type.lower():
        return None
    header = Message()
    header["content-type"] = content_type
    charset = header.get_content_charset()
    # An archive's charset says nothing of the text inside it.
    if not charset or charset == "binary" or _ARCHIVE.search(header.get_content_subtype()):
        return None
    try:
        "a".encode(charset)
    except (LookupError, ValueError):
        cure = "name the reply's encoding with `encoding:`"
        raise SourceError(f"{place}: the Content-Type names the unknown charset {charset[:40]!a}; {cure}") from None
    name = codecs.lookup(charset).name
    return None if name == "utf-8" and not _OTHER_THAN_UTF8.match(head) else name


class Formats:
    """The producer's format, and a copy of it for each encoding that a reply names."""

    def __init__(self, producer: Producer, folder: Path, where: str) -> None:
        self.name = registry.name_of(producer)
        self._follows_charset = self.name in ("xml", "csv") and not producer.encoding

        @functools.cache
        def build(encoding: str | None) -> Format:
            return registry.build(producer.model_copy(update={"encoding": encoding}), folder, where)

        self._build = build
        self.own = build(producer.encoding)

    def of(self, reply: Reply, head: bytes, place: str) -> Format:
        """The format for a reply whose body starts with `head`."""
        if not self._follows_charset:
            return self.own
        return self._build(encoding_of(reply.headers.get("content-type", ""), head, place))


class Inspector:
    """Looks into the replies to one request. `path` leads to their records."""

    def __init__(self, request: Request, path: str | None, format_name: str) -> None:
        self._request, self._path, self._format_name = request, path, format_name
        self.keys = metadata.leading_keys(path) if format_name in ("json", "yaml") else []
        """For JSON and YAML: the keys that the records path starts with."""
        self.steps: list[str] = []
        """For XML: the names in the records path, or in the first of several."""
        if format_name == "xml":
            from graphfeed.formats.xml.extractor import paths_of  # Only XML needs lxml.

            self.steps = paths_of(path)[0]
        query = request.body.get("query") if isinstance(request.body, dict) else request.params.get("query")
        self.is_graphql = isinstance(query, str) and bool(re.match(r"\s*(query\b[^{]*|fragment\b[^{]*)?\{", query))

    def read(self, reply: Reply, document: Document | None, place: str) -> tuple[list[Any], Seen]:
        """The records, and what a paginator needs. Raises SourceError for a reply that reports an error."""
        request, top = self._request, getattr(document, "top", None)
        records: list[Any] = []
        if document is not None and not (request.empty_when and true(_value(reply, document, request.empty_when))):
            if request.fail_when and true(_value(reply, document, request.fail_when)):
                raise _reported(place, request.fail_when, top)
            self.require_no_errors(top, place)
            records = document.records(self._path)
        listed = self._listed(top)
        seen = self.seen(reply, document, len(listed) if isinstance(listed, list) else len(records))
        if isinstance(listed, dict):
            seen.signs.total = None  # The records are picked from an object, and the total may count something else.
        return records, seen

    def seen(self, reply: Reply, document: Document | None, count: int) -> Seen:
        items = itertools.chain(self._beside_records(document), metadata.in_headers(reply.headers))
        # A reply that is one record has no pages, though it may link to the record after it.
        is_object = isinstance(getattr(document, "top", None), dict)
        is_one_record = len(self.steps) == 1 or (is_object and self._path in (None, "@"))
        signs = read_signs(() if is_one_record else items, reply.url, self._request.disregard)
        return Seen(reply.url, reply.headers, functools.partial(_value, reply, document), count, signs)

    def require_no_errors(self, top: Any, place: str) -> None:
        """GraphQL answers 200 with `errors`, and with null in `data` for whatever failed. Others give no list."""
        request = self._request
        if request.fail_when or self._format_name != "json" or disregards(request.disregard, "errors"):
            return
        errors = top.get("errors") if isinstance(top, dict) else None
        if errors and isinstance(errors, list) and (self.is_graphql or self.keys[:1] == ["data"]):
            raise _reported(place, "errors", top)
        if isinstance(top, dict) and self.keys and not self._listed(top):
            signs = [name for name in ("ok", "success") if top.get(name) is False]
            signs += [name for name in ("error", "errors") if top.get(name)]
            if signs:
                raise SourceError(f'{_reported(place, signs[0], top)}; it has no records at "{self._path}"')

    def last_id(self, records: list[Any]) -> str | None:
        """The path to the last record's id, by which Stripe and others page."""
        if records and isinstance(records[-1], dict) and "id" in records[-1]:
            return f"{'.'.join(map(metadata.json_step, self.keys))}[-1].id"
        return None

    def _listed(self, top: Any) -> Any:
        """What the plain start of a JSON records path leads to, before any filter."""
        if self._format_name not in ("json", "yaml"):
            return None
        for key in self.keys:
            top = top.get(key) if isinstance(top, dict) else None
        return top

    def _beside_records(self, document: Document | None) -> Iterator[metadata.Item]:
        if document is not None and self.steps:
            return metadata.in_xml(document.records("*")[0], self.steps)
        return metadata.in_json(getattr(document, "top", None), self.keys)


def _value(reply: Reply, document: Document | None, path: str) -> Any:
    if path.startswith("header:"):
        return reply.headers.get(path.removeprefix("header:").strip())
    return None if document is None else document.value(path)


def _reported(place: str, path: str, top: Any) -> SourceError:
    """An error's message can quote records, so only its type is shown."""
    errors = top.get("errors") if isinstance(top, dict) else None
    types = []
    for error in errors if isinstance(errors, list) else ():
        if not isinstance(error, dict):
            continue
        extensions = error.get("extensions")
        details = (extensions if isinstance(extensions, dict) else {}) | error
        for key in ("type", "code", "errorType", "classification"):
            if re.fullmatch(r"[\w.-]{1,60}", str(details.get(key) or "")):
                types.append(str(details[key]))
                break
    named = f" of type {', '.join(list(dict.fromkeys(types))[:3])}" if types else ""
    return SourceError(f'{place}: the reply reports an error{named} at "{path}"; check the request and `auth`')
