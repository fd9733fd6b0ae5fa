"""Samples an API, and finds its pagination and cursor by trying the likely settings."""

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
from graphfeed.ops.init.sample import FEEDS, SAMPLE_BYTES, Sample, SampleOptions, read_head, read_sample
from graphfeed.records.batches import Row
from graphfeed.sources.compression import unpacking
from graphfeed.sources.http.client import Client
from graphfeed.sources.http.cursor import SECOND, CursorCodec, CursorValue
from graphfeed.sources.http.endpoint import Endpoint
from graphfeed.sources.http.pagination import more_than_one_page
from graphfeed.sources.http.request import RequestTemplate, StatusError, origin, resolve
from graphfeed.sources.http.response import Formats, encoding_of
from graphfeed.sources.http.suggestions import PAGE_PARAMS, Setting, suggestions

_WHERE = "init"
_TRIAL_PAGES = 20
"""The most pages that a trial reads to find two that have records."""
_NEXT_URL = re.compile(r"next(url|link|pageurl)?")
_SINCE_PARAMS = ("since", "updated_since", "updated_after", "modified_since")
_DATASETTE = re.compile(r'<?([^\s<>;]+)>?; rel="alternate"; type="application/json\+datasette"')


class ApiProbe:
    """Every request is a GET to the user's URL, or to a next page that a response names. Findings go into `address`."""

    def __init__(self, address: Address, variables: Mapping[str, str]) -> None:
        self._address, self._variables = address, {**variables, **address.secrets}
        self._stop = threading.Event()
        self.key: list[str] = []
        """The records' key, if the API declares one, as Datasette does."""

    def sample(self, options: SampleOptions) -> Sample:
        address = self._address
        http = Definition(_WHERE, address.http, fill=True).validate(Http, self._variables)
        template = RequestTemplate(http, "", [], ())
        with closing(Client(http, Path(), self._stop)) as client:
            response = client.fetch(template.render({}), template.place, (401, 403), dump=True, retry=False)
            if response.status in (401, 403):
                hint = "check the token" if address.auth else "put a token in a variable, and name it with --token"
                raise SourceError(f"{template.place}: the server answered {response.status}; {hint}")
            if response.file is None:
                raise SourceError(f"{template.place}: the response is empty; give an address that lists records")
            with response.file, unpacking(response.file, template.place, self._stop) as file:
                head = read_head(file)
        # Datasette links each web page to its JSON form, and gives rows as objects only when asked to.
        json_link = _DATASETTE.search(response.headers.get("link", ""))
        is_datasette = json_link or (b'"query_ms"' in head and b'"columns"' in head)
        if is_datasette and address.params.get("_shape") != "objects":
            if json_link and origin(resolve(http.url, json_link[1])) == origin(http.url):
                address.http["url"] = address.http["url"].removesuffix(".json").rstrip("/") + ".json"
            address.params["_shape"] = "objects"
            return self.sample(options)
        sample = _read_in_charset(head, template.place, response.headers.get("content-type", ""), options)
        if is_datasette:
            self.key = sample.top.get("primary_keys") or (["rowid"] if "rowid" in sample.records[0] else [])
        return sample

    def find_paging(self, sample: Sample, producer: dict[str, Any]) -> str:
        """Set `paginate`, and return a note on how certain it is."""
        try:
            with self._endpoint(producer, {"max_size": 2 * SAMPLE_BYTES}) as (endpoint, _, _):
                first = endpoint.first_page({}, {}, retry=False)
        except SourceError:
            # Only a dump can be compressed, or larger than a page.
            return "the response could not be read as a page, so it is taken for a dump that holds everything"
        last_id = endpoint.inspector.last_id(first.records)
        has_more = more_than_one_page(first.info)
        if has_more or first.info.signals.cursors or not self._is_file_or_feed(sample):
            for paginate in suggestions(first.info.signals, first.info.url, last_id):
                if self._try_paging(producer, paginate):
                    return "tried: it led to a second page"
        if has_more:
            problem = "the response shows that there is more, but no likely `paginate` reached it"
            return f"{problem}; reads fail until one is set"
        items = first.info.signals.names.values()
        null_links = [item.path for item in items if _NEXT_URL.fullmatch(item.name) and item.value is None]
        if null_links:
            self._address.http["paginate"] = {"next_url": max(null_links, key=len)}
            return "not tried: the sample has one page"
        return "no second page was found; add `paginate` if the API has more"

    def _is_file_or_feed(self, sample: Sample) -> bool:
        has_suffix = "." in urlsplit(self._address.http["url"]).path.rpartition("/")[2]
        return sample.path in FEEDS.values() or (has_suffix and not self._address.params)

    def _try_paging(self, producer: dict[str, Any], paginate: Setting) -> bool:
        """Set `paginate` if it leads to other records. If the second page is refused, try the likely fix too."""
        setting = paginate if isinstance(paginate, dict) else {paginate: True}
        counter = setting.get("page") or setting.get("offset") or setting.get("param")
        params = {name: value for name, value in self._address.params.items() if name != counter}
        trial = {"paginate": paginate, "params": params}
        try:
            pages = self._keys(producer, trial, pages=2)
        except StatusError as refused:
            if setting.get("keep"):
                return self._try_paging(producer, setting | {"keep": []})
            is_new = refused.setting.keys() - setting.keys()
            return bool(is_new) and self._try_paging(producer, setting | refused.setting)
        except SourceError:
            return False
        # A parameter that the API takes for something else, such as the page size, gives the first records again.
        if len(pages) < 2 or pages[0][0] == pages[1][0]:
            return False
        if setting.get("page") in PAGE_PARAMS:  # Page numbers may start at 0.
            before = self._first_keys(producer, trial | {"paginate": setting | {"start": 0}})
            if before and before != pages[0]:
                trial["paginate"] = setting | {"start": 0}
        self._address.http.update(trial)
        return True

    def find_cursor(self, producer: dict[str, Any], field: str, own_name: str) -> bool:
        """Set `cursor` if a likely parameter gives no records from the far future, and some from the far past."""
        if "paginate" not in self._address.http:
            return False
        for name in (*_SINCE_PARAMS, f"{own_name}__gte"):
            if name in self._address.params:
                continue
            trial = {"cursor": {"field": field, "param": name}}
            if self._first_keys(producer, trial, since=4 * 10**9) == [] and self._first_keys(producer, trial, since=1):
                self._address.http.update(trial)
                return True
        return False

    def _first_keys(self, producer: dict[str, Any], trial: dict[str, Any], since: int = 0) -> list[Row] | None:
        """Return the keys on the first page under a trial setting, or None if the API refuses it."""
        try:
            return next(iter(self._keys(producer, trial, 1, since)), [])
        except SourceError:
            return None

    def _keys(self, producer: dict[str, Any], trial: dict[str, Any], pages: int, since: int = 0) -> list[list[Row]]:
        """Return the keys on each of the first pages that have records."""
        with self._endpoint(producer, trial) as (endpoint, tried, format):
            cursor = tried.http and tried.http.cursor
            values = CursorCodec(tried, cursor).values(CursorValue(since * SECOND)) if cursor else {}
            walk = islice(endpoint.pages(values, {}, retry=False), _TRIAL_PAGES)
            with_records = (page for page in walk if page.records)
            found = [format.batch(page.records, "") for page in islice(with_records, pages)]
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


def _read_in_charset(head: bytes, place: str, content_type: str, options: SampleOptions) -> Sample:
    """Read a sample in its Content-Type's charset. The producer does so too, and so needs no `encoding:` for it."""
    charset = None if options.encoding else encoding_of(content_type, head, place)
    if charset:
        sample = read_sample(head, place, content_type, replace(options, encoding=charset))
        if sample.format in ("xml", "csv"):
            sample.encoding = None
            return sample
    return read_sample(head, place, content_type, options)
