"""Adds credentials to a request, and gets OAuth2 access tokens."""

import base64
import contextlib
import hashlib
import json
import math
import os
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus, unquote, unquote_plus, urlencode, urlsplit

lazy from filelock import FileLock, Timeout

from graphfeed.config.http import Auth, Http, OAuth2
from graphfeed.errors import SourceError, Stopped
from graphfeed.sources.http.request import PreparedRequest, Response, check_header, check_url, redact_url, with_query
from graphfeed.util import folders

Fetch = Callable[[PreparedRequest, str], Response]


class Credentials:
    """`fetch` sends the requests for tokens. An empty credential is not sent."""

    def __init__(self, http: Http, fetch: Fetch, stop: threading.Event) -> None:
        auth, url = http.auth or Auth.model_validate({}), urlsplit(http.url)
        self._query = [(name, value) for name, value in auth.query.items() if value]
        self._headers = {name.lower(): value.strip() for name, value in auth.header.items() if value.strip()}
        if auth.bearer.strip():
            self._headers["authorization"] = f"Bearer {auth.bearer.strip()}"
        elif auth.basic and (auth.basic.username or auth.basic.password):
            self._headers["authorization"] = _basic(auth.basic.username, auth.basic.password)
        elif url.username or url.password:
            self._headers["authorization"] = _basic(unquote(url.username or ""), unquote(url.password or ""))
        for name, value in self._headers.items():
            check_header(name, value, "http", "auth")
        self.tokens = OAuth2Tokens(auth.oauth2, fetch, stop) if auth.oauth2 and auth.oauth2.client_id else None
        self.exist = bool(self._headers or self._query or self.tokens)

    def apply(self, request: PreparedRequest, token: str | None) -> PreparedRequest:
        headers = request.headers | self._headers | ({"authorization": f"Bearer {token}"} if token else {})
        return replace(request, url=with_query(request.url, self._query, overwrite=True), headers=headers)

    def strip(self, request: PreparedRequest) -> PreparedRequest:
        """The request for an untrusted origin. It has no body, no header but Accept, and no key that a link echoed."""
        base, separator, query = request.url.partition("?")
        keys = {value for _, value in self._query}
        kept = [part for part in query.split("&") if unquote_plus(part.partition("=")[2]) not in keys]
        headers = {name: value for name, value in request.headers.items() if name == "accept"}
        return PreparedRequest("GET", base + separator + "&".join(kept), headers)


class OAuth2Tokens:
    """If the server rotates the refresh token, the newest one is kept in a private file and nowhere else."""

    def __init__(self, config: OAuth2, fetch: Fetch, stop: threading.Event) -> None:
        check_url(config.token_url, "http", "auth", "oauth2", "token_url")
        self._config, self._fetch, self._stop = config, fetch, stop
        self._lock = threading.Lock()
        self._token, self._expires = "", 0.0

    def current(self) -> str:
        with self._lock:
            if time.monotonic() >= self._expires:
                grant = self._new_grant()
                lifetime = str(grant.get("expires_in")).partition(".")[0]
                self._token = grant["access_token"]
                self._expires = time.monotonic() + (0.9 * float(lifetime) if lifetime.isdecimal() else math.inf)
            return self._token

    def invalidate(self, token: str) -> None:
        """Requests that got a 401 for the same token share one renewal."""
        with self._lock:
            if token == self._token:
                self._expires = 0

    def _new_grant(self) -> dict[str, Any]:
        config = self._config
        if not config.refresh_token:
            return self._request(grant_type="client_credentials")
        # The file is named after the configured token, so configuring a new token starts a new file.
        name = hashlib.sha256(f"{config.token_url} {config.client_id} {config.refresh_token}".encode()).hexdigest()
        file = folders.home() / "tokens" / name
        try:
            file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with self._lock_file(f"{file}.lock"):
                used = file.read_text() if file.exists() else config.refresh_token
                grant = self._request(grant_type="refresh_token", refresh_token=used)
                if grant.get("refresh_token") and grant["refresh_token"] != used:
                    _write_private(file, str(grant["refresh_token"]))
        except OSError as error:
            hint = "set GRAPHFEED_HOME to a persistent folder that can be written"
            raise SourceError(f"cannot keep refresh tokens in {file.parent}: {error.strerror}; {hint}") from None
        return grant

    def _lock_file(self, path: str) -> contextlib.AbstractContextManager[Any]:
        """A rotated token works only once, so producers that share it must not refresh it at the same time."""
        while not self._stop.is_set():
            with contextlib.suppress(Timeout):
                return FileLock(path).acquire(timeout=0.05)
        raise Stopped

    def _request(self, **form: str) -> dict[str, Any]:
        config, place = self._config, redact_url(self._config.token_url)
        headers = {"content-type": "application/x-www-form-urlencoded", "accept": "application/json"}
        form |= {"scope": " ".join(config.scope)} | config.params
        if config.client_auth == "basic":
            headers["authorization"] = _basic(quote_plus(config.client_id), quote_plus(config.client_secret))
        else:
            form |= {"client_id": config.client_id, "client_secret": config.client_secret}
        body = urlencode({name: value for name, value in form.items() if value}).encode()
        response = self._fetch(PreparedRequest("POST", config.token_url, headers, body), place)
        with contextlib.suppress(ValueError, RecursionError):
            grant = json.loads(response.body)
            if isinstance(grant, dict) and isinstance(grant.get("access_token"), str):
                return grant
        raise SourceError(f"{place}: the response holds no access_token; check `auth.oauth2`")


def _basic(username: str, password: str) -> str:
    return f"Basic {base64.b64encode(f'{username}:{password}'.encode()).decode()}"


def _write_private(file: Path, text: str) -> None:
    partial = file.with_suffix(".part")
    partial.touch(mode=0o600)
    with partial.open("w") as output:
        output.write(text)
        output.flush()
        os.fsync(output.fileno())
    partial.replace(file)
