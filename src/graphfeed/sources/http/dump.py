"""A request whose one reply holds everything. It is streamed, and its ETag speaks for all the records."""

import codecs
import contextlib
import re
import threading
from collections import deque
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
from graphfeed.sources.http.calls import Reply, ReplyTooLarge, Transient
from graphfeed.sources.http.client import Client
from graphfeed.sources.http.paging import Seen
from graphfeed.sources.http.rate_limit import http_time
from graphfeed.sources.http.replies import Formats
from graphfeed.sources.http.walk import Endpoint

_HEAD_BYTES = limits.MIB
_TAIL_BYTES = 64 * 1024


class _Ends:
    """Passes a body on, and keeps its start and its end. What a reply says about its list is in one of them."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._last: deque[bytes] = deque()
        self._last_size = 0
        self.head = b""
        while len(self.head) < _HEAD_BYTES and (piece := self._next(_HEAD_BYTES - len(self.head))):
            self.head += piece
        self.is_whole = len(self.head) < _HEAD_BYTES
        self._passed = 0

    @property
    def tail(self) -> bytes:
        return b"".join(self._last)[-_TAIL_BYTES:]

    def read(self, size: int) -> bytes:
        if piece := self.head[self._passed : self._passed + size]:
            self._passed += len(piece)
            return piece
        return self._next(size)

    def _next(self, size: int) -> bytes:
        piece = self._file.read(size)
        self._last.append(piece)
        self._last_size += len(piece)
        while self._last_size - len(self._last[0]) >= _TAIL_BYTES:
            self._last_size -= len(self._last.popleft())
        return piece


class Dump:
    def __init__(self, endpoint: Endpoint, client: Client, formats: Formats, stop: threading.Event) -> None:
        self._endpoint, self._client, self._formats, self._stop = endpoint, client, formats, stop
        self._inspector, self._place = endpoint.inspector, endpoint.template.place

    def batches(self, read: Read, position: Position) -> Iterator[Batch]:
        call, place, ignore = self._endpoint.template.call({}), self._place, self._endpoint.request.ignore
        asked = {"if-none-match": position.get("etag"), "if-modified-since": position.get("modified")}
        conditions = tuple((name, value) for name, value in asked.items() if value and call.method == "GET")
        accept = [*ignore, *([304] if conditions else [])]
        reply = self._client.fetch(replace(call, headers=call.headers + conditions), place, accept, dump=True)
        if reply.status == 304:
            read.complete = False
            return
        if reply.file is None:
            if reply.status in ignore:
                read.ignored[""] = f"{place} answered {reply.status}"
            if position:
                yield Batch(position={})
            return
        try:
            with reply.file, unpacking(reply.file, place, self._stop) as file:
                yield from self._stream(reply, _Ends(file), read)
        except (Transient, ReplyTooLarge) as error:
            raise SourceError(f"{place}: {error}") from None
        if (validators := _validators(reply)) != position:
            yield Batch(position=validators)

    def _stream(self, reply: Reply, body: _Ends, read: Read) -> Iterator[Batch]:
        format, place = self._formats.of(reply, body.head, self._place), self._place
        start = _json_object(body.head) if self._formats.name == "json" else None
        self._inspector.require_no_errors(start, place)
        count = 0
        try:
            for batch in stream(format, cast(BinaryIO, body), place, read.recall):
                count += len(batch.rows)
                yield batch
        except (Transient, ReplyTooLarge):
            raise
        except SourceError as error:
            raise self._endpoint.unreadable(error) from None
        records, seen = self._inspect(reply, format, body, start, count)
        self._endpoint.require_one_page(seen, records, place)

    def _inspect(self, reply: Reply, format: Format, body: _Ends, start: Any, count: int) -> tuple[list[Any], Seen]:
        """Look at the reply as a page. Of a large one, only what stands before and after the records is parsed."""
        inspector, place = self._inspector, self._place
        if body.is_whole and (inspector.steps or (inspector.keys and self._formats.name == "json")):
            return inspector.read(reply, format.parse(body.head, place), place)
        document: Document | None = None
        if inspector.steps:
            with contextlib.suppress(SourceError):  # The whole has parsed, so only the cut can be wrong.
                document = format.parse(_xml_without_records(body, inspector.steps[-1]), place)
        elif self._formats.name == "json":
            top = _merged(start, _json_after_records(body.tail, inspector.keys), inspector.keys)
            inspector.require_no_errors(top, place)
            document = Tree(top, place, "")
        seen = inspector.seen(reply, document, count)
        if not inspector.steps and keys_of(self._endpoint.records) is None:
            seen.signs.total = None  # The records path is an expression, which may have left records out.
        return [], seen


def _json_object(head: bytes) -> Any:
    """As much of a JSON object as `head` holds. None for a list, which has nothing beside its records."""
    head = head.removeprefix(codecs.BOM_UTF8).lstrip()
    try:
        return from_json(head, allow_partial=True) if head.startswith(b"{") else None
    except ValueError:
        return None  # The format names the mistake when it reads the body.


def _json_after_records(tail: bytes, keys: list[str]) -> Any:
    """The records end at the first bracket from which the rest closes the objects that lead to them."""
    if not keys:
        return None
    opening = "".join(f'{{"{key}":' for key in keys).encode() + b"["
    for bracket in re.finditer(rb"\]", tail):
        with contextlib.suppress(ValueError):
            return from_json(opening + tail[bracket.start() :])
    return None


def _merged(start: Any, end: Any, keys: list[str]) -> Any:
    if not (keys and isinstance(start, dict) and isinstance(end, dict)):
        return end if start is None else start
    return start | end | {keys[0]: _merged(start.get(keys[0]), end.get(keys[0]), keys[1:])}


def _xml_without_records(body: _Ends, name: str) -> bytes:
    """The document up to its first record, and from the end of its last. Empty if they cannot be found."""
    tag = rb"(?:[\w.-]+:)?" + re.escape(name.encode())
    first = re.search(rb"<%b[\s/>]" % tag, body.head)
    ends = list(re.finditer(rb"</%b\s*>|<%b(?:\s[^<>]*)?/>" % (tag, tag), body.tail))
    return body.head[: first.start()] + body.tail[ends[-1].end() :] if first and ends else b""


def _validators(reply: Reply) -> Position:
    if etag := reply.headers.get("etag"):
        return {"etag": etag}
    modified, sent = (http_time(reply.headers.get(name)) for name in ("last-modified", "date"))
    # Last-Modified counts whole seconds, so it would hide a second change within the second of the reply.
    return {"modified": reply.headers["last-modified"]} if modified and sent and modified < sent - 1 else {}
