"""An endpoint: one configured request, followed through its pages."""

import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import xxhash

from graphfeed import limits
from graphfeed.config.base import Location
from graphfeed.config.http import Child, Paginate, Request
from graphfeed.errors import SourceError
from graphfeed.sources.http.client import Client
from graphfeed.sources.http.pagination import PageInfo, Paginator, more_than_one_page, size_params
from graphfeed.sources.http.request import Labels, PreparedRequest, RequestTemplate, StatusError, Values, to_text
from graphfeed.sources.http.response import Formats, ResponseInspector
from graphfeed.sources.http.suggestions import as_yaml, missing_prefix, suggestions

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Page:
    request: PreparedRequest
    place: str
    body_hash: int
    records: list[Any]
    info: PageInfo
    ignored_status: int | None = None
    """The status, if it is in `ignore`. Such a page says nothing about which records exist."""
    is_unstable: bool = False
    """The next page is found by counting records, so a record can move across the boundary and be missed."""
    is_anonymous: bool = False
    """A link led to the first page's path on another origin, so the same list was requested without credentials."""
    offsets: range = range(0)
    """Under offset pagination, the offsets in the server's list that this page is known to cover."""


class LoopDetector:
    """Notices a page that was read before, which means that the pagination would never end."""

    def __init__(self) -> None:
        self._offsets: dict[int, range] = {}

    def is_new(self, page: Page, content_hash: int) -> bool:
        """An offset page that starts with hidden records comes again at a later offset. Any other repeat raises."""
        if not page.records:
            return True
        if content_hash not in self._offsets:
            self._offsets[content_hash] = page.offsets
            return True
        if page.offsets.start in self._offsets[content_hash]:
            return False
        hint = "check that `paginate` names a parameter that it knows"
        raise SourceError(f"{page.place}: the server sent this page before; {hint}")


class Endpoint:
    """`base` is the URL that a relative URL is resolved against, and `sent` names the cursor's parameters."""

    def __init__(
        self,
        config: Request,
        records_path: str | None,
        client: Client,
        formats: Formats,
        at: Location,
        base: str = "",
        sent: tuple[str | None, ...] = (),
    ) -> None:
        self.config, self.records_path, self.formats, self._client = config, records_path, formats, client
        self._page_param = config.paginate.page_param if config.paginate else None
        self.own_params = [name for name in (*sent, self._page_param) if name]
        self.inspector = ResponseInspector(config, records_path, formats.name)
        self.template = RequestTemplate(config, base, self.own_params, at)
        self.placeholders = self.template.names.difference(self.own_params)
        """The placeholders that the caller must fill."""
        self.page_sizes = set(size_params(config).values())
        self._is_anonymous = isinstance(config, Child) and config.anonymous
        self._has_warned = False

    def pages(self, values: Values, labels: Labels, *, retry: bool = True) -> Iterator[Page]:
        """Every page. If the list cannot be read to its end, raises SourceError after the last readable page."""
        if self.config.paginate:
            yield from self._paginate(self.config.paginate, values, labels, retry)
            return
        page = self.first_page(values, labels, retry=retry)
        yield page
        if not page.ignored_status:
            self.require_one_page(page.info, page.records, self.template.place_with(labels))

    def all_records(self, values: Values, labels: Labels, retry: bool) -> list[Any] | None:
        """The records of all pages, in memory. None if the server answered with a status in `ignore`."""
        records: list[Any] = []
        loop_detector = LoopDetector()
        for number, page in enumerate(self.pages(values, labels, retry=retry), 1):
            if page.ignored_status:
                return None
            if loop_detector.is_new(page, page.body_hash):
                records += page.records
            if number > limits.CHILD_PAGES:
                raise SourceError(f"{page.place}: too many pages to hold; give this list a producer of its own")
        return records

    def first_page(self, values: Values, labels: Labels, *, retry: bool = True) -> Page:
        """`ignore` applies only here. On a later page, ignoring a status would cut the list short."""
        place = f"{self.template.place_with(labels)} page 1"
        try:
            return self.fetch(self.template.render(values), place, self.config.ignore, retry=retry)
        except StatusError as error:
            escaped = [name for name in self.template.escaped_names if "/" in to_text(values[name])]
            if error.status in (400, 404) and escaped:
                error.hint = f"a slash in a value was escaped; write {{{{+{escaped[0]}}}}} if the value is a path"
            raise

    def fetch(self, request: PreparedRequest, place: str, ignore: Collection[int] = (), retry: bool = True) -> Page:
        response = self._client.fetch(request, place, ignore, retry=retry, anonymous=self._is_anonymous)
        ignored_status = response.status if response.status in ignore else None
        document = None
        if not (ignored_status or response.status == 204):
            format = self.formats.for_response(response, response.body, place)
            try:
                document = format.parse(response.body, place)
            except SourceError as error:
                # The JSON parser's own message already names the records path.
                raise (error if self.formats.name == "json" else self.with_login_hint(error)) from None
        records, info = self.inspector.read(response, document, place)
        return Page(request, place, xxhash.xxh3_64_intdigest(response.body), records, info, ignored_status)

    def require_one_page(self, info: PageInfo, records: list[Any], place: str) -> None:
        """Without `paginate`, the records of any further page would be missed or deleted."""
        signals, signal = info.signals, more_than_one_page(info)
        shows_its_end = signals.is_last or signals.total or signals.has_empty_next
        if signal is None and signals.cursors and info.record_count and not shows_its_end:
            signal = signals.cursors[0]
        if signal:
            setting = as_yaml(next(suggestions(signals, info.url, self.inspector.last_id(records))))
            hint = f"add `paginate: {setting}` beside this request's `url`"
            raise SourceError(f"{place}: the response is only a first page, as {signal.path} shows; {hint}")

    def warn_of_full_page(self, page: Page) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning("%s: the page is full, yet leads to no other; if there are more, check `paginate`", page.place)

    def with_login_hint(self, error: SourceError) -> SourceError:
        """A login page that comes with status 200 shows up only as a response that cannot be read."""
        hint = f'expected records at "{self.records_path}"; if this is a login page, check `auth`'
        return SourceError(f"{error} ({hint})") if self.records_path else error

    def _paginate(self, paginate: Paginate, values: Values, labels: Labels, retry: bool) -> Iterator[Page]:
        paginator = Paginator(self.config, paginate)
        state = paginator.first_state()
        page = self.first_page(self._with_page_param(values, state.value), labels, retry=retry)
        first = page.request
        while not page.ignored_status:
            if paginate.offset:
                page.offsets = range(state.value, state.value + max(state.largest_page, page.info.record_count))
            try:
                next_state = paginator.next_state(state, page.info)
                if next_state is None:
                    break
                state, request = next_state, self._later_request(first, next_state.value, values)
            except SourceError as error:
                yield page
                raise SourceError(f"{page.place}: {error}") from None
            page.is_unstable = paginator.is_unstable(state, first.url)
            yield page

            place = f"{self.template.place_of(request.url, first.url, values, labels)} page {state.pages + 1}"
            try:
                page = self.fetch(request, place, retry=retry)
            except StatusError as error:
                if state.is_promised or error.status not in paginate.end_statuses:
                    self._add_pagination_hint(error, paginate, first, request)
                    raise
                if shortfall := paginator.shortfall(state, page.info):
                    raise SourceError(f"{place}: {shortfall}") from None
                return
            page.is_anonymous = _has_same_path(first, request) and self._client.withholds_credentials(request.url)
        yield page

    def _with_page_param(self, values: Values, value: Any) -> Values:
        return {**values, self._page_param: value} if self._page_param else values

    def _later_request(self, first: PreparedRequest, value: Any, values: Values) -> PreparedRequest:
        if self._page_param:
            return self.template.render(self._with_page_param(values, value), first=False)
        return self.template.follow(first, value, values)

    def _add_pagination_hint(
        self, error: StatusError, paginate: Paginate, first: PreparedRequest, failed: PreparedRequest
    ) -> None:
        """The first page was served, so the cause of the error is whatever differs in this later request."""
        params, prefix = self.config.params, missing_prefix(first.url, failed.url)
        if error.status in (400, 422) and params and paginate.keep is None and not paginate.is_numbered:
            error.setting = {"keep": [name for name in size_params(self.config) if name in params]}
            cause = "the API may refuse `params` beside its page token"
        # A prefix that the redacted URL does not contain may hold a secret or a record's value.
        elif error.status == 404 and prefix and prefix in self.template.place:
            error.setting = {"prefix": prefix}
            cause = "the next link lacks the start of the first page's path"
        else:
            if error.status in (400, 404, 410, 416, 422):
                moved = "" if _has_same_path(first, failed) else ", since the next page has another path"
                error.hint = f"check `paginate`{moved}"
            return
        error.hint = f"{cause}, so add `{as_yaml(error.setting)[1:-1]}` to `paginate`"


def _has_same_path(first: PreparedRequest, later: PreparedRequest) -> bool:
    return urlsplit(first.url).path == urlsplit(later.url).path
