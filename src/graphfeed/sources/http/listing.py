"""Reads one list from end to end, so that no record is passed over: not at a page's edge, and not in a tie."""

import logging
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
import xxhash

from graphfeed.config.http import Http
from graphfeed.config.producer import Producer
from graphfeed.errors import SourceError
from graphfeed.formats.base import Format
from graphfeed.records.batches import Batch, Read, Row
from graphfeed.records.sizes import cut_by_bytes
from graphfeed.sources.http.breaker import Breaker
from graphfeed.sources.http.calls import Call, Unsendable
from graphfeed.sources.http.children import Children
from graphfeed.sources.http.cursor import Mark, Scale
from graphfeed.sources.http.paging import more_than_one_page, size_params
from graphfeed.sources.http.parents import Parent
from graphfeed.sources.http.walk import Endpoint, Page, Repeats

log = logging.getLogger(__name__)

_WALKS = 3


@dataclass(slots=True)
class Progress:
    """What one read has learnt so far."""

    read: Read
    pool: ThreadPoolExecutor
    highest: Mark | None = None
    breaker: Breaker = field(default_factory=Breaker)
    """For the child requests."""


class Retry(NamedTuple):
    """A read that goes back for a few records passes over all others whose cursor field is `below` this value."""

    below: int
    keys: frozenset[str]


class Job:
    """The reading of one parent's list in one poll."""

    def __init__(self, parent: Parent) -> None:
        self.parent, self.key = parent, parent.key
        self.patient = True
        self.retry: Retry | None = None
        self.answered = False
        """A request was answered with a list, and not with a status in `ignore`."""
        self.unfilled: dict[str, Mark | None] = {}
        """The records whose child request failed: by a hash of their key, their cursor field."""


class _Passed(NamedTuple):
    call: Call
    place: str
    digest: int
    keys: int


class Lister:
    def __init__(
        self,
        producer: Producer,
        http: Http,
        endpoint: Endpoint,
        children: Children,
        format: Format,
        scale: Scale | None,
    ) -> None:
        self._http, self._endpoint, self._children, self._format, self._scale = http, endpoint, children, format, scale
        names = list(producer.fields)
        rising = [name for name in (producer.version, http.cursor and http.cursor.field) if name]
        self._key = itemgetter(*map(names.index, producer.key))
        self._identity = itemgetter(*map(names.index, [*producer.key, *rising]))
        self._page_sizes = set(size_params(http).values())
        self._deletes, self._warned = producer.delete_missing, False

    def batches(self, job: Job, low: Mark | None, high: Mark | None, progress: Progress) -> Iterator[Batch]:
        scale, http = self._scale, self._http
        if scale and http.cursor and http.cursor.param and not http.paginate:
            yield from self._by_cursor(scale, job, low, high, progress)
            return
        recheck = http.paginate and (bool(scale) if http.paginate.recheck is None else http.paginate.recheck)
        for walk in range(1, _WALKS + 1):
            passed = yield from self._by_pages(job, low, high, progress)
            if not recheck or walk == _WALKS or all(list(progress.pool.map(self._unmoved, passed))):
                return

    def _by_pages(
        self, job: Job, low: Mark | None, high: Mark | None, progress: Progress
    ) -> Generator[Batch, None, list[_Passed]]:
        """Returns the pages onto which a record could have slid after they were read."""
        scale, cursor = self._scale, self._http.cursor
        values = job.parent.values | (scale.values(low, high) if scale else {})
        repeats, filled = Repeats(), 0
        passed: list[_Passed] = []
        for page in self._endpoint.pages(values, job.parent.labels, patient=job.patient):
            if page.anonymous and self._deletes:
                cause = "this origin is sent no credentials, so the page may lack records, which would be deleted"
                raise SourceError(f"{page.place}: {cause}; if it is the same API, list it in `trust`")
            batch = self._format.batch(page.records, f"{page.place} #")
            if not repeats.is_new(page, _digest(list(map(self._identity, batch.rows)))):
                continue
            filled += bool(page.records)
            if page.slippery:
                progress.read.slippery = True
                passed.append(_Passed(page.call, page.place, page.digest, self._keys(batch.rows)))
            yield from self._deliver(page, batch, job, progress)
            if scale and low and cursor and cursor.newest_first:
                marks = scale.marks(batch.rows)
                # A page in another order shows that newer records may follow it.
                if marks and marks[0].value < low.value and all(a.value >= b.value for a, b in pairwise(marks)):
                    return passed
        if filled == 1 and len(batch.rows) in self._page_sizes and not self._warned:
            self._warned = True
            log.warning("%s: the page is full, yet leads to no other; if there are more, check `paginate`", page.place)
        return passed

    def _unmoved(self, passed: _Passed) -> bool:
        page = self._endpoint.fetch(passed.call, passed.place, known=passed.digest)
        return page.digest == passed.digest or self._keys(self._format.batch(page.records, "").rows) == passed.keys

    def _by_cursor(
        self, scale: Scale, job: Job, low: Mark | None, high: Mark | None, progress: Progress
    ) -> Iterator[Batch]:
        """With no paging, the server may still cap a reply. Ask again from just below its highest value."""

        def ask(since: Mark | None) -> tuple[Page, Batch, set[bytes]]:
            values = job.parent.values | scale.values(since, high)
            page = self._endpoint.first_page(values, job.parent.labels, patient=job.patient)
            batch = self._format.batch(page.records, f"{page.place} #")
            return page, batch, set(map(msgspec.json.encode, map(self._identity, batch.rows)))

        known: set[bytes] = set()
        previous = cap = count = 0
        first_total = None
        asked = self._page_sizes
        while True:
            page, batch, rows = ask(low)
            size, fresh = len(batch.rows), bool(rows - known)
            signs = page.seen.signs
            if page.ignored and known:
                raise SourceError(f"{page.place}: the server answered {page.ignored} in mid-list; check the server")
            if fresh or not known:
                yield from self._deliver(page, batch, job, progress)
            # Some APIs count all records whatever the filter, so only a request without one has a total to reach.
            if not known and low is None and high is None:
                first_total = signs.total
            count += len(rows - known)
            marks = scale.marks(batch.rows)
            if not marks:
                if not page.ignored and (signs.flags or page.records or low is None):
                    self._endpoint.require_one_page(page.seen, page.records, page.place)
                return
            top = max(marks, key=lambda mark: mark.value)
            tick = scale.tick(top)
            is_short = first_total and signs.total and count < first_total.value and size < signs.total.value
            says_more = signs.flags or (size >= previous and signs.onward) or is_short
            full = size in asked or size == cap or says_more
            if (size in asked or more_than_one_page(page.seen)) and any(a.value > b.value for a, b in pairwise(marks)):
                cure = "add `paginate`, or ask for the oldest first"
                order = "the newest first" if marks[0].value > marks[-1].value else "its records out of order"
                raise SourceError(f"{page.place}: the reply is full and lists {order}; {cure}")
            if not fresh:
                if size < previous and not full:
                    return
                if low and min(mark.value for mark in marks) <= low.value < top.value:
                    low = top  # The filter is inclusive, so the tick below only takes up room.
                    continue
                if full or (ask(Mark(top.value + tick, top.like))[2] - known):
                    cure = "add `paginate`, or ask for larger pages"
                    raise SourceError(f"{page.place}: a full reply of {size} records ties on the cursor; {cure}")
                return
            if known and size == previous > 1:
                cap = size
            known, previous, low = rows, size, scale.before(top)

    def _deliver(self, page: Page, batch: Batch, job: Job, progress: Progress) -> Iterator[Batch]:
        if page.ignored:
            place = self._endpoint.template.place_with(job.parent.labels)
            progress.read.ignored[job.key] = job.parent.named(f"{place} answered {page.ignored}")
        else:
            job.answered = True
        if self._http.children:
            batch = self._with_children(page.records, batch, job, progress)
        mark = self._scale.highest(batch.rows) if self._scale else None
        if mark and (progress.highest is None or mark.value > progress.highest.value):
            progress.highest = mark
        batch.parent = job.key
        if batch.rows:
            yield from cut_by_bytes(batch)

    def _with_children(self, records: list[Any], bare: Batch, job: Job, progress: Progress) -> Batch:
        """A record whose children cannot be fetched is broken: they may be its readers, so it must be closed."""
        wanted = [index for index, row in enumerate(bare.rows) if self._is_wanted(row, job.retry)]
        records = [records[index] for index in wanted]
        errors = self._children.fill(records, job.parent.values, progress.pool, progress.breaker)
        batch = self._format.batch(records, bare.origin)
        batch.marks = [index + 1 for index in wanted]
        for index, error in errors.items():
            if isinstance(error, Unsendable):
                batch.broken[index] = f"no child request can be made: {error}"
                continue
            batch.broken[index] = f"a child request failed: {error}"
            if self._scale:
                row = bare.rows[wanted[index]]
                job.unfilled[self._key_hash(row)] = self._scale.highest([row])
        return batch

    def _is_wanted(self, row: Row, retry: Retry | None) -> bool:
        if retry is None or self._scale is None or self._key_hash(row) in retry.keys:
            return True
        mark = self._scale.highest([row])
        return mark is None or mark.value >= retry.below

    def _key_hash(self, row: Row) -> str:
        return f"{self._keys([row]):x}"

    def _keys(self, rows: list[Row]) -> int:
        return _digest(list(map(self._key, rows)))


def _digest(values: object) -> int:
    return xxhash.xxh3_64_intdigest(msgspec.json.encode(values))
