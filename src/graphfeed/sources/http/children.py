"""Child requests, which fetch more about each record."""

from typing import Any

from graphfeed.config.base import ConfigError, Location
from graphfeed.config.http import Child, Request
from graphfeed.sources.http.client import Client
from graphfeed.sources.http.endpoint import Endpoint
from graphfeed.sources.http.pagination import is_true
from graphfeed.sources.http.request import UnsafeValue, Values
from graphfeed.sources.http.response import Formats


class ChildRequests:
    """The `children` of one request, with their own children in turn."""

    def __init__(self, request: Request, client: Client, formats: Formats, base: str, at: Location) -> None:
        self._client, self._format = client, formats.own
        self._requests: list[tuple[str, Child, Endpoint, ChildRequests]] = []
        self.placeholders: set[str] = set()
        for name, child in request.children.items():
            child_at = (*at, "children", name)
            endpoint = Endpoint(child, child.records, client, formats, child_at, base)
            nested = ChildRequests(child, client, formats, base, child_at)
            if not isinstance(request, Child) and any(path[0] == "^" for path in endpoint.placeholders):
                raise ConfigError("only the children of a child have a record above theirs; remove the ^", *child_at)
            if child.when:
                formats.check_path(child.when, (*child_at, "when"))
            self._requests.append((name, child, endpoint, nested))
            self.placeholders |= endpoint.placeholders | nested.placeholders

    def add_to(self, record: Any, outer: Values, fallbacks: Values, retry: bool, above: Any = None) -> None:
        """Fetch a record's children and put them into it. If it lacks a value that a request needs, it has none.

        A placeholder is looked up in `outer`, then in the record, and then in `fallbacks`. One that starts with ^
        is looked up in `above`, the record that this one is a child of.
        """
        for name, config, endpoint, nested in self._requests:
            own = {}
            for path in endpoint.placeholders - outer.keys():
                value = self._format.lookup(above, path[1:]) if path[0] == "^" else self._format.lookup(record, path)
                own[path] = fallbacks.get(path) if value is None else value
            values, children = {**outer, **own}, []
            is_wanted = config.when is None or is_true(self._format.lookup(record, config.when))
            if is_wanted and not any(values[path] is None for path in endpoint.placeholders) and "" not in own.values():
                if endpoint.template.is_link and not self._client.trusts(endpoint.template.url(values)):
                    raise UnsafeValue(f'the link for "{name}" leads to another origin; list that in `trust`')
                children = endpoint.all_records(values, {}, retry) or []
            for child in children:
                nested.add_to(child, outer, fallbacks, retry, record)
            self._format.fold(record, name, children)
