"""The paginators: pure functions from a page to the step that fetches the next one.

A list ends only where nothing in its replies says that there is more. Servers that check permissions after they
have cut a page send short and empty pages in mid-list, so neither is an end by itself.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit, urlunsplit

from graphfeed import limits
from graphfeed.config.http import Paginate, Request
from graphfeed.errors import SourceError
from graphfeed.sources.http.calls import Absent, Unsendable, resolve
from graphfeed.sources.http.metadata import LINK_HEADER, Item, next_link
from graphfeed.sources.http.signs import Signs, disregards, query, whole_number

_NUMBERED = re.compile(
    r"[?&/](?:p|page(?:_?no|_?num(?:ber)?|_?index)?|\$?skip|from|start\w*|\w*offset)[=/]\d+(?:&|/|$)"
)
_CURSOR_PARAM = re.compile(r"(starting_|page\[)?(after|before|cursor)\]?|page_?(token|info)|\$skiptoken", re.IGNORECASE)
_SIZE = re.compile(r"limit|size|per_?page|count|max|rows|top$|first|take|^num", re.IGNORECASE)


class Step(NamedTuple):
    """Where a walk stands before a request."""

    value: Any
    """The token, page number, offset or link to send."""
    pages: int = 0
    records: int = 0
    empties: int = 0
    """How many of the latest pages were empty."""
    largest: int = 0
    """The most records that one page has had."""
    has_gaps: bool = False
    """Records have followed a short page, so the server hides some."""
    reached: int = 0
    """How many places in the server's list the pages have covered, hidden records included."""
    total: Item | None = None
    """The lowest total so far. A list that grows during a walk owes it no more than that."""
    promised: bool = False
    """The page before named this one, or said that there is more."""


class Seen(NamedTuple):
    """What a paginator may know of a page."""

    url: str
    headers: Mapping[str, str]
    value: Callable[[str], Any]
    records: int
    """How many records the server sent, before any filter in the records path."""
    signs: Signs


def true(value: Any) -> bool:
    """XML and headers have only text."""
    return value.strip().lower() not in ("", "false", "0", "no") if isinstance(value, str) else bool(value)


def size_params(request: Request) -> dict[str, int]:
    """The parameters of a request that look like a page size."""
    body = request.body if isinstance(request.body, dict) else request.form or {}
    given = query(request.url) | request.params | body
    return {name: size for name, value in given.items() if _SIZE.search(name) and (size := whole_number(value))}


def more_than_one_page(page: Seen) -> Item | None:
    """What shows that a reply is not the whole list."""
    signs = page.signs
    onward = [sign for sign in signs.onward if page.records or not _names_this_page(sign.value, None, page)]
    if onward:
        return onward[0]
    if signs.total and signs.total.value > page.records:
        return signs.total
    if signs.pages and signs.pages.value > 1:
        return signs.pages
    return None


class Paginator:
    def __init__(self, request: Request, paginate: Paginate) -> None:
        self._paginate, self._disregard = paginate, request.disregard
        self._asked_size = max(size_params(request).values(), default=0)
        self._is_numbered = paginate.way in ("page", "offset")
        # An offset that starts at 1 counts from 1. Any higher start skips the records or pages before it.
        start = paginate.start if self._is_numbered and isinstance(paginate.start, int) else 0
        self._first_offset = 1 if start == 1 else 0
        self._skipped_pages = max(start - 1, 0) if paginate.page else 0

    def first(self) -> Step:
        paginate = self._paginate
        if paginate.start is not None:
            return Step(paginate.start)
        return Step({"page": 1, "offset": 0}.get(paginate.way, Absent()))

    def slippery(self, step: Step, first_url: str) -> bool:
        """Whether the step counts records from the list's start, as a link with `page=2` does too."""
        if self._is_numbered:
            return True
        if self._paginate.token:
            return bool(_NUMBERED.search(f"?{self._paginate.param}={step.value}".lower()))
        # GitHub's links hold a cursor, and a page number that is only for display. A filter can be called `after`
        # too, but then the first request has it.
        if any(map(_CURSOR_PARAM.fullmatch, query(step.value).keys() - query(first_url).keys())):
            return False
        return bool(_NUMBERED.search(re.sub(r"page\[(\w+)\]", r"page_\1", unquote(step.value).lower())))

    def following(self, step: Step, page: Seen) -> Step | None:
        """The next step, or None at the end. Raises SourceError at an end that the replies contradict."""
        done, more = self._count(step, page), self._more(page)
        promise = self._promise(step, done, page, more)
        if more is False:
            value = None
        elif self._is_numbered:
            value = self._next_number(done, page, bool(promise))
        else:
            value = self._next_name(done, page, bool(more or page.signs.flags))
        if value is None:
            if promise:
                raise SourceError(
                    f"`paginate.{self._paginate.way}` finds no next page, but {promise} names one; check it"
                )
            self.require_whole(done, page)
            return None
        promised = bool(promise) or not self._is_numbered
        if done.empties > limits.EMPTY_PAGES:
            if not promised:
                self.require_whole(done, page)
            cause = f"the server promises more, yet sends only empty pages, past the limit of {limits.EMPTY_PAGES:,}"
            raise SourceError(f"{cause} in a row; check `paginate`, and set its `more` if the API has such a flag")
        return done._replace(value=value, promised=promised)

    def require_whole(self, done: Step, page: Seen) -> None:
        """Raises SourceError if the walk ends short of a count that the replies gave."""
        pages = page.signs.pages
        if done.total and done.reached < done.total.value:
            sign, short = done.total, f"{done.records:,} of {done.total.value:,} records"
        elif pages and not self._paginate.offset and self._skipped_pages + done.pages < pages.value:
            sign, short = pages, f"{done.pages:,} of {pages.value:,} pages"
        else:
            return
        cure = "check `paginate`, and narrow the request with `cursor.window` or `each` if the API caps its lists"
        raise SourceError(f"the list ended after {short}, as counted at {sign.path}; {cure}")

    def _count(self, step: Step, page: Seen) -> Step:
        """The step with this page counted in."""
        size, total = page.records, step.total
        largest = max(step.largest, size)
        has_gaps = step.has_gaps or (size > 0 and step.records < step.pages * largest)
        # Past the end, many APIs give a total of 0.
        if (latest := self._total(page)) and latest.value and (total is None or latest.value < total.value):
            total = latest
        # Where every page lacks some records, none shows the page size. A much smaller page shows a cap instead.
        span = self._asked_size if has_gaps and largest < self._asked_size < 2 * largest else largest
        before = step.value - self._first_offset if self._paginate.offset else (self._skipped_pages + step.pages) * span
        reached = step.reached
        if size:
            reached = before + (span if has_gaps else size)
        elif step.promised and total and before < total.value:
            reached = before + span
        empties = 0 if size else step.empties + 1
        return Step(step.value, step.pages + 1, step.records + size, empties, largest, has_gaps, reached, total)

    def _more(self, page: Seen) -> bool | None:
        """What the configured flag says. None if the reply does not have it."""
        paginate = self._paginate
        if paginate.more and (flag := page.value(paginate.more)) is not None:
            return true(flag)
        if paginate.last and (flag := page.value(paginate.last)) is not None:
            return not true(flag)
        return None

    def _promise(self, step: Step, done: Step, page: Seen, more: bool | None) -> str | None:
        """The path of something in the reply that says that there is a next page."""
        signs = page.signs
        if more:
            return self._paginate.more or self._paginate.last
        if signs.flags:
            return signs.flags[0].path
        if more is False or (not page.records and self._is_counted_out(done, page)):
            return None
        for sign in signs.onward:
            if page.records or not _names_this_page(sign.value, step.value, page):
                return sign.path
        return None

    def _next_number(self, done: Step, page: Seen, promised: bool) -> int | None:
        paginate = self._paginate
        if paginate.page:
            value, before = done.value + 1, (self._skipped_pages + done.pages) * max(done.largest, 1)
        else:
            # No page is longer than the server's page size, so this passes no record.
            value = self._linked_offset(done, page) or done.value + (page.records or done.largest or 1)
            before = value - self._first_offset
        if promised:
            return int(value)
        total, pages = self._total(page), self._pages(page)
        if paginate.pages and pages and done.pages >= pages.value:
            return None
        if page.records:
            # After a gap, pages by offset overlap, so their records cannot be added up.
            is_exact = paginate.total and total and not (paginate.offset and done.has_gaps)
            return None if is_exact and total and done.records >= total.value else int(value)
        remain = (done.total and before < done.total.value) or (
            pages and self._skipped_pages + done.pages < pages.value
        )
        return int(value) if remain else None

    def _linked_offset(self, done: Step, page: Seen) -> int | None:
        for link in page.signs.links:
            offset = whole_number(query(_resolved(page.url, link.value)).get(self._paginate.offset or ""))
            if offset and offset > done.value:
                return offset
        return None

    def _next_name(self, done: Step, page: Seen, flagged: bool) -> Any:
        """The next page's link or token."""
        paginate = self._paginate
        path = paginate.token or paginate.next_url or LINK_HEADER
        value = next_link(page.headers) if paginate.link_header else _single(page, path)
        if value is None:
            return None
        if not paginate.token:
            value = self._with_prefix(resolve(page.url, str(value)))
        if page.records or flagged:
            return value
        is_end = page.signs.is_last or self._is_counted_out(done, page) or disregards(self._disregard, path)
        return None if is_end or _names_this_page(value, done.value, page) else value

    def _with_prefix(self, link: str) -> str:
        prefix, parts = "/" + (self._paginate.prefix or "").strip("/"), urlsplit(link)
        if prefix == "/" or parts.path.startswith(f"{prefix}/"):
            return link
        return urlunsplit(parts._replace(path=prefix + parts.path))

    def _is_counted_out(self, done: Step, page: Seen) -> bool:
        """Whether this reply's own counts show that all has been read. `count` may be a page's, so it cannot."""
        total, pages = self._total(page), self._pages(page)
        if total and total.name != "count" and 0 < total.value <= done.records:
            return True
        return bool(pages and 0 < pages.value < self._skipped_pages + done.pages)

    def _total(self, page: Seen) -> Item | None:
        return _configured_count(page, "total", self._paginate.total) or page.signs.total

    def _pages(self, page: Seen) -> Item | None:
        return _configured_count(page, "pages", self._paginate.pages) or page.signs.pages


def _single(page: Seen, path: str | None) -> Any:
    value = page.value(path) if path else None
    return None if value is False or value in ("", [], {}) else value


def _configured_count(page: Seen, key: str, path: str | None) -> Item | None:
    value = _single(page, path)
    if path is None or value is None:
        return None
    if (number := whole_number(value)) is None:
        raise SourceError(f"the value at `paginate.{key}` is not a count; check its path")
    return Item(path, key, number)


def _resolved(base: str, link: str) -> str:
    try:
        return resolve(base, link)
    except Unsendable:
        return ""


def _names_this_page(name: Any, sent: Any, page: Seen) -> bool:
    """Whether a link or token leads back to the page that it came with."""
    if str(name) == str(sent):
        return True
    link = _resolved(page.url, name) if isinstance(name, str) else ""
    if not link:
        return False
    return urlsplit(link).path == urlsplit(page.url).path and query(link).items() <= query(page.url).items()
