"""An HTTP API or dump as a source: what each poll asks for, and when its position may move."""

import itertools
import threading
import time
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import xxhash

from graphfeed.errors import SourceError
from graphfeed.producers import formats
from graphfeed.producers.formats.base import stream
from graphfeed.producers.http.calls import Reply, TooLarge, Transient, check_url, text
from graphfeed.producers.http.children import Children, listed
from graphfeed.producers.http.client import Client
from graphfeed.producers.http.cursor import Mark, Scale
from graphfeed.producers.http.listing import Lister, Progress
from graphfeed.producers.http.pace import http_time
from graphfeed.producers.http.walk import Endpoint
from graphfeed.producers.source import Batch, Position, Read
from graphfeed.producers.unpack import unpacking
from graphfeed.project.base import Mistake, unknown
from graphfeed.project.http import Listing
from graphfeed.project.producer import Producer


class HttpSource:
    """The constructor sends nothing, and raises Mistake for a wrong definition."""

    def __init__(self, producer: Producer, folder: Path, where: str, stop: threading.Event) -> None:
        if producer.http is None:
            raise Mistake("the producer has no `http` section")
        self._http = http = producer.http
        self._stop = stop
        check_url(http.url, "http", "url")
        for url in http.trust:
            check_url(url, "http", "trust")
        self._format = format = formats.build(producer, folder, where)
        self._client = client = Client(http, folder, stop)
        cursor = http.cursor
        self._scale = Scale(producer, cursor) if cursor else None
        sent = (cursor.param, cursor.end_param) if cursor else ()
        self._endpoint = Endpoint(http, producer.records, client, format, ("http",), sent=sent)
        for name in self._endpoint.needs - http.each.keys():
            valid = [*http.each, *filter(None, [*sent, http.paginate.sent_as if http.paginate else None])]
            raise Mistake(unknown("placeholder", name, valid), "http")
        self._listings = {
            name: Endpoint(values, values.records, client, format, ("http", "each", name), http.url)
            for name, values in http.each.items()
            if isinstance(values, Listing)
        }
        self._check_each()
        if producer.delete_missing and cursor and cursor.start and not cursor.nothing_before:
            cure = "remove `start`, or say `nothing_before: true` if no record is older"
            raise Mistake(f"a read from `start` cannot tell what was deleted; {cure}", "http", "cursor", "start")
        children = Children(http, client, format, http.url, ("http",))
        self._lister = Lister(producer, http, self._endpoint, children, format, self._scale)
        self._is_dump = not (http.paginate or cursor or http.children or http.each or http.fail_when or http.empty_when)

    def _check_each(self) -> None:
        names = list(self._http.each)
        for index, name in enumerate(names):
            if self._scale and not self._scale.timed:
                raise Mistake("lists cannot share an int cursor; use a time, or one producer a list", "http", "each")
            for needed in self._listings[name].needs - set(names[:index]) if name in self._listings else ():
                raise Mistake(unknown("placeholder", needed, names[:index]), "http", "each", name)

    def read(self, position: Position | None) -> Read:
        paginate = self._http.paginate
        read = Read(iter(()), slippery=bool(paginate and (paginate.page or paginate.offset)))
        if self._is_dump:
            read.complete = True
            read.batches = self._dump(read, position or {})
        else:
            read.complete = self._is_full(position or {}) and self._lists_all()
            read.batches = self._lists(read, position or {}, self._is_full(position or {}))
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
            lists = self._each()
            if self._scale:
                yield from self._from_cursor(self._scale, lists, position, full, now, progress)
            else:
                for values in lists:
                    yield from self._lister.batches(values, None, None, progress)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        if failures := progress.failures:
            raise SourceError(f"{failures[0]}; {len(failures):,} of the records wait for the next poll")

    def _from_cursor(
        self, scale: Scale, lists: list[dict[str, Any]], position: Position, full: bool, now: int, progress: Progress
    ) -> Iterator[Batch]:
        held = scale.restored(position)
        # A list that is new has old records, which the cursor has never covered.
        extra = {"lists": xxhash.xxh3_64_hexdigest(repr(sorted(map(text, lists))).encode())} if self._http.each else {}
        if extra.get("lists") != position.get("lists"):
            full, held, position = True, None, {}
        low = scale.start
        if held:
            low = low and Mark(low.value, held.like or low.like) if full else scale.since(held)
        windows, ahead = itertools.tee(scale.windows(low, now))
        for (since, until, covered), later in itertools.zip_longest(windows, itertools.islice(ahead, 1, None)):
            progress.read.slippery |= until is not None
            for values in lists:
                yield from self._lister.batches(values, since, until, progress)
            mark = progress.highest
            if covered is not None and since:
                mark = Mark(covered, (mark or since).like)
            if mark and scale.timed:
                mark = mark._replace(value=min(mark.value, now))
            if mark is None or (held and held.value >= mark.value):
                mark = held
            if mark and not progress.failures:
                done = int(time.time())
                full_read = done if full and later is None else position.get("full_read", done)
                moved = scale.stored(mark) | {"full_read": full_read} | extra
                if moved != position:
                    yield Batch(position=moved)

    def _each(self) -> list[dict[str, Any]]:
        """Every combination of the `each` values. A listing may use the names before it."""
        lists: list[dict[str, Any]] = [{}]
        for name, choices in self._http.each.items():
            lists = [values | {name: choice} for values in lists for choice in self._choices(name, choices, values)]
        return lists

    def _choices(self, name: str, choices: list[str] | Listing, values: dict[str, Any]) -> list[Any]:
        if not isinstance(choices, Listing):
            return choices
        endpoint = self._listings[name]
        found = [self._format.lookup(record, choices.value) for record in listed(endpoint, values)]
        if None in found:
            raise SourceError(
                f'{endpoint.template.place}: a record has no "{choices.value}"; check `each.{name}.value`'
            )
        return found

    def _dump(self, read: Read, position: Position) -> Generator[Batch, None, None]:
        """One reply holds everything, so it is streamed, and its ETag speaks for all the records."""
        call, place = self._endpoint.template.call({}), self._endpoint.template.place
        asked = {"if-none-match": position.get("etag"), "if-modified-since": position.get("modified")}
        conditions = tuple((name, value) for name, value in asked.items() if value and call.method == "GET")
        accept = [*self._http.ignore, *([304] if conditions else [])]
        reply = self._client.fetch(replace(call, headers=call.headers + conditions), place, accept, dump=True)
        if reply.file is None:
            read.complete = reply.status == 204
            if position and reply.status != 304:
                yield Batch(position={})
            return
        try:
            with reply.file, unpacking(reply.file, place, self._stop) as file:
                yield from stream(self._format, file, place, read.recall)
        except (Transient, TooLarge) as error:
            raise SourceError(f"{place}: {error}") from None
        except SourceError as error:
            raise self._endpoint.unreadable(error) from None
        if (validators := _validators(reply)) != position:
            yield Batch(position=validators)


def _validators(reply: Reply) -> Position:
    if etag := reply.headers.get("etag"):
        return {"etag": etag}
    modified, sent = (http_time(reply.headers.get(name)) for name in ("last-modified", "date"))
    # Last-Modified counts whole seconds, so it would hide a second change within the second of the reply.
    return {"modified": reply.headers["last-modified"]} if modified and sent and modified < sent - 1 else {}
