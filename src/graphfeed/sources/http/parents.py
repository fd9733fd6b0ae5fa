"""The parents of a request under `each`: every combination of its names' values."""

import re
from typing import Any, NamedTuple

import xxhash

from graphfeed.config.base import ConfigError, unknown
from graphfeed.config.http import Http, Listing
from graphfeed.errors import SourceError
from graphfeed.records.batches import Read
from graphfeed.sources.http.breaker import Breaker
from graphfeed.sources.http.calls import text
from graphfeed.sources.http.children import listed
from graphfeed.sources.http.client import Client
from graphfeed.sources.http.replies import Formats
from graphfeed.sources.http.walk import Endpoint

_SECRET_NAME = re.compile(r"token|secret|password|api.?key|authorization|cookie|credential|^key$", re.IGNORECASE)
_OPAQUE = re.compile(r"(?=.*\d)[\w:=%~+-]{20,}")
_LABEL_LENGTH = 100


class Parent(NamedTuple):
    """Without `each`, there is one parent, which has no values."""

    values: dict[str, Any]
    labels: dict[str, str]
    """The values as a log may show them."""

    @property
    def key(self) -> str:
        """Records are stored under this name, so it must never change for the same values."""
        pairs = sorted((name, text(value)) for name, value in self.values.items())
        return xxhash.xxh3_64_hexdigest(text(pairs).encode()) if pairs else ""

    def named(self, message: object) -> str:
        """The message, with the parent that it is about."""
        names = ", ".join(f"{name}={label}" for name, label in self.labels.items())
        return f"for {names}: {message}" if names else str(message)


class Parents:
    def __init__(self, http: Http, client: Client, formats: Formats) -> None:
        self._each, self._format = http.each, formats.own
        self._listings: dict[str, Endpoint] = {}
        names = list(http.each)
        for index, (name, choices) in enumerate(http.each.items()):
            if isinstance(choices, Listing):
                at = ("http", "each", name)
                self._listings[name] = Endpoint(choices, choices.records, client, formats, at, http.url)
                for needed in self._listings[name].needs - set(names[:index]):
                    raise ConfigError(unknown("placeholder", needed, names[:index]), *at)
        sent = [text(value) for name, value in (http.headers | http.params).items() if _SECRET_NAME.search(name)]
        self._secret = {name for name in names if _SECRET_NAME.search(name) or any(name in value for value in sent)}

    def find(self, read: Read) -> list[Parent]:
        """Each parent once. A listing that fails for one outer value adds to `read.failed`, and the others go on."""
        parents, breaker = [Parent({}, {})], Breaker()
        for name in self._each:
            outer, parents = parents, []
            for parent in outer:
                try:
                    with breaker.attempt() as patient:
                        choices = self._choices(name, parent, patient)
                except SourceError as error:
                    if not parent.values:
                        raise
                    read.failed[parent.key] = parent.named(error)
                    continue
                if choices is None:
                    # An outer value that is gone takes its parents with it. With none, no parent is known to have left.
                    if not parent.values:
                        read.ignored[""] = f"{self._listings[name].template.place} answered a status in `ignore`"
                    continue
                for number, choice in enumerate({text(choice): choice for choice in choices}.values(), 1):
                    label = self._label(name, text(choice), number)
                    parents.append(Parent(parent.values | {name: choice}, parent.labels | {name: label}))
        return parents

    def _choices(self, name: str, outer: Parent, patient: bool) -> list[Any] | None:
        choices = self._each[name]
        if not isinstance(choices, Listing):
            return choices
        endpoint = self._listings[name]
        records = listed(endpoint, outer.values, outer.labels, patient=patient)
        if records is None:
            return None
        found = [self._format.lookup(record, choices.value) for record in records]
        if None in found:
            place = endpoint.template.place_with(outer.labels)
            raise SourceError(f'{place}: a record has no "{choices.value}"; check `each.{name}.value`')
        return found

    def _label(self, name: str, value: str, number: int) -> str:
        """A value that may be a credential is shown by its place in the list."""
        is_plain = (
            value.isprintable() and len(value) <= _LABEL_LENGTH and not any(map(_OPAQUE.fullmatch, value.split("/")))
        )
        return value if is_plain and name not in self._secret else f"<value {number}>"
