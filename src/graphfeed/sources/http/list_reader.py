"""Reads a list from end to end without missing a record, either at a page boundary or in a tie on the cursor."""

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
import xxhash

from graphfeed.config.http import Listing
from graphfeed.config.producer import Producer
from graphfeed.errors import SourceError
from graphfeed.records.batches import Batch, Read, Row, insert_columns
from graphfeed.records.sizes import cut_by_bytes
from graphfeed.sources.http.children import ChildRequests
from graphfeed.sources.http.cursor import CursorCodec, CursorValue, Window
from graphfeed.sources.http.endpoint import Endpoint, LoopDetector, Page
from graphfeed.sources.http.pagination import more_than_one_page
from graphfeed.sources.http.parents import Parent
from graphfeed.sources.http.request import PreparedRequest, UnsafeValue
from graphfeed.sources.http.retry import CircuitBreaker

_MAX_PASSES = 3


class _UnstablePage(NamedTuple):
    """A numbered page that was read. A record can still move onto it from a later page, and so be missed."""

    request: PreparedRequest
    place: str
    keys_hash: int
    parent: Parent


class ListReader:
    """Reads the lists of one poll. It notes failures in `read`, and the highest cursor value so far in `highest`."""

    def __init__(
        self, producer: Producer, endpoint: Endpoint, children: ChildRequests, codec: CursorCodec | None, read: Read
    ) -> None:
        assert producer.http is not None
        self._http = http = producer.http
        self._endpoint, self._children, self._codec = endpoint, children, codec
        self._format, self._deletes = endpoint.formats.own, producer.delete_missing
        fields = list(producer.fields)
        versions = [name for name in (producer.version, http.cursor and http.cursor.field) if name]
        self._key = itemgetter(*map(fields.index, producer.key))
        self._key_and_version = itemgetter(*map(fields.index, [*producer.key, *versions]))
        self._from_parent = {fields.index(name): name for name in fields if producer.fields[name].from_}
        self._named_by_value = tuple(
            f"{name}." for name, listing in http.each.items() if isinstance(listing, Listing) and listing.value
        )
        self._pool = ThreadPoolExecutor(http.concurrency)
        self._list_breaker, self._child_breaker = CircuitBreaker(), CircuitBreaker()
        self.read = read
        self.highest: CursorValue | None = None

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def batches(self, parent: Parent, windows: Iterable[Window]) -> Iterator[Batch]:
        """One parent's records. Under `each`, a failure is noted for that parent and is not raised."""
        codec, paginate = self._codec, self._http.paginate
        try:
            with self._list_breaker.attempt() as retry:
                for window in windows:
                    self.read.is_unstable |= window.high is not None
                    if codec and codec.config.param and not paginate:
                        yield from self._page_by_cursor(codec, parent, window, retry)
                    else:
                        yield from self._read_until_stable(parent, window, retry)
        except SourceError as error:
            if not parent.key:
                raise
            self.read.failed[parent.key] = parent.describe(error)

    def _batch(self, records: list[Any], origin: str, parent: Parent) -> Batch:
        batch = self._format.batch(records, origin)
        if self._from_parent:
            size = len(batch.rows)
            insert_columns(batch, {index: [parent.cells[name]] * size for index, name in self._from_parent.items()})
        return batch

    def _read_until_stable(self, parent: Parent, window: Window, retry: bool) -> Iterator[Batch]:
        """Under `recheck`, fetch the unstable pages once more, and read the list again if any of them has changed."""
        paginate = self._http.paginate
        recheck = paginate and (self._codec is not None if paginate.recheck is None else paginate.recheck)
        for number in range(1, _MAX_PASSES + 1):
            unstable = yield from self._read_pages(parent, window, retry)
            if not recheck or number == _MAX_PASSES or all(list(self._pool.map(self._is_unchanged, unstable))):
                return

    def _read_pages(self, parent: Parent, window: Window, retry: bool) -> Generator[Batch, None, list[_UnstablePage]]:
        values = parent.values | (self._codec.values(window.low, window.high) if self._codec else {})
        loop_detector, pages_with_records = LoopDetector(), 0
        unstable: list[_UnstablePage] = []
        for page in self._endpoint.pages(values, parent.labels, retry=retry):
            if page.is_anonymous and self._deletes:
                cause = "this origin is sent no credentials, so the page may lack records, which would be deleted"
                raise SourceError(f"{page.place}: {cause}; if it is the same API, list it in `trust`")
            batch = self._batch(page.records, f"{page.place} #", parent)
            if not loop_detector.is_new(page, _hash(map(self._key_and_version, batch.rows))):
                continue
            pages_with_records += bool(page.records)
            if page.is_unstable:
                self.read.is_unstable = True
                unstable.append(_UnstablePage(page.request, page.place, self._hash_keys(batch.rows), parent))
            yield from self._deliver(page, batch, parent)
            if self._codec and window.low and self._codec.has_passed(window.low, batch.rows):
                return unstable
        if pages_with_records == 1 and len(batch.rows) in self._endpoint.page_sizes:
            self._endpoint.warn_of_full_page(page)
        return unstable

    def _is_unchanged(self, earlier: _UnstablePage) -> bool:
        page = self._endpoint.fetch(earlier.request, earlier.place)
        return self._hash_keys(self._batch(page.records, "", earlier.parent).rows) == earlier.keys_hash

    def _page_by_cursor(self, codec: CursorCodec, parent: Parent, window: Window, retry: bool) -> Iterator[Batch]:
        """Without `paginate`, the server may still cap a response. So ask again from just below its highest value."""

        def fetch_from(since: CursorValue | None) -> tuple[Page, Batch, set[bytes]]:
            values = parent.values | codec.values(since, window.high)
            page = self._endpoint.first_page(values, parent.labels, retry=retry)
            batch = self._batch(page.records, f"{page.place} #", parent)
            return page, batch, {msgspec.json.encode(self._key_and_version(row)) for row in batch.rows}

        low, total, requested_sizes = window.low, None, self._endpoint.page_sizes
        previous: set[bytes] = set()  # The records of the last response that brought new ones.
        previous_size = server_cap = delivered = 0
        while True:
            page, batch, current = fetch_from(low)
            size, new, signals = len(batch.rows), current - previous, page.info.signals
            if page.ignored_status and previous:
                raise SourceError(f"{page.place}: the server answered {page.ignored_status} mid-list; check the server")
            if new or not previous:
                yield from self._deliver(page, batch, parent)
            delivered += len(new)
            # Some APIs count all records whatever the filter, so only an unfiltered request has a total to reach.
            if not previous and low is None and window.high is None:
                total = signals.total

            cursors = codec.values_in(batch.rows)
            if not cursors:
                if not page.ignored_status and (signals.flags or page.records or low is None):
                    self._endpoint.require_one_page(page.info, page.records, page.place)
                return
            if size in requested_sizes or more_than_one_page(page.info):
                _require_oldest_first(cursors, page)
            highest = max(cursors)
            if new:
                if previous and size == previous_size > 1:
                    server_cap = size
                previous, previous_size, low = current, size, codec.add_ticks(highest, -1)
                continue

            # Nothing is new. Either the list has ended, or records with one cursor value fill the whole response.
            below_total = total and signals.total and delivered < total.value and size < signals.total.value
            says_more = signals.flags or (size >= previous_size and signals.next_page) or below_total
            is_full = size in requested_sizes or size == server_cap or says_more
            if size < previous_size and not is_full:
                return
            if low and min(cursors) <= low < highest:
                low = highest  # The filter is inclusive, so asking from one tick lower only wastes room.
            elif is_full or fetch_from(codec.add_ticks(highest, 1))[2] - previous:
                hint = "add `paginate`, or ask for larger pages"
                raise SourceError(f"{page.place}: a full response of {size} records ties on the cursor; {hint}")
            else:
                return

    def _deliver(self, page: Page, batch: Batch, parent: Parent) -> Iterator[Batch]:
        if page.ignored_status:
            place = self._endpoint.template.place_with(parent.labels)
            self.read.ignored[parent.key] = parent.describe(f"{place} answered {page.ignored_status}")
        else:
            parent.answered = True
        if self._http.children:
            batch = self._with_children(page.records, batch, parent)
        if self._codec and (highest := self._codec.highest(batch.rows)):
            self.highest = max(self.highest or highest, highest)
        batch.parent = parent.key
        if batch.rows:
            yield from cut_by_bytes(batch)

    def _with_children(self, records: list[Any], plain: Batch, parent: Parent) -> Batch:
        """A record whose children cannot be fetched is rejected and loses its grants, since they may be its readers."""
        wanted = [index for index, row in enumerate(plain.rows) if not self._was_delivered(row, parent)]
        records = [records[index] for index in wanted]
        errors = list(self._pool.map(lambda record: self._fetch_children(record, parent), records))
        batch = self._batch(records, plain.origin, parent)
        batch.marks = [index + 1 for index in wanted]
        for index, error in enumerate(errors):
            if isinstance(error, UnsafeValue):
                batch.broken[index] = f"no child request can be made: {error}"
            elif error:
                batch.broken[index] = f"a child request failed: {error}"
                if self._codec:
                    row = plain.rows[wanted[index]]
                    parent.failed_records[f"{self._hash_keys([row]):x}"] = self._codec.highest([row])
        return batch

    def _fetch_children(self, record: Any, parent: Parent) -> SourceError | None:
        # If the listing `repo` has a `value`, then {{repo.id}} is first of all a path in the record.
        outer = {name: value for name, value in parent.values.items() if not name.startswith(self._named_by_value)}
        try:
            with self._child_breaker.attempt() as retry:
                self._children.add_to(record, outer, parent.values, retry)
        except SourceError as error:
            return error
        return None

    def _was_delivered(self, row: Row, parent: Parent) -> bool:
        """Whether an earlier poll delivered this row, when the list is reread for a few failed records."""
        if not (self._codec and parent.skip_below) or f"{self._hash_keys([row]):x}" in parent.keys_to_retry:
            return False
        cursor = self._codec.highest([row])
        return cursor is not None and cursor < parent.skip_below

    def _hash_keys(self, rows: list[Row]) -> int:
        return _hash(map(self._key, rows))


def _require_oldest_first(cursors: list[CursorValue], page: Page) -> None:
    if cursors != sorted(cursors):
        order = "the newest first" if cursors[0] > cursors[-1] else "its records out of order"
        hint = "add `paginate`, or ask for the oldest first"
        raise SourceError(f"{page.place}: the response is full and lists {order}; {hint}")


def _hash(values: Iterable[Any]) -> int:
    return xxhash.xxh3_64_intdigest(msgspec.json.encode(list(values)))
