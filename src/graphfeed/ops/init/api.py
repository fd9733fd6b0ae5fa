"""Samples a URL, and finds its paging and cursor by trying the likely ones."""

import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from graphfeed.config.definition import Definition
from graphfeed.config.http import Http
from graphfeed.config.producer import Producer
from graphfeed.errors import SourceError
from graphfeed.formats.base import Format
from graphfeed.ops.init.address import Address
from graphfeed.ops.init.sample import BYTES, Given, Sample, head_of, read_sample
from graphfeed.records.batches import Row
from graphfeed.sources.compression import unpacking
from graphfeed.sources.http.calls import Refused, Template, origin, resolve
from graphfeed.sources.http.client import Client
from graphfeed.sources.http.cursor import SECOND, Mark, Scale
from graphfeed.sources.http.paging import more_than_one_page
from graphfeed.sources.http.replies import Formats, encoding_of
from graphfeed.sources.http.suggestions import PAGE_PARAMS, Setting, suggestions
from graphfeed.sources.http.walk import Endpoint, Page

_WHERE = "init"
_TRIAL_PAGES = 20
"""The most pages that a trial reads to find two that have records."""
_NEXT_URL = re.compile(r"next(url|link|pageurl)?")
_SINCE_PARAMS = ("since", "updated_since", "updated_after", "modified_since")
_DATASETTE = re.compile(r'<?([^\s<>;]+)>?; rel="alternate"; type="application/json\+datasette"')


class Api:
    """Every request is a GET to the address that the user gave, or to a next page that its reply names."""

    def __init__(self, address: Address, variables: Mapping[str, str]) -> None:
        self._address, self._variables = address, {**variables, **address.secrets}
        self._stop = threading.Event()
        self.key: list[str] = []
        """The key, if the API names it."""

    def sample(self, given: Given) -> Sample:
        address = self._address
        http = Definition(_WHERE, address.http, fill=True).validate(Http, self._variables)
        template = Template(http, "", [], ())
        with closing(Client(http, Path(), self._stop)) as client:
            reply = client.fetch(template.call({}), template.place, (401, 403), dump=True, patient=False)
            if reply.status in (401, 403):
                cure = "check the token" if address.auth else "put a token in a variable, and name it with --token"
                raise SourceError(f"{template.place}: the server answered {reply.status}; {cure}")
            if reply.file is None:
                raise SourceError(f"{template.place}: the reply is empty; give an address that lists records")
            with reply.file, unpacking(reply.file, template.place, self._stop) as file:
                head = head_of(file)
        other = _DATASETTE.search(reply.headers.get("link", ""))
        is_datasette = other or (b'"query_ms"' in head and b'"columns"' in head)
        if is_datasette and address.params.get("_shape") != "objects":
            if other and origin(resolve(http.url, other[1])) == origin(http.url):
                address.http["url"] = address.http["url"].removesuffix(".json").rstrip("/") + ".json"
            address.params["_shape"] = "objects"
            return self.sample(given)
        sample = _in_its_charset(head, template.place, reply.headers.get("content-type", ""), given)
        if is_datasette:
            self.key = sample.top.get("primary_keys") or ["rowid"] * ("rowid" in sample.records[0])
        return sample

    def find_paging(self, sample: Sample, producer: dict[str, Any]) -> str:
        """Set `paginate`, and say how sure it is."""
        try:
            with self._endpoint(producer, {"max_size": 2 * BYTES}) as (endpoint, _, _):
                first = endpoint.first_page({}, {}, patient=False)
        except SourceError:
            # Only a dump can be compressed, or larger than a page.
            return "the reply could not be read as a page, so it is taken for a dump that holds everything"
        last_id = endpoint.inspector.last_id(first.records)
        has_more = more_than_one_page(first.seen)
        if has_more or first.seen.signs.cursors or not self._is_file_or_feed(sample):
            for paginate in suggestions(first.seen.signs, first.seen.url, last_id):
                if self._try_paging(producer, paginate):
                    return "tried: it led to a second page"
        if has_more:
            return (
                "the reply shows that there is more, but no likely `paginate` reached it; reads fail until one is set"
            )
        if unset := [
            item.path
            for item in first.seen.signs.names.values()
            if _NEXT_URL.fullmatch(item.name) and item.value is None
        ]:
            self._address.http["paginate"] = {"next_url": max(unset, key=len)}
            return "not tried: the sample has one page"
        return "no second page was found; add `paginate` if the API has more"

    def _is_file_or_feed(self, sample: Sample) -> bool:
        has_suffix = "." in urlsplit(self._address.http["url"]).path.rpartition("/")[2]
        return sample.path in ("rss/channel/item", "feed/entry") or (has_suffix and not self._address.params)

    def _try_paging(self, producer: dict[str, Any], paginate: Setting) -> bool:
        """Set `paginate` if it leads to other records. Where the second page is refused, try the likely cure too."""
        written = paginate if isinstance(paginate, dict) else {paginate: True}
        counter = written.get("page") or written.get("offset") or written.get("param")
        params = {name: value for name, value in self._address.params.items() if name != counter}
        trial = {"paginate": paginate, "params": params}
        try:
            pages = self._keys(producer, trial, pages=2)
        except Refused as refused:
            if written.get("keep"):
                return self._try_paging(producer, written | {"keep": []})
            is_new = refused.setting.keys() - written.keys()
            return bool(is_new) and self._try_paging(producer, written | refused.setting)
        except SourceError:
            return False
        # A parameter that the API takes for something else, such as the page size, gives the first records again.
        if len(pages) < 2 or pages[0][0] == pages[1][0]:
            return False
        if written.get("page") in PAGE_PARAMS:
            before = self._ask(producer, trial | {"paginate": written | {"start": 0}})
            if before and before != pages[0]:
                trial["paginate"] = written | {"start": 0}
        self._address.http.update(trial)
        return True

    def find_cursor(self, producer: dict[str, Any], field: str, own_name: str) -> bool:
        """Set `cursor` if a likely parameter gives no records from the far future, and some from the far past."""
        http = self._address.http
        for name in (*_SINCE_PARAMS, f"{own_name}__gte"):
            cursor = {"field": field, "param": name}
            if name not in self._address.params:
                trial = {"cursor": cursor}
                if self._ask(producer, trial, since=4 * 10**9) == [] and self._ask(producer, trial, since=1):
                    http["cursor"] = cursor
                    return True
        return False

    def _ask(self, producer: dict[str, Any], trial: dict[str, Any], since: int = 0) -> list[Row] | None:
        """The keys of the first records under a trial definition. None if the API refuses it."""
        try:
            return next(iter(self._keys(producer, trial, 1, since)), [])
        except SourceError:
            return None

    def _keys(self, producer: dict[str, Any], trial: dict[str, Any], pages: int, since: int = 0) -> list[list[Row]]:
        """The keys on the first pages that have records."""
        with self._endpoint(producer, trial) as (endpoint, tried, format):
            cursor = tried.http and tried.http.cursor
            values = Scale(tried, cursor).values(Mark(since * SECOND)) if cursor else {}
            walk: Iterator[Page] = islice(endpoint.pages(values, {}, patient=False), _TRIAL_PAGES)
            found = [format.batch(page.records, "") for page in islice((p for p in walk if p.records), pages)]
        key = [list(tried.fields).index(name) for name in tried.key]
        return [[[row[index] for index in key] for row in batch.rows] for batch in found]

    @contextmanager
    def _endpoint(self, producer: dict[str, Any], trial: dict[str, Any]) -> Iterator[tuple[Endpoint, Producer, Format]]:
        whole = producer | {"http": self._address.http | trial}
        tried = Definition(_WHERE, whole, fill=True).validate(Producer, self._variables)
        assert tried.http is not None
        formats, cursor = Formats(tried, Path(), _WHERE), tried.http.cursor
        with closing(Client(tried.http, Path(), self._stop)) as client:
            sent = (cursor.param,) if cursor else ()
            yield Endpoint(tried.http, tried.records, client, formats, (), sent=sent), tried, formats.own


def _in_its_charset(head: bytes, place: str, content_type: str, given: Given) -> Sample:
    """Each read follows the Content-Type's charset, so the producer needs no `encoding` for it."""
    charset = None if given.encoding else encoding_of(content_type, head, place)
    if charset:
        sample = read_sample(head, place, content_type, replace(given, encoding=charset))
        if sample.format in ("xml", "csv"):
            sample.encoding = None
            return sample
    return read_sample(head, place, content_type, given)
