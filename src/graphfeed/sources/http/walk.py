"""One request of the project, followed through its pages."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import xxhash

from graphfeed.config.base import Location
from graphfeed.config.http import Request
from graphfeed.errors import SourceError
from graphfeed.sources.http import paging
from graphfeed.sources.http.calls import Call, Refused, Template, Values, text
from graphfeed.sources.http.client import Client
from graphfeed.sources.http.replies import Formats, Inspector
from graphfeed.sources.http.suggestions import as_yaml, missing_prefix, suggestions


@dataclass(slots=True)
class Page:
    call: Call
    place: str
    digest: int
    records: list[Any]
    seen: paging.Seen
    ignored: int | None = None
    """The status, if it is one of `ignore`. Then the page says nothing of what exists."""
    slippery: bool = False
    """The page after this one is found by counting records."""
    anonymous: bool = False
    """A link led to the first page's path on another origin, so the same list was asked for without credentials."""
    offsets: range = range(0)
    """Under offset paging: the places in the server's list that the page is known to span."""


class Repeats:
    """Notices a page that was read before, which means that the walk is going round in a circle."""

    def __init__(self) -> None:
        self._offsets: dict[int, range] = {}

    def is_new(self, page: Page, digest: int) -> bool:
        """A page by offset that starts with hidden records is sent again at a later offset. Any other repeat fails."""
        if not page.records:
            return True
        earlier = self._offsets.get(digest)
        if earlier is None:
            self._offsets[digest] = page.offsets
            return True
        if page.offsets.start in earlier:
            return False
        cure = "check that `paginate` names a parameter that it knows"
        raise SourceError(f"{page.place}: the server sent this page before; {cure}")


def _is_same_path(first: Call, later: Call) -> bool:
    return urlsplit(first.url).path == urlsplit(later.url).path


class Endpoint:
    """`base` is the URL that a relative one starts from, and `sent` names the cursor's parameters."""

    def __init__(
        self,
        request: Request,
        records: str | None,
        client: Client,
        formats: Formats,
        at: Location,
        base: str = "",
        sent: tuple[str | None, ...] = (),
    ) -> None:
        self.request, self.records, self._client, self._formats = request, records, client, formats
        self._param = request.paginate.sent_as if request.paginate else None
        self._paginator = paging.Paginator(request, request.paginate) if request.paginate else None
        self.inspector = Inspector(request, records, formats.name)
        self.template = Template(request, base, [name for name in (*sent, self._param) if name], at)
        self.needs = self.template.names - {self._param, *sent}
        """The placeholders that the caller must fill."""

    def pages(self, values: Values, labels: Mapping[str, str], *, patient: bool = True) -> Iterator[Page]:
        """All pages, or SourceError after the last that could be read. `labels` are the values that may be shown."""
        paginator, template = self._paginator, self.template
        if paginator is None:
            page = self.first_page(values, labels, patient=patient)
            yield page
            if not page.ignored:
                self.require_one_page(page.seen, page.records, template.place_with(labels))
            return
        step = paginator.first()
        page = self.first_page(self._with(values, step), labels, patient=patient)
        first = page.call
        while not page.ignored:
            try:
                following = paginator.following(step, page.seen)
                call = following and self._call(first, following, values)
            except SourceError as error:
                yield page
                raise SourceError(f"{page.place}: {error}") from None
            if self.request.paginate and self.request.paginate.offset:
                page.offsets = range(step.value, step.value + max(step.largest, page.seen.records))
            if following is None or call is None:
                break
            step, page.slippery = following, paginator.slippery(following, first.url)
            yield page
            place = f"{template.place_of(call.url, first.url, values, labels)} page {step.pages + 1}"
            try:
                page = self.fetch(call, place, patient=patient)
                page.anonymous = _is_same_path(first, call) and self._client.withholds_credentials(call.url)
            except Refused as refused:
                if step.promised or refused.status not in self._end_statuses:
                    raise self._on_a_later_page(refused, first, call) from None
                try:
                    paginator.require_whole(step, page.seen)
                except SourceError as error:
                    raise SourceError(f"{place}: {error}") from None
                return
        yield page

    def first_page(self, values: Values, labels: Mapping[str, str], *, patient: bool = True) -> Page:
        """Only here does `ignore` apply. On a later page, such a status would cut the list short."""
        place = f"{self.template.place_with(labels)} page 1"
        try:
            return self.fetch(self.template.call(values), place, self.request.ignore, patient=patient)
        except Refused as refused:
            escaped = [name for name in self.template.escaped if "/" in text(values[name])]
            if refused.status in (400, 404) and escaped:
                refused.cure = f"a slash in a value was escaped; write {{{{+{escaped[0]}}}}} if the value is a path"
            raise

    def fetch(
        self, call: Call, place: str, ignore: Collection[int] = (), *, patient: bool = True, known: int | None = None
    ) -> Page:
        """A reply whose digest is `known` is not parsed, and has no records."""
        reply = self._client.fetch(call, place, ignore, patient=patient)
        digest, ignored = xxhash.xxh3_64_intdigest(reply.body), reply.status if reply.status in ignore else None
        document = None
        if not (ignored or reply.status == 204 or digest == known):
            format = self._formats.of(reply, reply.body, place)
            try:
                document = format.parse(reply.body, place)
            except SourceError as error:
                raise self.unreadable(error) from None
        records, seen = self.inspector.read(reply, document, place)
        return Page(call, place, digest, records, seen, ignored)

    def require_one_page(self, seen: paging.Seen, records: list[Any], place: str) -> None:
        """Without `paginate`, the records of any further page would be missed or deleted."""
        signs = seen.signs
        sign = paging.more_than_one_page(seen)
        if sign is None and signs.cursors and seen.records and not (signs.is_last or signs.total or signs.says_no_next):
            sign = signs.cursors[0]
        if sign:
            line = as_yaml(next(suggestions(signs, seen.url, self.inspector.last_id(records))))
            cure = f"add `paginate: {line}` beside this request's `url`"
            raise SourceError(f"{place}: the reply is only a first page, as {sign.path} shows; {cure}")

    def unreadable(self, error: SourceError) -> SourceError:
        """A login page that comes with status 200 shows only as a reply that cannot be parsed."""
        if not self.records or f'"{self.records}"' in str(error):
            return error
        return SourceError(f'{error} (expected records at "{self.records}"; if this is a login page, check `auth`)')

    @property
    def _end_statuses(self) -> list[int]:
        return self.request.paginate.end_statuses if self.request.paginate else []

    def _call(self, first: Call, step: paging.Step, values: Values) -> Call:
        if self._param:
            return self.template.call(self._with(values, step), first=False)
        return self.template.follow(first, step.value, values)

    def _on_a_later_page(self, refused: Refused, first: Call, call: Call) -> Refused:
        """The first page was answered, so the cause lies in what differs from it."""
        request, paginate = self.request, self.request.paginate
        assert paginate is not None
        is_numbered = paginate.page or paginate.offset
        if refused.status in (400, 422) and request.params and paginate.keep is None and not is_numbered:
            refused.setting = {"keep": [name for name in paging.size_params(request) if name in request.params]}
            cause = "the API may refuse `params` beside its page token"
        elif (
            refused.status == 404 and (prefix := missing_prefix(first.url, call.url)) and prefix in self.template.place
        ):
            refused.setting = {"prefix": prefix}
            cause = "the next link lacks the start of the first page's path"
        else:
            if refused.status in (400, 404, 410, 416, 422):
                moved = "" if _is_same_path(first, call) else ", since the next page has another path"
                refused.cure = f"check `paginate`{moved}"
            return refused
        refused.cure = f"{cause}, so add `{as_yaml(refused.setting)[1:-1]}` to `paginate`"
        return refused

    def _with(self, values: Values, step: paging.Step) -> Values:
        return {**values, self._param: step.value} if self._param else values
