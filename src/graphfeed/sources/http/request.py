"""Requests, responses and their errors, and the template that fills in a configured request's {{placeholders}}."""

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
Labels = Mapping[str, str]
"""Those values of placeholders that a log may show."""


class Unset(NamedTuple):
    """A placeholder has no value yet. If it is a parameter's whole value, that is left out. Else it gives `text`."""

    text: str = ""


class HttpError(SourceError):
    """A request failed. `cause` says how, and `hint` says what the user can do. A caller may set a better hint."""

    def __init__(self, cause: str, hint: str) -> None:
        super().__init__(cause, hint)  # Pickle needs these to send a worker's error to the supervisor.
        self.cause, self.hint = cause, hint

    def __str__(self) -> str:
        return f"{self.cause}; {self.hint}"


class TransientError(HttpError):
    """The same request may succeed later."""


class StatusError(HttpError):
    """The server answered with a status that a retry would not change."""

    def __init__(self, cause: str, hint: str, status: int = 0) -> None:
        super().__init__(cause, hint)
        self.status = status
        self.setting: dict[str, Any] = {}
        """What to add to `paginate`, if that is the likely fix."""


class UnsafeValue(SourceError):
    """A value cannot be put into a request without changing the request's meaning."""


@dataclass(frozen=True, slots=True)
class PreparedRequest:
    """A request before the credentials are added. It can hold secrets and record values, so it is never logged."""

    method: str
    url: str
    headers: dict[str, str]
    body: bytes | None = None


@dataclass(slots=True)
class Response:
    """A dump has a `file`, which its reader must close. Any other success has a `body`, and so does a 403."""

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
    except KeyError, ValueError:
        return None
    return (parts.scheme, parts.hostname, port) if parts.hostname and parts.scheme in ("http", "https") else None


def check_url(url: str, *at: str | int) -> None:
    if not origin(url) or "{{" in urlsplit(url).netloc:
        raise ConfigError("expected a URL that starts with http:// or https:// and a fixed host", *at)


def check_header(name: str, value: str, *at: str | int) -> None:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or _CONTROL.search(value.strip()):
        raise ConfigError("a header's name is one word, and its value one line", *at)


def redact_url(url: str) -> str:
    """A URL that is safe to log. It has no user, no query, and no path segment that may be a key."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{_LIKE_A_SECRET.sub('***', parts.path)}"


def resolve(base: str, link: str) -> str:
    try:
        url = urljoin(base, link.strip())
    except ValueError:
        url = ""
    if not origin(url):
        raise UnsafeValue("a link is not an HTTP URL; check the path that names it")
    return url


def with_query(url: str, pairs: list[tuple[str, str]], *, overwrite: bool) -> str:
    """Add query parameters, and keep the others byte for byte. `overwrite` lets a new one replace an existing one."""
    if not pairs:
        return url
    base, _, query = url.partition("#")[0].partition("?")
    existing = [(unquote_plus(part.partition("=")[0]), part) for part in query.split("&") if part]
    if overwrite:
        existing = [(name, part) for name, part in existing if name not in dict(pairs)]
    else:
        pairs = [(name, value) for name, value in pairs if name not in dict(existing)]
    parts = [part for _, part in existing] + [urlencode([pair], quote_via=quote) for pair in pairs]
    return f"{base}?{'&'.join(parts)}"


def to_text(value: Any) -> str:
    if isinstance(value, Unset):
        return value.text
    if isinstance(value, bool | dict | list):
        return json.dumps(value, default=to_text)
    return value.isoformat() if isinstance(value, date) else str(value)


class RequestTemplate:
    """`own_params` names the pagination and cursor parameters. One that has no placeholder goes in the query."""

    def __init__(self, config: Request, base: str, own_params: list[str], at: Location) -> None:
        self._config, self._base = config, base
        # A child request's whole URL may be one placeholder, which stands for a link in the record.
        self.is_link = bool(base and _PLACEHOLDER.fullmatch(config.url))
        self._url = self.place = config.url
        self.escaped_names: list[str] = []
        """The placeholders in the URL's path whose slashes are escaped."""
        if not self.is_link:
            self._url = urljoin(base, config.url)
            check_url(self._url, *at, "url")
            self.place = redact_url(self._url)
            self.escaped_names = [name for is_path, name in _PLACEHOLDER.findall(self.place) if not is_path]
        self.names = set(_placeholders([config.url, config.params, config.headers, config.body, config.form]))
        self._params = config.params | {name: "{{" + name + "}}" for name in own_params if name not in self.names}
        for name, value in config.headers.items():
            check_header(name, value, *at, "headers", name)
        _check_body(config.body, at)

    def render(self, values: Values, *, first: bool = True) -> PreparedRequest:
        """The request for these values. `first` is off for the later pages, which may get fewer parameters."""
        url = with_query(self.url(values), self._query(values, first), overwrite=True)
        headers = {name.lower(): to_text(value).strip() for name, value in _fill(self._config.headers, values).items()}
        if any(map(_CONTROL.search, headers.values())):
            raise UnsafeValue("a value for a header holds a line break or a control character")
        content_type, body = self._body(values)
        headers.setdefault("content-type", content_type)
        method = self._config.method or ("GET" if body is None else "POST")
        headers = {name: value for name, value in headers.items() if value}
        return PreparedRequest(method, url, headers, None if body is None else body.encode())

    def follow(self, first: PreparedRequest, link: str, values: Values) -> PreparedRequest:
        """The request for a next link. On the first page's origin, it gets the parameters that it lacks."""
        if origin(link) == origin(first.url):
            link = with_query(link, self._query(values, first=False), overwrite=False)
        return replace(first, url=link)

    def url(self, values: Values) -> str:
        if self.is_link:
            return resolve(self._base, to_text(_fill(self._url, values)))
        url = _PLACEHOLDER.sub(lambda match: _quote(to_text(values[match["name"]]), match), self._url)
        if {".", ".."} & set(urlsplit(url).path.split("/")):
            raise UnsafeValue("a value for the URL's path is only dots, which would name another path")
        return url

    def place_with(self, labels: Labels) -> str:
        """The URL for a log. Only the placeholders in `labels` are filled in."""

        def fill(match: re.Match[str]) -> str:
            return _quote(labels[match["name"]], match) if match["name"] in labels else match[0]

        return self.place if self.is_link else _PLACEHOLDER.sub(fill, self.place)

    def place_of(self, url: str, first_url: str, values: Values, labels: Labels) -> str:
        """A later page's URL for a log. Values that are not in `labels` are hidden."""
        if self.is_link or url.partition("?")[0] == first_url.partition("?")[0]:
            return self.place_with(labels)
        place = redact_url(url)
        for name in sorted(self.names & values.keys()):
            value = to_text(values[name])
            if value and value != labels.get(name):
                for quoted in (quote(value, safe=""), quote(value)):
                    place = re.sub(rf"(?<=[^/]/){re.escape(quoted)}(?![\w%-])", "***", place)
        return place

    def _query(self, values: Values, first: bool) -> list[tuple[str, str]]:
        params, paginate = self._params, self._config.paginate
        if not first and paginate and paginate.keep is not None:
            params = {name: value for name, value in params.items() if name in (*paginate.keep, paginate.page_param)}
        return _pairs(_fill(params, values))

    def _body(self, values: Values) -> tuple[str, str | None]:
        """The content type and the body."""
        body, form = self._config.body, self._config.form
        if form is not None:
            return "application/x-www-form-urlencoded", urlencode(_pairs(_fill(form, values)))
        if isinstance(body, str):
            content_type = "text/xml; charset=utf-8" if body.lstrip().startswith("<") else "application/json"
            return content_type, _PLACEHOLDER.sub(lambda match: html.escape(to_text(values[match["name"]])), body)
        return ("", None) if body is None else ("application/json", json.dumps(_fill(body, values), default=to_text))


def _check_body(body: Any, at: Location) -> None:
    if isinstance(body, str) and _PLACEHOLDER.search(body) and not body.lstrip().startswith("<"):
        raise ConfigError("only XML text takes placeholders; write a JSON body as YAML, or use `form`", *at, "body")
    query = body.get("query") if isinstance(body, dict) else None
    if isinstance(query, str) and _PLACEHOLDER.search(query) and "{" in _PLACEHOLDER.sub("", query):
        raise ConfigError("a value could rewrite this GraphQL query; pass it in `variables`", *at, "body", "query")


def _placeholders(template: Any) -> Iterator[str]:
    if isinstance(template, str):
        yield from (match["name"] for match in _PLACEHOLDER.finditer(template))
    elif isinstance(template, dict | list):
        for item in template.values() if isinstance(template, dict) else template:
            yield from _placeholders(item)


def _fill(template: Any, values: Values) -> Any:
    """Fill in the placeholders at any depth. A string that is only a placeholder takes on the value's type."""
    if isinstance(template, dict):
        filled = {name: _fill(item, values) for name, item in template.items()}
        return {name: item for name, item in filled.items() if not isinstance(item, Unset)}
    if isinstance(template, list):
        items = [_fill(item, values) for item in template]
        return [item for item in items if not isinstance(item, Unset)]
    if not isinstance(template, str):
        return template
    whole = _PLACEHOLDER.fullmatch(template)
    return values[whole["name"]] if whole else _PLACEHOLDER.sub(lambda match: to_text(values[match["name"]]), template)


def _pairs(params: Values) -> list[tuple[str, str]]:
    """A list repeats its parameter, and null leaves it out."""
    lists = {name: value if isinstance(value, list) else [value] for name, value in params.items()}
    return [(name, to_text(item)) for name, items in lists.items() for item in items if item is not None]


def _quote(value: str, placeholder: re.Match[str]) -> str:
    return quote(value, safe="/" if placeholder["is_path"] else "")
