"""Pagination: works out the next page from the current one, without any I/O.

A list ends only when nothing in its responses says that there is more. Servers that check permissions after they have
cut a page send short and empty pages in the middle of a list, so neither of those marks the end by itself.
"""

import contextlib
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit, urlunsplit

from graphfeed import limits
from graphfeed.config.http import Paginate, Request
from graphfeed.errors import SourceError
from graphfeed.sources.http.request import UnsafeValue, Unset, resolve
from graphfeed.sources.http.signals import LINK_HEADER, Metadata, Signals, disregards, next_link, query, whole_number

_NUMBERED = re.compile(
    r"[?&/](?:p|page(?:_?no|_?num(?:ber)?|_?index)?|\$?skip|from|start\w*|\w*offset)[=/]\d+(?:&|/|$)"
)
_CURSOR_PARAM = re.compile(r"(starting_|page\[)?(after|before|cursor)\]?|page_?(token|info)|\$skiptoken", re.IGNORECASE)
_SIZE = re.compile(r"limit|size|per_?page|count|max|rows|top$|first|take|^num", re.IGNORECASE)


class PagingState(NamedTuple):
    """How far a list has been read, before the next request."""

    value: Any
    """The token, page number, offset or link to send."""
    pages: int = 0
    records: int = 0
    empty_pages_in_a_row: int = 0
    largest_page: int = 0
    has_gaps: bool = False
    """A short page was followed by more records, which shows that the server hides some."""
    covered: int = 0
    """How many entries of the server's list the pages have covered, including hidden records."""
    total: Metadata | None = None
    """The lowest total so far. If the list grows while it is read, only that many records are required."""
    is_promised: bool = False
    """The previous page linked to this one, or said that there is more."""


class PageInfo(NamedTuple):
    """What pagination needs to know about a page."""

    url: str
    headers: Mapping[str, str]
    value_at: Callable[[str], Any]
    record_count: int
    """How many records the server sent, before any filter in the records path."""
    signals: Signals


def is_true(value: Any) -> bool:
    """XML and headers have only text, so "false" must count as false."""
    return value.strip().lower() not in ("", "false", "0", "no") if isinstance(value, str) else bool(value)


def size_params(config: Request) -> dict[str, int]:
    """The parameters of a request that look like a page size."""
    body = config.body if isinstance(config.body, dict) else config.form or {}
    sizes = {name: whole_number(value) for name, value in (query(config.url) | config.params | body).items()}
    return {name: size for name, size in sizes.items() if size and _SIZE.search(name)}


def more_than_one_page(page: PageInfo) -> Metadata | None:
    """The signal, if there is one, that a response is not the whole list."""
    signals = page.signals
    if signal := _next_page_signal(page, None):
        return signal
    if signals.total and signals.total.value > page.record_count:
        return signals.total
    return signals.pages if signals.pages and signals.pages.value > 1 else None


class Paginator:
    def __init__(self, config: Request, paginate: Paginate) -> None:
        self._paginate, self._disregard = paginate, config.disregard
        self._requested_size = max(size_params(config).values(), default=0)
        # A `start` of 1 means that offsets count from 1. Any higher start skips the records or pages before it.
        start = paginate.start if paginate.is_numbered and isinstance(paginate.start, int) else 0
        self._first_offset = 1 if start == 1 else 0
        self._skipped_pages = max(start - 1, 0) if paginate.page else 0

    def first_state(self) -> PagingState:
        if self._paginate.start is not None:
            return PagingState(self._paginate.start)
        return PagingState({"page": 1, "offset": 0}.get(self._paginate.style, Unset()))

    def next_state(self, state: PagingState, page: PageInfo) -> PagingState | None:
        """The state for the next request, or None at the end. Raises SourceError if the responses deny that end."""
        state, has_more = self._count_page(state, page), self._configured_flag(page)
        promise = self._promise_of_more(state, page, has_more)
        if has_more is False:
            value = None
        elif self._paginate.is_numbered:
            value = self._next_number(state, page, bool(promise))
        else:
            value = self._next_link_or_token(state, page, bool(has_more or page.signals.flags))
        if value is None and promise:
            key = f"paginate.{self._paginate.style}"
            raise SourceError(f"`{key}` finds no next page, but {promise} names one; check it")
        shortfall = self.shortfall(state, page)
        if value is None:
            if shortfall:
                raise SourceError(shortfall)
            return None
        is_promised = bool(promise) or not self._paginate.is_numbered
        if state.empty_pages_in_a_row > limits.EMPTY_PAGES:
            if shortfall and not is_promised:
                raise SourceError(shortfall)
            cause = f"the server promises more, yet sends only empty pages, past the limit of {limits.EMPTY_PAGES:,}"
            raise SourceError(f"{cause} in a row; check `paginate`, and set its `more` if the API has such a flag")
        return state._replace(value=value, is_promised=is_promised)

    def is_unstable(self, state: PagingState, first_url: str) -> bool:
        """Whether the next page is found by counting records from the list's start, as with a link to `page=2`."""
        if self._paginate.is_numbered:
            return True
        if self._paginate.token:
            return bool(_NUMBERED.search(f"?{self._paginate.param}={state.value}".lower()))
        # GitHub's links hold a cursor, and a page number that is only for display. A filter can be called `after`
        # too, but then the first request has it.
        if any(map(_CURSOR_PARAM.fullmatch, query(state.value).keys() - query(first_url).keys())):
            return False
        return bool(_NUMBERED.search(re.sub(r"page\[(\w+)\]", r"page_\1", unquote(state.value).lower())))

    def shortfall(self, state: PagingState, page: PageInfo) -> str | None:
        """An error message if ending here would fall short of a count that the responses gave."""
        pages = page.signals.pages
        if state.total and state.covered < state.total.value:
            signal, count = state.total, f"{state.records:,} of {state.total.value:,} records"
        elif pages and not self._paginate.offset and self._skipped_pages + state.pages < pages.value:
            signal, count = pages, f"{state.pages:,} of {pages.value:,} pages"
        else:
            return None
        hint = "check `paginate`, and narrow the request with `cursor.window` or `each` if the API caps its lists"
        return f"the list ended after {count}, as counted at {signal.path}; {hint}"

    def _count_page(self, state: PagingState, page: PageInfo) -> PagingState:
        size, total = page.record_count, state.total
        largest = max(state.largest_page, size)
        has_gaps = state.has_gaps or (size > 0 and state.records < state.pages * largest)
        # Past the end, many APIs give a total of 0.
        if (latest := self._total(page)) and latest.value and (total is None or latest.value < total.value):
            total = latest
        # If every page has hidden records, none is as large as requested. A much smaller page shows a server's cap.
        page_size = self._requested_size if has_gaps and largest < self._requested_size < 2 * largest else largest
        if self._paginate.offset:
            before = state.value - self._first_offset
        else:
            before = (self._skipped_pages + state.pages) * page_size
        covered = state.covered
        if size:
            covered = before + (page_size if has_gaps else size)
        elif state.is_promised and total and before < total.value:
            covered = before + page_size
        empty = 0 if size else state.empty_pages_in_a_row + 1
        return PagingState(state.value, state.pages + 1, state.records + size, empty, largest, has_gaps, covered, total)

    def _configured_flag(self, page: PageInfo) -> bool | None:
        """Whether `more` or `last` says that there are more pages. None if the response has neither."""
        paginate = self._paginate
        if paginate.more and (flag := page.value_at(paginate.more)) is not None:
            return is_true(flag)
        if paginate.last and (flag := page.value_at(paginate.last)) is not None:
            return not is_true(flag)
        return None

    def _promise_of_more(self, state: PagingState, page: PageInfo, has_more: bool | None) -> str | None:
        """The path of a value in the response that says that there is a next page."""
        if has_more:
            return self._paginate.more or self._paginate.last
        if page.signals.flags:
            return page.signals.flags[0].path
        if has_more is False or (not page.record_count and self._has_reached_count(state, page)):
            return None
        signal = _next_page_signal(page, state.value)
        return signal.path if signal else None

    def _next_number(self, state: PagingState, page: PageInfo, is_promised: bool) -> int | None:
        paginate, pages_so_far = self._paginate, self._skipped_pages + state.pages
        if paginate.page:
            value, before = int(state.value) + 1, pages_so_far * max(state.largest_page, 1)
        else:
            # No page is longer than the server's page size, so this step skips no record.
            value = self._linked_offset(state, page) or state.value + (page.record_count or state.largest_page or 1)
            before = value - self._first_offset
        if is_promised:
            return value
        total, pages = self._total(page), self._pages(page)
        if paginate.pages and pages and state.pages >= pages.value:
            return None
        if page.record_count:
            # After a gap, offset pages overlap, so their records cannot be added up.
            can_add_up = paginate.total and not (paginate.offset and state.has_gaps)
            return None if can_add_up and total and state.records >= total.value else value
        more_counted = (state.total and before < state.total.value) or (pages and pages_so_far < pages.value)
        return value if more_counted else None

    def _linked_offset(self, state: PagingState, page: PageInfo) -> int | None:
        for link in page.signals.links:
            with contextlib.suppress(UnsafeValue):
                offset = whole_number(query(resolve(page.url, link.value)).get(self._paginate.offset or ""))
                if offset and offset > state.value:
                    return offset
        return None

    def _next_link_or_token(self, state: PagingState, page: PageInfo, flag_says_more: bool) -> Any:
        paginate = self._paginate
        path = paginate.token or paginate.next_url or LINK_HEADER
        value = next_link(page.headers) if paginate.link_header else _value_or_none(page, path)
        if value is None:
            return None
        if not paginate.token:
            value = self._with_prefix(resolve(page.url, str(value)))
        if page.record_count or flag_says_more:
            return value
        is_end = page.signals.is_last or self._has_reached_count(state, page) or disregards(self._disregard, path)
        return None if is_end or _points_at_itself(page, value, state.value) else value

    def _with_prefix(self, link: str) -> str:
        prefix, parts = "/" + (self._paginate.prefix or "").strip("/"), urlsplit(link)
        if prefix == "/" or parts.path.startswith(f"{prefix}/"):
            return link
        return urlunsplit(parts._replace(path=prefix + parts.path))

    def _has_reached_count(self, state: PagingState, page: PageInfo) -> bool:
        """Whether this response's counts show that all has been read. A total named `count` may be one page's."""
        total, pages = self._total(page), self._pages(page)
        if total and total.name != "count" and 0 < total.value <= state.records:
            return True
        return bool(pages and 0 < pages.value < self._skipped_pages + state.pages)

    def _total(self, page: PageInfo) -> Metadata | None:
        return _configured_count(page, "total", self._paginate.total) or page.signals.total

    def _pages(self, page: PageInfo) -> Metadata | None:
        return _configured_count(page, "pages", self._paginate.pages) or page.signals.pages


def _value_or_none(page: PageInfo, path: str) -> Any:
    value = page.value_at(path)
    return None if value is False or value in ("", [], {}) else value


def _configured_count(page: PageInfo, key: str, path: str | None) -> Metadata | None:
    if path is None or (value := _value_or_none(page, path)) is None:
        return None
    if (number := whole_number(value)) is None:
        raise SourceError(f"the value at `paginate.{key}` is not a count; check its path")
    return Metadata(path, key, number)


def _next_page_signal(page: PageInfo, requested: Any) -> Metadata | None:
    """The first flag, link or token that announces a next page. An empty page that points at itself has none."""
    for signal in page.signals.next_page:
        if page.record_count or not _points_at_itself(page, signal.value, requested):
            return signal
    return None


def _points_at_itself(page: PageInfo, target: Any, requested: Any) -> bool:
    """Whether the link or token `target` leads back to this page, which was fetched with the value `requested`."""
    if str(target) == str(requested):
        return True
    if isinstance(target, str):
        with contextlib.suppress(UnsafeValue):
            link = resolve(page.url, target)
            return urlsplit(link).path == urlsplit(page.url).path and query(link).items() <= query(page.url).items()
    return False
