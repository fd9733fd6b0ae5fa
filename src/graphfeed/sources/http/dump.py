"""A dump: one response that holds all records. It is streamed, and a conditional request skips it if unchanged."""

import codecs
import contextlib
import io
import re
import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO, cast

from pydantic_core import from_json

from graphfeed import limits
from graphfeed.errors import SourceError
from graphfeed.formats.base import Document, Format, stream
from graphfeed.formats.objects import Tree, keys_of
from graphfeed.records.batches import Batch, Position, Read
from graphfeed.sources.compression import unpacking
from graphfeed.sources.http.client import Client
from graphfeed.sources.http.endpoint import Endpoint
from graphfeed.sources.http.pagination import PageInfo
from graphfeed.sources.http.request import HttpError, Response
from graphfeed.sources.http.retry import parse_http_date

_HEAD_BYTES = limits.MIB
_TAIL_BYTES = 64 * 1024


class _HeadAndTail:
    """Passes a body through, and keeps its start and its end, where any pagination metadata would be."""

    def __init__(self, file: BinaryIO, head_bytes: int) -> None:
        self._file = file
        self.head = self.tail = b""
        while len(self.head) < head_bytes and (chunk := self._read_file(head_bytes - len(self.head))):
            self.head += chunk
        self._unread_head = io.BytesIO(self.head)

    def read(self, size: int) -> bytes:
        return self._unread_head.read(size) or self._read_file(size)

    def _read_file(self, size: int) -> bytes:
        chunk = self._file.read(size)
        self.tail = (self.tail + chunk[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        return chunk


class Dump:
    def __init__(self, endpoint: Endpoint, client: Client, stop: threading.Event) -> None:
        self._endpoint, self._client, self._stop = endpoint, client, stop
        self._inspector, self._place = endpoint.inspector, endpoint.template.place
        self._is_json = endpoint.formats.name == "json"
        self._is_parsed_whole = self._inspector.is_tree and not self._is_json
        """A part of such a body, as of YAML, cannot be parsed alone. Its format limits its size."""

    def batches(self, read: Read, position: Position) -> Iterator[Batch]:
        response = self._fetch_if_changed(position)
        if response.status == 304:
            read.complete = False
            return
        if response.file is None:
            if response.status in self._endpoint.config.ignore:
                read.ignored[""] = f"{self._place} answered {response.status}"
            if position:
                yield Batch(position={})
            return
        try:
            with response.file, unpacking(response.file, self._place, self._stop) as file:
                head_bytes = limits.PARSE_BYTES if self._is_parsed_whole else _HEAD_BYTES
                yield from self._stream(response, _HeadAndTail(file, head_bytes), read)
        except HttpError as error:
            raise SourceError(f"{self._place}: {error}") from None
        if (validators := _validators(response)) != position:
            yield Batch(position=validators)

    def _fetch_if_changed(self, position: Position) -> Response:
        request, accept = self._endpoint.template.render({}), self._endpoint.config.ignore
        for key, header in (("etag", "if-none-match"), ("modified", "if-modified-since")):
            if position.get(key) and request.method == "GET":
                request, accept = replace(request, headers=request.headers | {header: position[key]}), [*accept, 304]
        return self._client.fetch(request, self._place, accept, dump=True)

    def _stream(self, response: Response, body: _HeadAndTail, read: Read) -> Iterator[Batch]:
        format = self._endpoint.formats.for_response(response, body.head, self._place)
        start = _partial_json_object(body.head) if self._is_json else None
        self._inspector.require_no_errors(start, self._place)
        count = 0
        try:
            for batch in stream(format, cast(BinaryIO, body), self._place, read.recall):
                count += len(batch.rows)
                yield batch
        except HttpError:
            raise
        except SourceError as error:
            raise self._endpoint.with_login_hint(error) from None
        records, info = self._as_page(response, format, body, start, count)
        self._endpoint.require_one_page(info, records, self._place)

    def _as_page(
        self, response: Response, format: Format, body: _HeadAndTail, start: Any, count: int
    ) -> tuple[list[Any], PageInfo]:
        """Inspect the dump as a page. If it is large, only the parts before and after the records are parsed."""
        inspector, place = self._inspector, self._place
        steps, keys = inspector.xml_steps, inspector.json_keys
        if len(body.head) < _HEAD_BYTES and (steps or (keys and self._is_json)):
            return inspector.read(response, format.parse(body.head, place), place)
        document: Document | None = None
        if steps:
            with contextlib.suppress(SourceError):  # The whole body has parsed, so only the cut can be wrong.
                document = format.parse(_xml_without_records(body, steps[-1]), place)
        elif self._is_json:
            document = Tree(_merge(start, _json_after_records(body.tail, keys), keys), place, "")
        elif self._is_parsed_whole and self._endpoint.records_path:
            document = format.parse(body.head, place)
        inspector.require_no_errors(getattr(document, "top", None), place)
        info = inspector.page_info(response, document, count)
        if not steps and keys_of(self._endpoint.records_path) is None:
            info.signals.total = None  # The records path is an expression, which may have left records out.
        return [], info


def _partial_json_object(head: bytes) -> Any:
    """As much of a JSON object as `head` holds. None for a list, which has no metadata."""
    head = head.removeprefix(codecs.BOM_UTF8).lstrip()
    try:
        return from_json(head, allow_partial=True) if head.startswith(b"{") else None
    except ValueError:
        return None  # The format reports the syntax error when it reads the body.


def _json_after_records(tail: bytes, keys: list[str]) -> Any:
    """The document without what precedes the end of its records. That end is the first `]` from which it parses."""
    if not keys:
        return None
    opening = "".join(f'{{"{key}":' for key in keys).encode() + b"["
    for bracket in re.finditer(rb"\]", tail):
        with contextlib.suppress(ValueError):
            return from_json(opening + tail[bracket.start() :])
    return None


def _merge(start: Any, end: Any, keys: list[str]) -> Any:
    if not (keys and isinstance(start, dict) and isinstance(end, dict)):
        return end if start is None else start
    return start | end | {keys[0]: _merge(start.get(keys[0]), end.get(keys[0]), keys[1:])}


def _xml_without_records(body: _HeadAndTail, name: str) -> bytes:
    """The document up to its first record, and from the end of its last. Empty if they cannot be found."""
    tag = rb"(?:[\w.-]+:)?" + re.escape(name.encode())
    first = re.search(rb"<%b[\s/>]" % tag, body.head)
    ends = list(re.finditer(rb"</%b\s*>|<%b(?:\s[^<>]*)?/>" % (tag, tag), body.tail))
    return body.head[: first.start()] + body.tail[ends[-1].end() :] if first and ends else b""


def _validators(response: Response) -> Position:
    """The ETag or Last-Modified to send with the next poll."""
    if etag := response.headers.get("etag"):
        return {"etag": etag}
    modified, date = (parse_http_date(response.headers.get(name)) for name in ("last-modified", "date"))
    # Last-Modified counts whole seconds, so it would hide a second change within the second of the response.
    return {"modified": response.headers["last-modified"]} if modified and date and modified < date - 1 else {}
