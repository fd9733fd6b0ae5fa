"""A request as the project defines it, and the calls made from it by filling in its {{placeholders}}."""

import html
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import quote, unquote_plus, urlencode, urljoin, urlsplit

from graphfeed.config.base import ConfigError, Location
from graphfeed.config.http import Request
from graphfeed.errors import SourceError

_PLACEHOLDER = re.compile(r"\{\{\s*(?P<is_path>\+?)\s*(?P<name>[^{}\s][^{}]*?)\s*\}\}")
"""As in URI templates, a plus marks a value whose slashes are part of the URL's path."""
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_LIKE_A_SECRET = re.compile(r"(?<=/)(?=[^/]*\d)[\w:=%~-]{20,}(?=/|$)")


Values = Mapping[str, Any]


class Absent(NamedTuple):
    """No value yet. A parameter that is only the placeholder is left out, and a longer text gets `text`."""

    text: str = ""


class Transient(SourceError):
    """The same request may succeed later."""


class Unavailable(SourceError):
    """A request that may succeed later has failed each time that it was tried."""


class Refused(SourceError):
    """The server answered with a status that trying again will not change. A caller that knows more sets `cure`."""

    def __init__(self, place: str, status: int, cause: str, cure: str) -> None:
        super().__init__(place, status, cause, cure)  # A worker sends its error to the supervisor by pickle.
        self.place, self.status, self.cause, self.cure = place, status, cause, cure
        self.setting: dict[str, Any] = {}
        """What to add to `paginate`, if that is the likely cure."""

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}; {self.cure}"


class ReplyTooLarge(SourceError):
    """The reply is past `max_size`."""


class Unsendable(SourceError):
    """A value cannot be put into a request without changing the request's meaning."""


@dataclass(frozen=True, slots=True)
class Call:
    """One request, before credentials. It holds secrets and record values, so it is never shown."""

    method: str
    url: str
    headers: tuple[tuple[str, str], ...] = ()
    body: bytes | None = None


@dataclass(slots=True)
class Reply:
    """A dump has `file`, which its reader closes. Any other reply has `body`, but of refusals only a 403."""

    status: int
    url: str
    headers: Mapping[str, str]
    body: bytes = b""
    file: BinaryIO | None = None


def origin(url: str) -> tuple[str, str, int] | None:
    """The scheme, host and port, or None for anything but a valid HTTP URL."""
    try:
        parts = urlsplit(url)
        port = parts.port or {"http": 80, "https": 443}[parts.scheme]
    except (KeyError, ValueError):
        return None
    return (parts.scheme, parts.hostname, port) if parts.hostname and parts.scheme in ("http", "https") else None


def check_url(url: str, *at: str | int) -> None:
    if not origin(url) or "{{" in urlsplit(url).netloc:
        raise ConfigError("expected a URL that starts with http:// or https:// and a fixed host", *at)


def check_header(name: str, value: str, *at: str | int) -> None:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or _CONTROL.search(value.strip()):
        raise ConfigError("a header's name is one word, and its value one line", *at)


def shown(url: str) -> str:
    """A URL fit for a log: no user, no query, and no path segment that may be a key."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{_LIKE_A_SECRET.sub('***', parts.path)}"


def resolve(base: str, link: str) -> str:
    try:
        url = urljoin(base, link.strip())
    except ValueError:
        url = ""
    if not origin(url):
        raise Unsendable("a link is not an HTTP URL; check the path that names it")
    return url


def with_query(url: str, pairs: list[tuple[str, str]], *, replacing: bool) -> str:
    """Add parameters, and leave the others byte for byte. Of two with one name, `replacing` lets the new one win."""
    if not pairs:
        return url
    base, _, query = url.partition("#")[0].partition("?")
    present = [(unquote_plus(part.partition("=")[0]), part) for part in query.split("&") if part]
    taken = {name for name, _ in (pairs if replacing else present)}
    kept = [part for name, part in present if not (replacing and name in taken)]
    added = urlencode([pair for pair in pairs if replacing or pair[0] not in taken], quote_via=quote)
    return f"{base}?{'&'.join(filter(None, [*kept, added]))}"


def text(value: Any) -> str:
    if isinstance(value, Absent):
        return value.text
    if isinstance(value, bool | dict | list):
        return json.dumps(value, default=text)
    return value.isoformat() if isinstance(value, date) else str(value)


def _texts(template: Any) -> Iterator[str]:
    if isinstance(template, str):
        yield template
    elif isinstance(template, dict | list):
        for item in template.values() if isinstance(template, dict) else template:
            yield from _texts(item)


def _fill(template: Any, values: Values) -> Any:
    """A text that is one placeholder takes the value with its type."""
    if isinstance(template, dict):
        filled = {name: _fill(item, values) for name, item in template.items()}
        return {name: item for name, item in filled.items() if not isinstance(item, Absent)}
    if isinstance(template, list):
        return [item for item in (_fill(item, values) for item in template) if not isinstance(item, Absent)]
    if not isinstance(template, str):
        return template
    whole = _PLACEHOLDER.fullmatch(template)
    return values[whole["name"]] if whole else _PLACEHOLDER.sub(lambda found: text(values[found["name"]]), template)


def _pairs(params: Values) -> list[tuple[str, str]]:
    listed = ((name, value if isinstance(value, list) else [value]) for name, value in params.items())
    return [(name, text(item)) for name, items in listed for item in items if item is not None]


def _quoted(value: str, placeholder: re.Match[str]) -> str:
    return quote(value, safe="/" if placeholder["is_path"] else "")


class Template:
    """`sent` names the paging and cursor parameters. One that has no placeholder goes in the query."""

    def __init__(self, request: Request, base: str, sent: list[str], at: Location) -> None:
        self._request, self._base = request, base
        self._link = _PLACEHOLDER.fullmatch(request.url) if base else None
        self._url = request.url if self._link else urljoin(base, request.url)
        if not self._link:
            check_url(self._url, *at, "url")
        self.is_link = bool(self._link)
        self.place = self._url if self._link else shown(self._url)
        parts = [request.url, request.params, request.headers, request.body, request.form]
        self.names = {name for part in _texts(parts) for _, name in _PLACEHOLDER.findall(part)}
        self.escaped = [name for is_path, name in _PLACEHOLDER.findall(self.place) if not (is_path or self._link)]
        """The placeholders in the URL's path whose slashes are escaped."""
        self._params = request.params | {name: f"{{{{{name}}}}}" for name in sent if name not in self.names}
        for name, value in request.headers.items():
            check_header(name, value, *at, "headers", name)
        self._check_body(request.body, at)

    @staticmethod
    def _check_body(body: Any, at: Location) -> None:
        if isinstance(body, str) and _PLACEHOLDER.search(body) and not body.lstrip().startswith("<"):
            raise ConfigError("only XML text takes placeholders; write a JSON body as YAML, or use `form`", *at, "body")
        query = body.get("query") if isinstance(body, dict) else None
        if isinstance(query, str) and _PLACEHOLDER.search(query) and "{" in _PLACEHOLDER.sub("", query):
            raise ConfigError("a value could rewrite this GraphQL query; pass it in `variables`", *at, "body", "query")

    def place_with(self, labels: Mapping[str, str]) -> str:
        """The address for a log, with those values filled in that may be shown."""

        def shown_value(found: re.Match[str]) -> str:
            return _quoted(labels[found["name"]], found) if found["name"] in labels else found[0]

        return _PLACEHOLDER.sub(shown_value, self.place) if labels and not self._link else self.place

    def place_of(self, url: str, first_url: str, values: Values, labels: Mapping[str, str]) -> str:
        """The address of a later page for a log. Values that may not be shown are hidden."""
        if self._link or url.partition("?")[0] == first_url.partition("?")[0]:
            return self.place_with(labels)
        place = shown(url)
        for name in sorted(self.names & values.keys()):
            value = text(values[name])
            if value and value != labels.get(name):
                for written in (quote(value, safe=""), quote(value)):
                    place = re.sub(rf"(?<=[^/]/){re.escape(written)}(?![\w%-])", "***", place)
        return place

    def call(self, values: Values, *, first: bool = True) -> Call:
        request = self._request
        url = with_query(self.address(values), self._query(values, first), replacing=True)
        headers = {name.lower(): text(value).strip() for name, value in _fill(request.headers, values).items()}
        if any(map(_CONTROL.search, headers.values())):
            raise Unsendable("a value for a header holds a line break or a control character")
        kind, body = self._body(values)
        if kind:
            headers.setdefault("content-type", kind)
        method = request.method or ("POST" if kind else "GET")
        return Call(method, url, tuple(item for item in headers.items() if item[1]), body.encode() if kind else None)

    def follow(self, first: Call, link: str, values: Values) -> Call:
        """The call for a next link. At home it gets the parameters that it lacks."""
        if origin(link) == origin(first.url):
            link = with_query(link, self._query(values, first=False), replacing=False)
        return replace(first, url=link)

    def _query(self, values: Values, first: bool) -> list[tuple[str, str]]:
        params, paginate = self._params, self._request.paginate
        if not first and paginate and paginate.keep is not None:
            params = {name: value for name, value in params.items() if name in (*paginate.keep, paginate.sent_as)}
        return _pairs(_fill(params, values))

    def address(self, values: Values) -> str:
        if self._link:
            return resolve(self._base, text(values[self._link["name"]]))
        url = _PLACEHOLDER.sub(lambda found: _quoted(text(values[found["name"]]), found), self._url)
        if {".", ".."} & set(urlsplit(url).path.split("/")):
            raise Unsendable("a value for the URL's path is only dots, which would name another path")
        return url

    def _body(self, values: Values) -> tuple[str | None, str]:
        body, form = self._request.body, self._request.form
        if form is not None:
            return "application/x-www-form-urlencoded", urlencode(_pairs(_fill(form, values)))
        if isinstance(body, str):
            kind = "text/xml; charset=utf-8" if body.lstrip().startswith("<") else "application/json"
            return kind, _PLACEHOLDER.sub(lambda found: html.escape(text(values[found["name"]])), body)
        return (None, "") if body is None else ("application/json", json.dumps(_fill(body, values), default=text))
