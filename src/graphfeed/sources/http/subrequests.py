"""The requests around the main one: those that list the values of `each`, and each record's `children`."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import xxhash

from graphfeed.config.base import ConfigError, Location, unknown
from graphfeed.config.http import Http, Listing, Request
from graphfeed.errors import SourceError
from graphfeed.records.batches import Read
from graphfeed.sources.http.client import Client
from graphfeed.sources.http.cursor import CursorValue
from graphfeed.sources.http.endpoint import Endpoint
from graphfeed.sources.http.request import UnsafeValue, Values, to_text
from graphfeed.sources.http.response import Formats
from graphfeed.sources.http.retry import CircuitBreaker

_SECRET_NAME = re.compile(r"token|secret|password|api.?key|authorization|cookie|credential|^key$", re.IGNORECASE)
_LIKE_A_TOKEN = re.compile(r"(?=.*\d)[\w:=%~+-]{20,}")
_MAX_LABEL_LENGTH = 100


@dataclass
class Parent:
    """One combination of the values of `each`, and its state in one poll. Without `each`, the only parent has none."""

    values: dict[str, Any]
    labels: dict[str, str]
    """The values as a log may show them."""
    answered: bool = False
    """The server sent a list, and not a status in `ignore`."""
    failed_records: dict[str, CursorValue | None] = field(default_factory=dict)
    """The cursor value of each record whose child request failed, by the hash of its key."""
    skip_below: CursorValue | None = None
    """Records below this cursor value were delivered before, except for those in `keys_to_retry`."""
    keys_to_retry: frozenset[str] = frozenset()

    @cached_property
    def key(self) -> str:
        """Records are stored under this key, so it must never change for the same values."""
        pairs = sorted((name, to_text(value)) for name, value in self.values.items())
        return xxhash.xxh3_64_hexdigest(to_text(pairs).encode()) if pairs else ""

    def describe(self, message: object) -> str:
        names = ", ".join(f"{name}={label}" for name, label in self.labels.items())
        return f"for {names}: {message}" if names else str(message)


class Parents:
    def __init__(self, http: Http, client: Client, formats: Formats) -> None:
        self._each, self._format = http.each, formats.own
        self._endpoints: dict[str, Endpoint] = {}
        names = list(http.each)
        for index, (name, choices) in enumerate(http.each.items()):
            if isinstance(choices, Listing):
                at = ("http", "each", name)
                self._endpoints[name] = Endpoint(choices, choices.records, client, formats, at, http.url)
                if missing := self._endpoints[name].placeholders - set(names[:index]):
                    raise ConfigError(unknown("placeholder", min(missing), names[:index]), *at)
        secrets = [to_text(value) for name, value in (http.headers | http.params).items() if _SECRET_NAME.search(name)]
        self._secret_names = {
            name for name in names if _SECRET_NAME.search(name) or any(name in secret for secret in secrets)
        }

    def find(self, read: Read) -> list[Parent]:
        """Every distinct parent. A listing that fails for one outer value is noted in `read`, and the others go on."""
        parents, breaker = [Parent({}, {})], CircuitBreaker()
        for name in self._each:
            outer_parents, parents = parents, []
            for outer in outer_parents:
                try:
                    with breaker.attempt() as retry:
                        choices = self._list_values(name, outer, read, retry)
                except SourceError as error:
                    if not outer.values:
                        raise
                    read.failed[outer.key] = outer.describe(error)
                    continue
                distinct = {to_text(choice): choice for choice in choices}
                for number, (text, choice) in enumerate(distinct.items(), 1):
                    label = f"<value {number}>" if self._may_be_secret(name, text) else text
                    parents.append(Parent(outer.values | {name: choice}, outer.labels | {name: label}))
        return parents

    def _list_values(self, name: str, outer: Parent, read: Read, retry: bool) -> list[Any]:
        choices = self._each[name]
        if not isinstance(choices, Listing):
            return choices
        endpoint = self._endpoints[name]
        place = endpoint.template.place_with(outer.labels)
        records = endpoint.all_records(outer.values, outer.labels, retry)
        # Under an outer value, an ignored status means that its parents are gone. At the top, it proves nothing.
        if records is None and not outer.values:
            read.ignored[""] = f"{place} answered a status in `ignore`"
        values = [self._format.lookup(record, choices.value) for record in records or []]
        if None in values:
            raise SourceError(f'{place}: a record has no "{choices.value}"; check `each.{name}.value`')
        return values

    def _may_be_secret(self, name: str, value: str) -> bool:
        if name in self._secret_names or not value.isprintable() or len(value) > _MAX_LABEL_LENGTH:
            return True
        return any(map(_LIKE_A_TOKEN.fullmatch, value.split("/")))


class ChildRequests:
    """The `children` of one request, with their own children in turn."""

    def __init__(self, request: Request, client: Client, formats: Formats, base: str, at: Location) -> None:
        self._client, self._format = client, formats.own
        self._requests: list[tuple[str, Endpoint, ChildRequests]] = []
        for name, child in request.children.items():
            child_at = (*at, "children", name)
            endpoint = Endpoint(child, child.records, client, formats, child_at, base)
            self._requests.append((name, endpoint, ChildRequests(child, client, formats, base, child_at)))

    def add_to(self, record: Any, outer: Values, retry: bool) -> None:
        """Fetch a record's children and put them into it. If it lacks a value that a request needs, it has none."""
        for name, endpoint, nested in self._requests:
            own = {path: self._format.lookup(record, path) for path in endpoint.placeholders if path not in outer}
            values, children = {**outer, **own}, []
            if not any(value is None or value == "" for value in own.values()):
                if endpoint.template.is_link and not self._client.trusts(endpoint.template.url(values)):
                    raise UnsafeValue(f'the link for "{name}" leads to another origin; list that in `trust`')
                children = endpoint.all_records(values, {}, retry) or []
            for child in children:
                nested.add_to(child, outer, retry)
            self._format.fold(record, name, children)
