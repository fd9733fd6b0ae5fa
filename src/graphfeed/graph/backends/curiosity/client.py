"""A client for Curiosity's library API. The official driver has no timeouts and commits partial batches."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import httpx
import msgspec

from graphfeed.devstack.servers import required
from graphfeed.errors import BadRecord, GraphfeedError, Outage, ProjectError, ServerError

UPSERT, DELETE, LINK, UNLINK = 1, 8, 32, 128
"""Operation flags. All four are idempotent, unlike the flag that adds a parallel edge, so a commit can be retried."""

Operation = dict[str, Any]
Error = type[GraphfeedError]

_TIMEOUT = httpx.Timeout(120, connect=10)
_PAGE = 500
_MAX_RETRY_AFTER_SECONDS = 600

# httpx logs each URL, and these contain names and emails.
logging.getLogger("httpx").addFilter(lambda record: "/api/lib/v2/create-" not in record.getMessage())


class RequestTooLarge(BadRecord):
    """A request is over the workspace's limit."""


class Ref(NamedTuple):
    """Names a node by its key, or an account by its uid."""

    type: str
    key: str | None = None
    uid: str | None = None

    def json(self) -> dict[str, Any]:
        return {"U": self.uid, "K": self.key, "T": self.type or None}


class Arc(NamedTuple):
    """One direction of an edge."""

    source: Ref
    type: str
    target: Ref

    def operation(self, flag: int) -> Operation:
        return {"S": self.source.json(), "T": self.target.json(), "E": self.type, "F": flag}


def upsert(node: Ref, content: Mapping[str, Any]) -> Operation:
    return {"S": node.json(), "C": content, "F": UPSERT}


def delete(node: Ref) -> Operation:
    return {"S": node.json(), "F": DELETE}


class EmittedEdge(msgspec.Struct):
    type: str = msgspec.field(name="T")
    target: str = msgspec.field(name="U")


class Emitted(msgspec.Struct):
    uid: str = msgspec.field(name="U")
    content: dict[str, Any] = msgspec.field(default={}, name="C")
    edges: list[EmittedEdge] = msgspec.field(default=[], name="E")


class _Results(msgspec.Struct):
    emitted: dict[str, list[Emitted]] = msgspec.field(default={}, name="R")


class _Result(msgspec.Struct, rename="pascal"):
    success: bool
    payload: Any = None


class Client:
    """Raises Outage when a call may be retried. No error quotes a response, which may contain a record's values."""

    def __init__(self, variables: Mapping[str, str], connector: str, http: httpx.Client | None = None) -> None:
        self._base = _base_url(required("CURIOSITY_ENDPOINT", variables))
        token = required("CURIOSITY_TOKEN", variables).strip().removeprefix("Bearer ")
        if not (token.isascii() and token.isprintable()):
            raise ProjectError("CURIOSITY_TOKEN has a character that no token has; copy it again from the workspace")
        self._headers = {"Authorization": f"Bearer {token}"}
        self._connector = connector
        self._http, self._injected = http or httpx.Client(), http is not None
        self._paused_until = 0.0

    def close(self) -> None:
        if not self._injected:
            self._http.close()

    def commit(self, operations: Sequence[Operation], max_bytes: int | None = None) -> None:
        """Apply operations atomically. Raises RequestTooLarge if they exceed `max_bytes` or the workspace's limit."""
        body, succeeded = msgspec.json.encode(operations), False
        if max_bytes is not None and len(body) > max_bytes:
            raise RequestTooLarge("the commit is too large")
        self._call("connector-started", {"name": self._connector})
        try:
            self._call("commit", body=body, refusal=BadRecord)
            succeeded = True
        finally:
            # This only updates the connector's status in the workspace, so its error must not hide the commit's.
            with suppress(GraphfeedError):
                self._call("connector-finished", {"name": self._connector, "success": str(succeeded)})

    def create_user(self, login: str, email: str, first_name: str, last_name: str) -> str:
        names = {"userName": login, "email": email, "firstName": first_name, "lastName": last_name}
        return _uid(self._call("create-user", names, refusal=BadRecord))

    def create_team(self, name: str, description: str) -> str:
        return _uid(self._call("create-team", {"teamName": name, "description": description}, refusal=BadRecord))

    def read(self, nodes: Sequence[Ref], fields: Iterable[str] = (), edges: bool = False) -> list[Emitted]:
        """Return those of `nodes` that exist, in any order, with the named fields or with their outgoing edges."""
        fields, found = sorted(fields), []
        for start in range(0, len(nodes), _PAGE):
            page = nodes[start : start + _PAGE]
            try:
                found += self._query([_step("StartAt", nodes=[node.json() for node in page])], fields, edges)
            except RequestTooLarge:
                if len(page) == 1:
                    raise
                half = len(page) // 2
                found += self.read(page[:half], fields, edges) + self.read(page[half:], fields, edges)
        return found

    def scan(self, type: str, fields: list[str]) -> Iterator[Emitted]:
        """Yield every node of a type. Pages are fetched by position, so write nothing until the last one is read."""
        start, take, skip = _step("StartAt", nodeType=type), _step("Take", count=_PAGE), 0
        while page := self._query([start, _step("Skip", count=skip), take], fields):
            yield from page
            skip += len(page)

    def _query(self, steps: list[Operation], fields: list[str], edges: bool = False) -> list[Emitted]:
        emit = _step("EmitWithEdges" if edges else "Emit", emitKey="nodes")
        if fields:
            emit["args"]["fields"] = fields
        payload = self._call("query", body=msgspec.json.encode([*steps, emit]))
        try:
            return msgspec.convert(payload, _Results).emitted.get("nodes", [])
        except msgspec.ValidationError:
            raise _unexpected_response("query") from None

    def _call(
        self, name: str, query: Mapping[str, str] | None = None, body: bytes = b"null", refusal: Error = GraphfeedError
    ) -> Any:
        """Return the response's payload. Raises `refusal` if the workspace refuses the content of the request."""
        url = f"{self._base}/api/lib/v2/{name}"
        if time.monotonic() < self._paused_until:
            raise Outage("Curiosity has asked for a pause")
        try:
            response = self._http.post(
                url, params=query, content=body, headers=self._headers, timeout=_TIMEOUT, follow_redirects=False
            )
        except httpx.InvalidURL:
            raise refusal(f"a value is too long for Curiosity's `{name}`") from None
        except httpx.HTTPError as error:
            raise Outage(f"cannot reach Curiosity at CURIOSITY_ENDPOINT ({type(error).__name__})") from None
        if response.status_code == 200:
            try:
                result = msgspec.json.decode(response.content, type=_Result)
            except msgspec.DecodeError:
                raise _unexpected_response(name) from None
            if result.success:
                return result.payload
        raise self._error(name, response, refusal)

    def _error(self, name: str, response: httpx.Response, refusal: Error) -> GraphfeedError:
        status = response.status_code
        if status in (408, 429) or status >= 500 or b"commit_aborted" in response.content:
            if (seconds := response.headers.get("retry-after", "")).isdecimal():
                self._paused_until = time.monotonic() + min(float(seconds), _MAX_RETRY_AFTER_SECONDS)
            error_type = Outage if status < 500 or status in (502, 503, 504) else ServerError
            return error_type(f"Curiosity cannot take `{name}` now (status {status})")
        if status in (401, 403):
            fix = "set CURIOSITY_TOKEN to a library token"
            return GraphfeedError(f"Curiosity refused the token (status {status}); {fix}")
        if status == 413:
            fix = "map less of it, or raise that limit"
            return RequestTooLarge(f"it is over the workspace's limit for one request; {fix}")
        if status in (200, 400, 409, 414, 422):
            fix = "see the workspace's log, and check that it has the types that `graphfeed schema` prints"
            return refusal(f"Curiosity refused `{name}` (status {status}); {fix}")
        return _unexpected_response(name, status)


def _base_url(endpoint: str) -> str:
    with suppress(httpx.InvalidURL):
        url = httpx.URL(endpoint)
        if url.scheme in ("http", "https") and url.host and not (url.query or url.fragment or url.userinfo):
            return endpoint.rstrip("/").removesuffix("/api")
    raise ProjectError("CURIOSITY_ENDPOINT is not a workspace's address; write it as https://HOST")


def _step(name: str, **arguments: Any) -> Operation:
    return {"op": name, "args": arguments}


def _uid(payload: Any) -> str:
    if not isinstance(payload, str) or not payload.strip('"'):
        raise GraphfeedError("Curiosity named no uid for a new user or team; see the workspace's log")
    return payload.strip('"')


def _unexpected_response(name: str, status: int = 200) -> GraphfeedError:
    fix = "set CURIOSITY_ENDPOINT to the workspace's own address, which must not redirect"
    return GraphfeedError(f"the response to `{name}` (status {status}) is not Curiosity's; {fix}")
