"""Finds the parents of `each`, with the values that requests and fields take from them."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import xxhash

from graphfeed.config.base import ConfigError, unknown
from graphfeed.config.http import Listing
from graphfeed.config.producer import Producer
from graphfeed.errors import SourceError
from graphfeed.records.batches import Read
from graphfeed.sources.http.client import Client
from graphfeed.sources.http.cursor import CursorValue
from graphfeed.sources.http.endpoint import Endpoint
from graphfeed.sources.http.request import to_text
from graphfeed.sources.http.response import Formats
from graphfeed.sources.http.retry import CircuitBreaker

_SECRET_NAME = re.compile(r"token|secret|password|api.?key|authorization|cookie|credential|^key$", re.IGNORECASE)
_LIKE_A_TOKEN = re.compile(r"(?=.*\d)[\w:=%~+-]{20,}")
_MAX_LABEL_LENGTH = 100


@dataclass
class Parent:
    """One combination of the values of `each`, and its state in one poll. Without `each`, the only parent has none."""

    identity: dict[str, Any] = field(default_factory=dict)
    """For each name, the value that tells this parent from the others."""
    values: dict[str, Any] = field(default_factory=dict)
    """The value of each placeholder, such as `repo` or `repo.owner.login`."""
    labels: dict[str, str] = field(default_factory=dict)
    """The identity as a log may show it."""
    cells: dict[str, Any] = field(default_factory=dict)
    """The value of each field that has `from`."""
    answered: bool = False
    """The server sent a list, and not a status in `ignore`."""
    failed_records: dict[str, CursorValue | None] = field(default_factory=dict)
    """The cursor value of each record whose child request failed, by the hash of its key."""
    skip_below: CursorValue | None = None
    """Records below this cursor value were delivered before, except for those in `keys_to_retry`."""
    keys_to_retry: frozenset[str] = frozenset()

    @cached_property
    def key(self) -> str:
        """Records are stored under this key, so it must never change for the same identity."""
        pairs = sorted((name, to_text(value)) for name, value in self.identity.items())
        return xxhash.xxh3_64_hexdigest(to_text(pairs).encode()) if pairs else ""

    @property
    def details(self) -> dict[str, Any]:
        """What the parent's records depend on, and what can change while its key stays the same."""
        paths = {name: value for name, value in self.values.items() if name not in self.identity}
        return paths | self.cells

    def describe(self, message: object) -> str:
        names = ", ".join(f"{name}={label}" for name, label in self.labels.items())
        return f"for {names}: {message}" if names else str(message)


def check_placeholders(placeholders: Collection[str], each: dict[str, Any], others: list[str], *at: str) -> None:
    """Each placeholder must be one of the names in `each`, or a path into the objects that such a name lists."""
    for placeholder in sorted(placeholders):
        name = placeholder.partition(".")[0]
        if placeholder not in each and not isinstance(each.get(name), Listing):
            raise ConfigError(unknown("placeholder", placeholder, [*each, *others]), *at)


class Parents:
    """`needed` has the placeholders of the main request, and `optional` those of its child requests."""

    def __init__(
        self, producer: Producer, client: Client, formats: Formats, needed: set[str], optional: set[str]
    ) -> None:
        assert producer.http is not None
        http = producer.http
        self._each, self._format = http.each, formats.own
        self._endpoints: dict[str, Endpoint] = {}
        self._needed = set(needed)
        earlier: dict[str, Any] = {}
        for name, choices in http.each.items():
            if isinstance(choices, Listing):
                at = ("http", "each", name)
                self._endpoints[name] = endpoint = Endpoint(choices, choices.records, client, formats, at, http.url)
                check_placeholders(endpoint.placeholders, earlier, [], *at)
                self._needed |= endpoint.placeholders
            earlier[name] = choices

        self._paths: dict[str, dict[str, str]] = {name: {} for name in self._endpoints}
        """For each listing, its placeholders that have a path, and those paths."""
        for placeholder in sorted((self._needed | optional) - http.each.keys()):
            name, _, path = placeholder.partition(".")
            if path and name in self._paths:
                formats.check_path(path, ("http",))
                self._paths[name][placeholder] = path

        self._value_fields: dict[str, list[str]] = {name: [] for name in http.each}
        self._path_fields: dict[str, list[str]] = {name: [] for name in http.each}
        for field_name, config in producer.fields.items():
            if config.from_:
                has_path = config.path or config.fields
                (self._path_fields if has_path else self._value_fields)[config.from_].append(field_name)
        self._readers = {name: formats.of_fields(names) for name, names in self._path_fields.items() if names}

        secrets = [to_text(value) for name, value in (http.headers | http.params).items() if _SECRET_NAME.search(name)]
        self._secret_names = {
            name for name in http.each if _SECRET_NAME.search(name) or any(name in secret for secret in secrets)
        }

    def find(self, read: Read) -> list[Parent]:
        """Every distinct parent. A listing that fails for one outer value is noted in `read`, and the others go on."""
        parents, breaker = [Parent()], CircuitBreaker()
        for name in self._each:
            outer_parents, parents = parents, []
            for outer in outer_parents:
                try:
                    with breaker.attempt() as retry:
                        parents += self._list(name, outer, read, retry)
                except SourceError as error:
                    if not outer.identity:
                        raise
                    read.failed[outer.key] = outer.describe(error)
        return parents

    def _list(self, name: str, outer: Parent, read: Read, retry: bool) -> list[Parent]:
        choices = self._each[name]
        if not isinstance(choices, Listing):
            return self._distinct(name, [self._below(outer, name, value, value) for value in choices])
        endpoint = self._endpoints[name]
        place = endpoint.template.place_with(outer.labels)
        records = endpoint.all_records(outer.values, outer.labels, retry)
        # Under an outer value, an ignored status means that its parents are gone. At the top, it proves nothing.
        if records is None and not outer.identity:
            read.ignored[""] = f"{place} answered a status in `ignore`"
        parents = [self._from_record(outer, name, choices, record, place) for record in records or []]
        if choices.is_whole:
            cells: dict[str, dict[str, Any]] = {}
            for parent in parents:
                if cells.setdefault(parent.key, parent.cells) != parent.cells:
                    cause = "two records lead to the same request, but give different values to fields with `from`"
                    raise SourceError(f"{place}: {cause}; name what identifies them in `each.{name}.value`")
        return self._distinct(name, parents)

    def _from_record(self, outer: Parent, name: str, listing: Listing, record: Any, place: str) -> Parent:
        found = {placeholder: self._format.lookup(record, path) for placeholder, path in self._paths[name].items()}
        needed = {placeholder: value for placeholder, value in found.items() if placeholder in self._needed}
        for placeholder, value in needed.items():
            if value is None or value == "":
                raise SourceError(f"{place}: a record has no value for {{{{{placeholder}}}}}; check that path")

        if listing.is_whole and needed and name not in self._needed:
            # Only the values that select the list identify it, so the object's other values are free to change.
            value, identity = record, needed
        elif listing.value is None and not isinstance(record, dict | list | str | int):
            raise SourceError(f"{place}: nothing identifies a record; add `each.{name}.value`")
        else:
            value = identity = self._format.lookup(record, listing.value) if listing.value else record
            if value is None:
                raise SourceError(f'{place}: a record has no "{listing.value}"; check `each.{name}.value`')

        parent = self._below(outer, name, identity, value)
        parent.values |= found
        if name in self._readers:
            batch = self._readers[name].batch([record], "")
            if batch.broken:
                raise SourceError(f"{place}: {batch.broken[0]}")
            parent.cells.update(zip(self._path_fields[name], batch.rows[0], strict=True))
        return parent

    def _below(self, outer: Parent, name: str, identity: Any, value: Any) -> Parent:
        cells = outer.cells | dict.fromkeys(self._value_fields[name], value)
        return Parent(outer.identity | {name: identity}, outer.values | {name: value}, dict(outer.labels), cells)

    def _distinct(self, name: str, parents: list[Parent]) -> list[Parent]:
        """One parent for each identity, with its label."""
        distinct = {to_text(parent.identity[name]): parent for parent in parents}
        for number, (text, parent) in enumerate(distinct.items(), 1):
            is_hidden = isinstance(parent.identity[name], dict) or self._may_be_secret(name, text)
            parent.labels[name] = f"<value {number}>" if is_hidden else text
        return list(distinct.values())

    def _may_be_secret(self, name: str, value: str) -> bool:
        if name in self._secret_names or not value.isprintable() or len(value) > _MAX_LABEL_LENGTH:
            return True
        return any(map(_LIKE_A_TOKEN.fullmatch, value.split("/")))
