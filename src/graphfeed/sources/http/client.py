"""Sends calls with good manners: credentials only where they belong, redirects, retries and limits."""

import logging
import re
import threading
from collections.abc import Collection
from dataclasses import replace
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING

from graphfeed import limits
from graphfeed.config.http import Http
from graphfeed.errors import SourceError
from graphfeed.sources.http.auth import Credentials
from graphfeed.sources.http.calls import Call, Refused, Reply, Transient, Unavailable, origin, resolve
from graphfeed.sources.http.rate_limit import RateLimiter, asked_wait, back_off

if TYPE_CHECKING:
    from graphfeed.sources.http.connections import Connections

log = logging.getLogger(__name__)

_PASSING = {408, 425, 429, *range(500, 600)} - {501, 505}
_RATE_LIMITED = re.compile(rb"rate[ _-]?limit|abuse detection", re.IGNORECASE)
_RATE_LIMIT_WAIT = 60
"""The seconds to wait at a 403 that is a rate limit and names no time. GitHub asks for at least a minute."""
_CURES = {
    400: "check `params`, the paging and the cursor's `format`",
    401: "check `auth`, and `trust` if the API sends requests on to another origin",
    403: "check `auth` and what it may read",
    404: "check `url`, and that `auth` may see it",
    407: "check `proxy`",
    429: "set `rate` below the API's limit",
}


class Client:
    """Any thread may call it. Every method raises SourceError or Stopped, and nothing else."""

    def __init__(self, http: Http, folder: Path, stop: threading.Event) -> None:
        self._http, self._folder, self._stop = http, folder, stop
        self._credentials = Credentials(http, lambda call, place: self.fetch(call, place, signed=False).body, stop)
        self._pace = RateLimiter(http.rate or 0, stop)
        self._home = {origin(url) for url in (http.url, *http.trust)}
        self._home |= {("https", known[1], 443) for known in self._home if known and known[2] == 80}
        self._connections: Connections | None = None

    def trusts(self, url: str) -> bool:
        return origin(url) in self._home

    def withholds_credentials(self, url: str) -> bool:
        return self._credentials.exist and not self.trusts(url)

    def fetch(
        self,
        call: Call,
        place: str,
        accept: Collection[int] = (),
        *,
        dump: bool = False,
        patient: bool = True,
        signed: bool = True,
    ) -> Reply:
        """A successful reply, or one whose status is in `accept`. Without `patient`, there is one try."""
        retry, tokens = self._http.retry, self._credentials.tokens if signed else None
        attempt, renewed = 0, False
        while True:
            token, asked = tokens.current() if tokens else None, None
            try:
                reply = self._follow(call, token, dump, signed)
                status, asked = reply.status, asked_wait(reply.headers)
                if asked is None and status == 403 and _RATE_LIMITED.search(reply.body):
                    asked = _RATE_LIMIT_WAIT * 2**attempt
                if asked is not None:
                    self._pace.hold(min(asked, retry.max_wait))
                throttled = status == 403 and asked is not None
                if 200 <= status < 300 or (status in accept and not throttled):
                    _require_whole_answer(call, reply)
                    return reply
                if status == 401 and tokens and token and not renewed:
                    tokens.refused(token)
                    renewed = True
                    continue
                cause, cure = _refusal(status), _cure(429 if throttled else status, signed)
                if throttled or status in _PASSING or status in retry.statuses:
                    raise Transient(f"{cause}; {cure}")
                raise Refused(place, status, cause, cure)
            except Refused:
                raise
            except Transient as error:
                if attempt >= retry.times or not patient:
                    raise Unavailable(f"{place}: {error}" + (f" ({attempt + 1} tries)" if attempt else "")) from None
                wait = back_off(retry, attempt, asked)
                log.warning("%s: %s; trying again in %.1fs", place, str(error).partition(";")[0], wait)
            except SourceError as error:
                raise SourceError(f"{place}: {error}") from None
            self._pace.sleep(wait)
            attempt += 1

    def close(self) -> None:
        if self._connections:
            self._connections.close()

    def _exchange(self, call: Call, home: bool, dump: bool) -> Reply:
        if self._connections is None:
            from graphfeed.sources.http.connections import Connections  # `check` need not wait for httpx to load.

            self._connections = Connections(self._http, self._folder, self._stop)
        self._pace.turn()
        return self._connections.exchange(call, home, dump)

    def _follow(self, call: Call, token: str | None, dump: bool, signed: bool) -> Reply:
        start = origin(call.url)
        for _ in range(limits.REDIRECTS + 1):
            home = self.trusts(call.url) if signed else origin(call.url) == start
            sent = self._credentials.sign(call, token) if signed and home else call
            reply = self._exchange(sent if home else self._credentials.bare(call), home, dump)
            if reply.status not in (301, 302, 303, 307, 308) or "location" not in reply.headers:
                reply.url = call.url
                return reply
            call = replace(call, url=resolve(call.url, reply.headers["location"]))
            if reply.status == 303:
                call = replace(call, method="GET", body=None)
        raise SourceError(f"more than {limits.REDIRECTS} redirects; check `url` and `auth`")


def _require_whole_answer(call: Call, reply: Reply) -> None:
    """Some replies look like a success, though their headers say that they are not the records that were asked for."""
    headers, error = reply.headers, None
    # Jira and Confluence answer a failed login as they would an anonymous user.
    if failed := re.search(r"AUTHENTICATED_FAILED|AUTHENTICATION_DENIED", headers.get("x-seraph-loginreason", "")):
        error = SourceError(f"the login failed (X-Seraph-LoginReason: {failed[0]}); check `auth`, or renew its token")
    elif "invalid_token" in headers.get("www-authenticate", "") and reply.status != 401:
        error = SourceError("the login failed (WWW-Authenticate: invalid_token); check `auth`, or renew its token")
    elif reply.status == 202 and call.method == "GET":
        error = Transient(f"{_refusal(202)}, so the records are not ready; raise `retry.times` if they take long")
    elif reply.status == 206 and _is_part_of_a_file(headers.get("content-range", "")):
        error = SourceError(f"{_refusal(206)} with only a part of the file; remove Range from `headers`")
    if error:
        if reply.file:
            reply.file.close()
        raise error


def _is_part_of_a_file(content_range: str) -> bool:
    span = re.fullmatch(r"bytes ([0-9]{1,18})-([0-9]{1,18})/([0-9]{1,18})", content_range)
    return span is not None and (int(span[1]), int(span[2]) + 1) != (0, int(span[3]))


def _refusal(status: int) -> str:
    phrase = next((f" {known.phrase}" for known in HTTPStatus if known == status), "")
    return f"the server answered {status}{phrase}"


def _cure(status: int, signed: bool) -> str:
    if not signed:
        return "check `auth.oauth2`"
    return _CURES.get(status, "check the request" if status < 500 else "check the server")
