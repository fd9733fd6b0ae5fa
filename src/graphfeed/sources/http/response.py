"""Interprets a response's body: its charset, any error that it reports, its records and its pagination signals."""

import codecs
import functools
import re
from email.message import Message
from pathlib import Path
from typing import Any

from graphfeed.config.base import ConfigError, Location
from graphfeed.config.contract import Field
from graphfeed.config.http import Request
from graphfeed.config.producer import Producer
from graphfeed.errors import SourceError
from graphfeed.formats import registry
from graphfeed.formats.base import Document, Format
from graphfeed.formats.objects import descend, leading_keys
from graphfeed.sources.http import signals
from graphfeed.sources.http.pagination import PageInfo, is_true
from graphfeed.sources.http.request import Response
lazy from graphfeed.formats.xml.extractor import paths_of

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_BOMS = (
    (codecs.BOM_UTF8, None),
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)
_ARCHIVE = re.compile(r"zip|xz|zstd|compress")
_DECLARES_OTHER_THAN_UTF8 = re.compile(rb"\s*<\?xml[^>]*encoding\s*=\s*[\"'](?!utf-8)", re.IGNORECASE)


def encoding_of(content_type: str, head: bytes, place: str) -> str | None:
    """The encoding of XML or CSV, in the order of RFC 7303: a byte-order mark, then the header's charset.

    None leaves the choice to the format, which reads UTF-8 or whatever an XML document declares.
    """
    for marks, encoding in _BOMS:
        if head.startswith(marks):
            return encoding
    header = Message()
    header["content-type"] = content_type
    charset = header.get_content_charset()
    # An archive's charset says nothing about the text inside it.
    if not charset or charset == "binary" or _ARCHIVE.search(header.get_content_subtype()):
        return None
    try:
        "a".encode(charset)
    except LookupError, ValueError:
        hint = "name the response's encoding with `encoding:`"
        raise SourceError(f"{place}: the Content-Type names the unknown charset {charset[:40]!a}; {hint}") from None
    name = codecs.lookup(charset).name
    return None if name == "utf-8" and not _DECLARES_OTHER_THAN_UTF8.match(head) else name


class Formats:
    """The producer's format, and a copy of it for each encoding that a response names.

    Their rows lack the fields that have `from`.
    """

    def __init__(self, producer: Producer, folder: Path, where: str) -> None:
        @functools.cache
        def build(encoding: str | None) -> Format:
            return registry.build(own.model_copy(update={"encoding": encoding}), folder, where)

        self._producer, self._folder, self._where = producer, folder, where
        fields = {name: field for name, field in producer.fields.items() if not field.from_}
        own = producer.reading(fields, [name for name in producer.key if name in fields])
        self.name = registry.name_of(producer)
        self._build, self.own = build, build(producer.encoding)
        self._follows_charset = self.name in ("xml", "csv") and not producer.encoding

    def of_fields(self, names: list[str]) -> Format:
        """A format that reads these fields, which have `from`, out of the records that `each` lists."""
        if self.name == "csv":
            cause = "a listed CSV row gives only its `value`"
            raise ConfigError(f"{cause}; remove `path` and `fields`", "fields", names[0], "from")
        fields = {}
        for name in names:
            field = self._producer.fields[name]
            fields[name] = field.model_copy(update={"path": field.path or ("." if self.name == "xml" else "@")})
        return registry.build(self._producer.reading(fields, []), self._folder, self._where)

    def check_path(self, path: str, at: Location) -> None:
        """Raise ConfigError if the format cannot follow this path in a record."""
        fields = {"value": Field.model_validate({"path": path})}
        try:
            registry.build(self._producer.reading(fields, []), self._folder, self._where)
        except ConfigError as error:
            raise ConfigError(str(error), *at) from None

    def for_response(self, response: Response, head: bytes, place: str) -> Format:
        if not self._follows_charset:
            return self.own
        return self._build(encoding_of(response.headers.get("content-type", ""), head, place))


class ResponseInspector:
    """Inspects the responses to one configured request. `path` is their records path."""

    def __init__(self, config: Request, path: str | None, format_name: str) -> None:
        self._config, self._path = config, path
        self.is_tree = format_name not in ("xml", "csv", "jsonl")
        """A body is one tree of dicts and lists, as in JSON, so it can hold errors and signals beside its records."""
        self.json_keys = leading_keys(path or "") if self.is_tree else []
        self.xml_steps: list[str] = []
        """The element names in the records path, or in the first of several such paths."""
        if format_name == "xml":
            self.xml_steps = paths_of(path)[0]
        query = config.body.get("query") if isinstance(config.body, dict) else config.params.get("query")
        self.is_graphql = isinstance(query, str) and bool(re.match(r"\s*(query\b[^{]*|fragment\b[^{]*)?\{", query))

    def read(self, response: Response, document: Document | None, place: str) -> tuple[list[Any], PageInfo]:
        """The records, and what pagination needs to know. Raises SourceError if the response reports an error."""
        empty_when, fail_when, top = self._config.empty_when, self._config.fail_when, getattr(document, "top", None)
        records: list[Any] = []
        if document is not None and not (empty_when and is_true(_value_at(response, document, empty_when))):
            if fail_when and is_true(_value_at(response, document, fail_when)):
                raise _reported_error(place, fail_when, top)
            self.require_no_errors(top, place)
            records = document.records(self._path)
        unfiltered = self._unfiltered_records(top)
        info = self.page_info(response, document, len(unfiltered if isinstance(unfiltered, list) else records))
        if isinstance(unfiltered, dict):
            info.signals.total = None  # The records are picked from an object, so the total may count something else.
        return records, info

    def page_info(self, response: Response, document: Document | None, record_count: int) -> PageInfo:
        top = getattr(document, "top", None)
        if len(self.xml_steps) == 1 or (isinstance(top, dict) and self._path in (None, "@")):
            metadata = []  # A response that is one record has no pages, though it may link to the next record.
        elif document is not None and self.xml_steps:
            root = document.records("*")[0]
            metadata = [*signals.xml_metadata(root, self.xml_steps), *signals.header_metadata(response.headers)]
        else:
            metadata = [*signals.json_metadata(top, self.json_keys), *signals.header_metadata(response.headers)]
        value_at = functools.partial(_value_at, response, document)
        found = signals.find_signals(metadata, response.url, self._config.disregard)
        return PageInfo(response.url, response.headers, value_at, record_count, found)

    def require_no_errors(self, top: Any, place: str) -> None:
        """Some APIs report an error with status 200. GraphQL also sends `data`, with null for whatever failed."""
        if self._config.fail_when or signals.disregards(self._config.disregard, "errors"):
            return
        if not self.is_tree or not isinstance(top, dict):
            return
        errors = top.get("errors")
        if errors and isinstance(errors, list) and (self.is_graphql or self.json_keys[:1] == ["data"]):
            raise _reported_error(place, "errors", top)
        if self.json_keys and not self._unfiltered_records(top):
            names = [name for name in ("ok", "success") if top.get(name) is False]
            names += [name for name in ("error", "errors") if top.get(name)]
            if names:
                raise SourceError(f'{_reported_error(place, names[0], top)}; it has no records at "{self._path}"')

    def last_id(self, records: list[Any]) -> str | None:
        """The path to the last record's id, which Stripe and others use as the page token."""
        if records and isinstance(records[-1], dict) and "id" in records[-1]:
            return f"{'.'.join(map(signals.jmespath_key, self.json_keys))}[-1].id"
        return None

    def _unfiltered_records(self, node: Any) -> Any:
        """What the records path leads to in a tree, before any filter in it. None for other formats."""
        return descend(self.json_keys, node) if self.is_tree else None


def _value_at(response: Response, document: Document | None, path: str) -> Any:
    if path.startswith("header:"):
        return response.headers.get(path.removeprefix("header:").strip())
    return None if document is None else document.value(path)


def _reported_error(place: str, path: str, top: Any) -> SourceError:
    """An error's message can quote records, so only its type is shown."""
    errors = top.get("errors") if isinstance(top, dict) else None
    types = list(dict.fromkeys(filter(None, map(_error_type, errors)))) if isinstance(errors, list) else []
    of_type = f" of type {', '.join(types[:3])}" if types else ""
    return SourceError(f'{place}: the response reports an error{of_type} at "{path}"; check the request and `auth`')


def _error_type(error: Any) -> str | None:
    if not isinstance(error, dict):
        return None
    details = error["extensions"] | error if isinstance(error.get("extensions"), dict) else error
    candidates = (str(details.get(key) or "") for key in ("type", "code", "errorType", "classification"))
    return next((text for text in candidates if re.fullmatch(r"[\w.-]{1,60}", text)), None)
