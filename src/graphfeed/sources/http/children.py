"""Requests made for each record, and folded into it."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from graphfeed import limits
from graphfeed.config.base import Location
from graphfeed.config.http import Request
from graphfeed.errors import SourceError
from graphfeed.sources.http.breaker import Breaker
from graphfeed.sources.http.calls import Unsendable, Values
from graphfeed.sources.http.client import Client
from graphfeed.sources.http.replies import Formats
from graphfeed.sources.http.walk import Endpoint, Repeats


def listed(endpoint: Endpoint, values: Values, labels: Mapping[str, str], *, patient: bool = True) -> list[Any] | None:
    """The records of all of a request's pages. None if it answered a status in `ignore`."""
    records: list[Any] = []
    repeats = Repeats()
    for number, page in enumerate(endpoint.pages(values, labels, patient=patient), 1):
        if page.ignored:
            return None
        if repeats.is_new(page, page.digest):
            records += page.records
        if number > limits.CHILD_PAGES:
            raise SourceError(f"{page.place}: too many pages to hold; give this list a producer of its own")
    return records


class Children:
    def __init__(self, parent: Request, client: Client, formats: Formats, base: str, at: Location) -> None:
        self._client, self._format = client, formats.own
        self._requests = [
            (
                name,
                Endpoint(child, child.records, client, formats, (*at, "children", name), base),
                Children(child, client, formats, base, (*at, "children", name)),
            )
            for name, child in parent.children.items()
        ]

    def fill(
        self, records: list[Any], values: Values, pool: ThreadPoolExecutor, breaker: Breaker
    ) -> dict[int, SourceError]:
        """Fold each record's children into it. Returns why that failed for some records, by index."""

        def fill(record: Any) -> SourceError | None:
            try:
                with breaker.attempt() as patient:
                    self._fill(record, values, patient=patient)
            except SourceError as error:
                return error
            return None

        return {index: error for index, error in enumerate(pool.map(fill, records)) if error}

    def _fill(self, record: Any, outer: Values, *, patient: bool) -> None:
        """A record that lacks a value which a request needs has no such children."""
        for name, endpoint, nested in self._requests:
            own = {path: self._format.lookup(record, path) for path in endpoint.needs if path not in outer}
            values, found = {**outer, **own}, []
            if not any(value is None or value == "" for value in own.values()):
                if endpoint.template.is_link and not self._client.trusts(endpoint.template.address(values)):
                    raise Unsendable(f'the link for "{name}" leads to another origin; list that in `trust`')
                found = listed(endpoint, values, {}, patient=patient) or []
            for child in found:
                nested._fill(child, outer, patient=patient)
            self._format.fold(record, name, found)
