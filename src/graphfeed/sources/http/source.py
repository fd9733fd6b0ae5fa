"""The HTTP source: validates a producer's `http` section, and runs each poll."""

import threading
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from graphfeed.config.base import ConfigError
from graphfeed.config.producer import Producer
from graphfeed.records.batches import Batch, Position, Read
from graphfeed.sources.http.children import ChildRequests
from graphfeed.sources.http.client import Client
from graphfeed.sources.http.cursor import CursorCodec, Window
from graphfeed.sources.http.dump import Dump
from graphfeed.sources.http.endpoint import Endpoint
from graphfeed.sources.http.incremental import IncrementalPoll
from graphfeed.sources.http.list_reader import ListReader
from graphfeed.sources.http.parents import Parents, check_placeholders
from graphfeed.sources.http.request import check_url
from graphfeed.sources.http.response import Formats


class HttpSource:
    """The constructor sends no request. It raises ConfigError if the definition is wrong."""

    def __init__(self, producer: Producer, folder: Path, where: str, stop: threading.Event) -> None:
        assert producer.http is not None
        http, cursor = producer.http, producer.http.cursor
        check_url(http.url, "http", "url")
        for url in http.trust:
            check_url(url, "http", "trust")
        formats = Formats(producer, folder, where)
        self._producer, self._http = producer, http
        self._client = client = Client(http, folder, stop)
        self._codec = CursorCodec(producer, cursor) if cursor else None
        cursor_params = (cursor.param, cursor.end_param) if cursor else ()
        self._endpoint = endpoint = Endpoint(http, producer.records, client, formats, ("http",), sent=cursor_params)
        check_placeholders(endpoint.placeholders, http.each, endpoint.own_params, "http")
        if http.each and self._codec and not self._codec.is_time:
            raise ConfigError("lists cannot share an int cursor; use a time, or one producer a list", "http", "each")
        self._covers_all_records = not (cursor and cursor.start) or cursor.nothing_before
        if producer.delete_missing and not self._covers_all_records:
            hint = "remove `start`, or say `nothing_before: true` if no record is older"
            raise ConfigError(f"a read from `start` cannot tell what was deleted; {hint}", "http", "cursor", "start")
        self._children = ChildRequests(http, client, formats, http.url, ("http",))
        self._parents = Parents(producer, client, formats, endpoint.placeholders, self._children.placeholders)
        is_list = http.paginate or cursor or http.children or http.each or http.fail_when or http.empty_when
        # A GraphQL response may list its errors after its data, so it cannot be streamed as a dump.
        self._dump = None if is_list or endpoint.inspector.is_graphql else Dump(endpoint, client, stop)

    def read(self, position: Position | None) -> Read:
        paginate, position = self._http.paginate, position or {}
        full = self._is_full_read_due(position)
        read = Read(iter(()), full and self._covers_all_records, bool(paginate and paginate.is_numbered))
        read.batches = self._dump.batches(read, position) if self._dump else self._poll(read, position, full)
        return read

    def close(self) -> None:
        self._client.close()

    def _is_full_read_due(self, position: Position) -> bool:
        if self._codec is None or self._codec.from_position(position) is None:
            return True
        return not 0 <= time.time() - position.get("full_read", 0) < self._codec.config.full_every

    def _poll(self, read: Read, position: Position, full: bool) -> Iterator[Batch]:
        """Find the parents, then read each parent's list: all of it, or only what has changed since the cursor."""
        started = time.time_ns() // 1000
        parents = self._parents.find(read)
        can_be_complete = self._covers_all_records and not read.failed
        read.complete &= can_be_complete
        with closing(ListReader(self._producer, self._endpoint, self._children, self._codec, read)) as reader:
            if self._codec is None:
                for parent in parents:
                    yield from reader.batches(parent, [Window()])
            else:
                poll = IncrementalPoll(reader, parents, self._codec, position, started, full)
                yield from poll.batches(may_delete=can_be_complete and self._producer.delete_missing)
                read.complete = poll.is_full and can_be_complete
