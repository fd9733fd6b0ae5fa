"""An HTTP API or dump as a source: checks its definition, and decides what kind of read each poll is."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from graphfeed.config.base import ConfigError, unknown
from graphfeed.config.producer import Producer
from graphfeed.records.batches import Batch, Position, Read
from graphfeed.sources.http.calls import check_url
from graphfeed.sources.http.children import Children
from graphfeed.sources.http.client import Client
from graphfeed.sources.http.cursor import Scale
from graphfeed.sources.http.dump import Dump
from graphfeed.sources.http.listing import Lister, Progress
from graphfeed.sources.http.parents import Parents
from graphfeed.sources.http.polling import CursorPoll, Poll
from graphfeed.sources.http.replies import Formats
from graphfeed.sources.http.walk import Endpoint


class HttpSource:
    """The constructor sends nothing, and raises ConfigError for a wrong definition."""

    def __init__(self, producer: Producer, folder: Path, where: str, stop: threading.Event) -> None:
        if producer.http is None:
            raise ConfigError("the producer has no `http` section")
        self._http = http = producer.http
        self._deletes = producer.delete_missing
        check_url(http.url, "http", "url")
        for url in http.trust:
            check_url(url, "http", "trust")
        formats = Formats(producer, folder, where)
        self._client = client = Client(http, folder, stop)
        cursor = http.cursor
        self._scale = Scale(producer, cursor) if cursor else None
        sent = (cursor.param, cursor.end_param) if cursor else ()
        endpoint = Endpoint(http, producer.records, client, formats, ("http",), sent=sent)
        for name in endpoint.needs - http.each.keys():
            valid = [*http.each, *filter(None, [*sent, http.paginate.sent_as if http.paginate else None])]
            raise ConfigError(unknown("placeholder", name, valid), "http")
        if http.each and self._scale and not self._scale.timed:
            raise ConfigError("lists cannot share an int cursor; use a time, or one producer a list", "http", "each")
        self._parents = Parents(http, client, formats)
        if producer.delete_missing and cursor and cursor.start and not cursor.nothing_before:
            cure = "remove `start`, or say `nothing_before: true` if no record is older"
            raise ConfigError(f"a read from `start` cannot tell what was deleted; {cure}", "http", "cursor", "start")
        children = Children(http, client, formats, http.url, ("http",))
        self._lister = Lister(producer, http, endpoint, children, formats.own, self._scale)
        is_list = http.paginate or cursor or http.children or http.each or http.fail_when or http.empty_when
        # A GraphQL reply may name its errors after its data, so it is read whole before any record is used.
        self._dump = None if is_list or endpoint.inspector.is_graphql else Dump(endpoint, client, formats, stop)

    def read(self, position: Position | None) -> Read:
        paginate, position = self._http.paginate, position or {}
        full = self._is_full(position)
        read = Read(iter(()), full and self._lists_all(), bool(paginate and (paginate.page or paginate.offset)))
        read.batches = self._dump.batches(read, position) if self._dump else self._lists(read, position, full)
        return read

    def close(self) -> None:
        self._client.close()

    def _is_full(self, position: Position) -> bool:
        cursor = self._http.cursor
        if not (cursor and self._scale and self._scale.restored(position)):
            return True
        return not 0 <= time.time() - position.get("full_read", 0) < cursor.full_every

    def _lists_all(self) -> bool:
        cursor = self._http.cursor
        return not (cursor and cursor.start) or cursor.nothing_before

    def _lists(self, read: Read, position: Position, full: bool) -> Iterator[Batch]:
        now = time.time_ns() // 1000
        pool = ThreadPoolExecutor(self._http.concurrency)
        progress = Progress(read, pool)
        try:
            parents = self._parents.find(read)
            may_complete = self._lists_all() and not read.failed
            read.complete &= may_complete
            if self._scale is None:
                yield from Poll(self._lister, parents, progress).batches()
                return
            may_delete = may_complete and self._deletes
            poll = CursorPoll(
                self._lister, parents, progress, self._scale, position, now, full=full, may_delete=may_delete
            )
            yield from poll.batches()
            read.complete = poll.full and may_complete
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
