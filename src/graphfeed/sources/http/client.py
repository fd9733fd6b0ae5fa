"""Sends a request with retries, redirects and the rate limit. Only trusted origins get the credentials."""

import logging
import math
import re
import threading
from collections.abc import Collection
from dataclasses import replace
from http import HTTPStatus
from pathlib import Path

from graphfeed import limits
from graphfeed.config.http import Http
from graphfeed.errors import SourceError, Stopped
from graphfeed.sources.http.auth import Credentials
from graphfeed.sources.http.request import PreparedRequest, Response, StatusError, TransientError, origin, resolve
from graphfeed.sources.http.retry import RateLimiter, RetriesExhausted, rate_limit_wait, retry_after
from graphfeed.util.retry import backoff
lazy from graphfeed.sources.http.transport import Transport

log = logging.getLogger(__name__)

_TRANSIENT_STATUSES = {408, 425, 429, *range(500, 600)} - {501, 505}
_PHRASES = {status.value: f" {status.phrase}" for status in HTTPStatus}
_HINTS = {
    400: "check `params`, the pagination and the cursor's `format`",
    401: "check `auth`, and `trust` if the API sends requests on to another origin",
    403: "check `auth` and what it may read",
    404: "check `url`, and that `auth` may see it",
    407: "check `proxy`",
    429: "set `rate` below the API's limit",
}


class Client:
    """Any thread may call it. Its methods raise only SourceError or Stopped."""

    def __init__(self, http: Http, folder: Path, stop: threading.Event) -> None:
        self._http, self._folder, self._stop = http, folder, stop
        self._credentials = Credentials(http, lambda request, place: self.fetch(request, place, auth=False), stop)
        self._limiter = RateLimiter(http.rate or 0, stop)
        self._trusted = {origin(url) for url in (http.url, *http.trust)}
        # A trusted host may redirect from HTTP to HTTPS.
        self._trusted |= {("https", each[1], 443) for each in self._trusted if each and each[2] == 80}
        self._transport: Transport | None = None

    def trusts(self, url: str) -> bool:
        return origin(url) in self._trusted

    def withholds_credentials(self, url: str) -> bool:
        return self._credentials.exist and not self.trusts(url)

    def fetch(
        self,
        request: PreparedRequest,
        place: str,
        accept: Collection[int] = (),
        *,
        dump: bool = False,
        retry: bool = True,
        auth: bool = True,
        anonymous: bool = False,
    ) -> Response:
        """A response that is a success or has a status in `accept`. Errors start with `place`, and never show the URL.

        `dump` streams the body, `retry` turns retries on, and `auth` is off only for OAuth2 token requests.
        An `anonymous` request gets neither credentials nor cookies.
        """
        policy, tokens = self._http.retry, self._credentials.tokens if auth and not anonymous else None
        attempt, has_renewed = 0, False
        while True:
            token = tokens.current() if tokens else None
            status, pause = 0, None
            try:
                response = self._follow_redirects(request, token, dump, auth, anonymous)
                status, pause = response.status, self._pause_if_asked(response, attempt)
                is_throttled = status == 403 and pause is not None
                if 200 <= status < 300 or (status in accept and not is_throttled):
                    _reject_false_success(request, response)
                    return response
                if status == 401 and tokens and token and not has_renewed:
                    tokens.invalidate(token)
                    has_renewed = True
                    continue
                hint = _hint(429 if is_throttled else status) if auth else "check `auth.oauth2`"
                if not (is_throttled or status in _TRANSIENT_STATUSES or status in policy.statuses):
                    break
                raise TransientError(_answered(status), hint)
            except TransientError as error:
                attempt += 1
                if attempt > policy.times or not retry:
                    tries = f" ({attempt} tries)" if attempt > 1 else ""
                    exhausted = RetriesExhausted(f"{place}: {error}{tries}")
                    exhausted.status = status
                    raise exhausted from None
                wait = min(max(backoff(attempt, policy.wait, math.inf), pause or 0), policy.max_wait)
                log.warning("%s: %s; trying again in %.1fs", place, error.cause, wait)
            except SourceError as error:
                raise SourceError(f"{place}: {error}") from None
            if self._stop.wait(wait):
                raise Stopped
        raise StatusError(f"{place}: {_answered(status)}", hint, status)

    def close(self) -> None:
        if self._transport:
            self._transport.close()

    def _pause_if_asked(self, response: Response, attempt: int) -> float | None:
        """Pause all requests for as long as the response asks. Returns the seconds, or None if it does not ask."""
        seconds = retry_after(response.headers)
        if seconds is None and response.status == 403:
            seconds = rate_limit_wait(response.body, attempt)
        if seconds is not None:
            self._limiter.pause(min(seconds, self._http.retry.max_wait))
        return seconds

    def _follow_redirects(
        self, request: PreparedRequest, token: str | None, dump: bool, auth: bool, anonymous: bool
    ) -> Response:
        if self._transport is None:
            # Not loading httpx until now saves `graphfeed check` 21% of its CPU time.
            self._transport = Transport(self._http, self._folder, self._stop)
        trusted = self._trusted if auth else {origin(request.url)}
        for _ in range(limits.REDIRECTS + 1):
            is_trusted = origin(request.url) in trusted
            if not is_trusted:
                outgoing = self._credentials.strip(request)
            else:
                outgoing = self._credentials.apply(request, token) if auth and not anonymous else request
            self._limiter.acquire()
            response = self._transport.send(outgoing, is_trusted and not anonymous, dump)
            if response.status not in (301, 302, 303, 307, 308) or "location" not in response.headers:
                response.url = request.url
                return response
            request = replace(request, url=resolve(request.url, response.headers["location"]))
            if response.status == 303:
                request = replace(request, method="GET", body=None)
        raise SourceError(f"more than {limits.REDIRECTS} redirects; check `url` and `auth`")


def _reject_false_success(request: PreparedRequest, response: Response) -> None:
    """Some responses look like a success, though their headers say that they are not the requested records."""
    headers = response.headers
    # Jira and Confluence answer a failed login as they would answer an anonymous user.
    if failed := re.search(r"AUTHENTICATED_FAILED|AUTHENTICATION_DENIED", headers.get("x-seraph-loginreason", "")):
        error = SourceError(f"the login failed (X-Seraph-LoginReason: {failed[0]}); check `auth`, or renew its token")
    elif "invalid_token" in headers.get("www-authenticate", "") and response.status != 401:
        error = SourceError("the login failed (WWW-Authenticate: invalid_token); check `auth`, or renew its token")
    elif response.status == 202 and request.method == "GET":
        error = TransientError(f"{_answered(202)}, so the records are not ready", "raise `retry.times` to wait longer")
    elif response.status == 206 and _is_partial(headers.get("content-range", "")):
        error = SourceError(f"{_answered(206)} with only a part of the file; remove Range from `headers`")
    else:
        return
    if response.file:
        response.file.close()
    raise error


def _is_partial(content_range: str) -> bool:
    span = re.fullmatch(r"bytes ([0-9]{1,18})-([0-9]{1,18})/([0-9]{1,18})", content_range)
    return span is not None and (int(span[1]), int(span[2]) + 1) != (0, int(span[3]))


def _answered(status: int) -> str:
    return f"the server answered {status}{_PHRASES.get(status, '')}"


def _hint(status: int) -> str:
    return _HINTS.get(status, "check the request" if status < 500 else "check the server")
