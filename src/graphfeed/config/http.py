"""The `http` section of a producer."""

import math
import re
from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, field_validator, model_validator
from pydantic import Field as Described

from graphfeed.config.base import ConfigError, Duration, Model, Name, Names, seconds, unknown

_STYLES = ("link_header", "next_url", "token", "page", "offset")


def _text(value: Any) -> Any:
    """YAML reads a numeric password as a number, a first cursor as a time, and an empty variable as null."""
    if isinstance(value, date):
        return value.isoformat().replace("+00:00", "Z")
    if isinstance(value, bool | int | float):
        return str(value).lower()
    return "" if value is None else value


def _interval(value: Any) -> float:
    """Read `10/s` or `100/15m` as the seconds between two requests."""
    match = re.fullmatch(r"([1-9]\d*) */ *(\d*)(s|m|h|d)", str(value).strip())
    if not match:
        raise ValueError("expected a rate such as 10/s, 600/m or 100/15m")
    return seconds(f"{match[2] or 1}{match[3]}") / int(match[1])


def _size(value: Any) -> int:
    match = re.fullmatch(r"([1-9]\d*) *(?:([KMGT])i?B)?", str(value).strip())
    if not match:
        raise ValueError("expected a size such as 500KB, 64MB or 2GB")
    return int(match[1]) << 10 * " KMGT".index(match[2] or " ")


def _period(value: Any) -> float:
    return math.inf if value == "never" else seconds(value)


Text = Annotated[str, BeforeValidator(_text, json_schema_input_type=str | float | None)]
Rate = Annotated[float, BeforeValidator(_interval, json_schema_input_type=str)]
Size = Annotated[int, BeforeValidator(_size, json_schema_input_type=str | int)]
Period = Annotated[float, BeforeValidator(_period, json_schema_input_type=str | float)]


class Basic(Model):
    username: Text
    password: Text = Described("", repr=False)


class OAuth2(Model):
    token_url: str
    client_id: Text
    client_secret: Text = Described("", repr=False)
    refresh_token: Text = Described("", repr=False, description="Without one, the grant is client credentials.")
    scope: Names = Described([])
    client_auth: Literal["body", "basic"] = Described("body", description="How the client's secret is sent.")
    params: dict[str, Text] = Described({}, repr=False, description="More fields for the token request.")


class Auth(Model):
    bearer: Text = Described("", repr=False)
    basic: Basic | None = None
    oauth2: OAuth2 | None = None
    header: dict[str, Text] = Described({}, repr=False, description="Keys sent as headers.")
    query: dict[str, Text] = Described({}, repr=False, description="Keys sent in the query.")

    @model_validator(mode="after")
    def _one_authorization(self) -> Self:
        if sum(map(bool, (self.bearer, self.basic, self.oauth2))) > 1:
            raise ConfigError("`bearer`, `basic` and `oauth2` all set the Authorization header; keep one")
        return self


class Paginate(Model):
    link_header: bool = Described(False, description='Follow the Link header\'s rel="next".')
    next_url: Name | None = Described(None, description="The path to the next page's URL.")
    token: Name | None = Described(None, description="The path to the next page's token, or header:NAME.")
    param: Name | None = Described(None, description="The parameter that takes the token.")
    page: Name | None = Described(None, description="The parameter that takes the page number.")
    offset: Name | None = Described(None, description="The parameter that takes the count of records to skip.")
    start: int | Text | None = Described(None, description="The first page number, offset or token.")
    more: Name | None = Described(None, description="The path to a value that is true while pages remain.")
    last: Name | None = Described(None, description="The path to a value that is true on the last page.")
    total: Name | None = Described(None, description="The path to the count of all records.")
    pages: Name | None = Described(None, description="The path to the count of all pages.")
    keep: Names | None = Described(None, description="The only `params` sent after the first page. Default: all.")
    prefix: Name | None = Described(None, description="The start of the path that next links lack, such as /wiki.")
    end_statuses: list[int] = Described([], description="Statuses that the API answers past its last page.")
    recheck: bool | None = Described(None, description="Look for records that moved between pages.")

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, data: Any) -> Any:
        if isinstance(data, str) and data != "link_header":
            raise ConfigError(f"write {{{data}: ...}}" if data in _STYLES else unknown("pagination", data, _STYLES))
        return {"link_header": True} if data == "link_header" else data

    @property
    def style(self) -> str:
        return next(name for name in _STYLES if getattr(self, name))

    @property
    def is_numbered(self) -> bool:
        return bool(self.page or self.offset)

    @property
    def page_param(self) -> str | None:
        return self.param or self.page or self.offset

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(bool(getattr(self, name)) for name in _STYLES) != 1:
            raise ConfigError(f"`paginate` needs exactly one of: {', '.join(_STYLES)}")
        if bool(self.token) != bool(self.param):
            raise ConfigError("`token` and `param` go together: the token's path, and the parameter that takes it")
        for name in ("total", "pages", "end_statuses"):
            if getattr(self, name) and not self.is_numbered:
                raise ConfigError(f"`{name}` ends only `page` and `offset` pagination; remove it", name)
        if self.prefix and self.page_param:
            raise ConfigError("`prefix` is for `link_header` and `next_url`; remove it", "prefix")
        if self.is_numbered and isinstance(self.start, str):
            if not self.start.isdecimal():
                raise ConfigError("expected a whole number", "start")
            self.start = int(self.start)
        return self


class Cursor(Model):
    field: str = Described(description="The producer's field that increases when a record changes.")
    param: Name | None = Described(None, description="The parameter that takes the cursor.")
    lookback: Duration | None = Described(None, description="How far back to ask. Default: 10m, or 100 for an int.")
    format: Name | None = Described(None, description="iso, seconds, millis, micros or a strftime pattern.")
    start: Text | None = Described(None, description="The first value.")
    nothing_before: bool = Described(False, description="No record is older than `start`, so a full read may delete.")
    end_param: Name | None = Described(None, description="The parameter that takes the end of a time window.")
    window: Duration | None = Described(None, gt=0, description="The longest span of time to ask for at once.")
    newest_first: bool = Described(False, description="Stop paging at a page that is all older than the cursor.")
    full_every: Period = Described(3600, description="The time between full reads, or never.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not (self.param or self.newest_first):
            raise ConfigError("a cursor needs `param`, or `newest_first: true` if the API cannot filter")
        if self.window and not (self.start and self.param and self.end_param):
            raise ConfigError("`window` needs `start`, `param` and `end_param`", "window")
        return self


class Retry(Model):
    times: int = Described(5, ge=0, description="How often a request is retried.")
    wait: Duration = Described(0.5, description="The first wait. Each later one is twice as long.")
    max_wait: Duration = Described(900, description="The longest wait, whatever the server asks for.")
    statuses: list[int] = Described([], description="More statuses to retry, besides 408, 425, 429 and 5xx.")


class Tls(Model):
    ca: str | None = Described(None, description="A PEM file of the authorities to trust.")
    cert: str | None = Described(None, description="A PEM file with the client's certificate.")
    key: str | None = Described(None, description="The client's private key, if `cert` lacks it.")
    password: Text = Described("", repr=False)


class Request(Model):
    url: Name
    method: Literal["GET", "POST", "PUT"] | None = Described(None, description="Default: POST with a body, else GET.")
    params: dict[str, Any] = Described({})
    headers: dict[str, Text] = Described({})
    body: dict[str, Any] | list[Any] | str | None = Described(None, description="JSON, or text such as SOAP.")
    form: dict[str, Any] | None = Described(None, description="A form-encoded body.")
    paginate: Paginate | None = None
    fail_when: Name | None = Described(None, description="The path to a value that marks a response as an error.")
    empty_when: Name | None = Described(None, description="The path to a value that marks a response as empty.")
    ignore: list[int] = Described([], description="Statuses of a first page that mean there are no records.")
    disregard: Names = Described([], description="Paths that only seem to signal more records, or all.")
    children: dict[str, Child] = Described({}, description="Requests for each record, added to it by name.")

    @field_validator("method", mode="before")
    @classmethod
    def _upper(cls, method: Any) -> Any:
        return method.upper() if isinstance(method, str) else method

    @model_validator(mode="after")
    def _one_body(self) -> Self:
        if self.body is not None and self.form is not None:
            raise ConfigError("a request has one body; keep `body` or `form`", "form")
        return self


class Subrequest(Request):
    records: str | None = Described(None, description="The path to the records in the response.")


class Child(Subrequest):
    when: Name | None = Described(None, description="A path in the record. Unless it is true, no request is made.")
    anonymous: bool = Described(False, description="Send no credentials, to learn what anyone may read.")


class Listing(Subrequest):
    value: Name | None = Described(None, description="The path to the value that identifies each listed record.")

    @property
    def is_whole(self) -> bool:
        """The listed record is itself the value."""
        return self.value in (None, "@")


class Http(Request):
    auth: Auth | None = None
    cursor: Cursor | None = None
    each: dict[str, list[Text] | Listing] = Described({}, description="Repeat the request for each value of a name.")
    rate: Rate | None = Described(None, description="The most requests to send, such as 10/s.")
    concurrency: int = Described(4, ge=1, le=64, description="The most concurrent requests.")
    retry: Retry = Described(default_factory=lambda: Retry.model_validate({}))
    timeout: Duration = Described(60, gt=0, description="The deadline for a request, or for each MiB of a dump.")
    max_size: Size | None = Described(None, description="The largest response. Default: 64MB, or 256GB for a dump.")
    tls: Tls | None = None
    proxy: Text = Described("", repr=False, description="Default: HTTPS_PROXY, HTTP_PROXY and NO_PROXY.")
    trust: Names = Described([], description="More origins that may be sent the credentials.")
