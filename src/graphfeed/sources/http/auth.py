"""Credentials: adding them to a call, and getting OAuth2 access tokens."""

import base64
import contextlib
import hashlib
import json
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import quote_plus, unquote, unquote_plus, urlencode, urlsplit

from graphfeed.config.http import Auth, Http, OAuth2
from graphfeed.errors import SourceError, Stopped
from graphfeed.sources.http.calls import Call, check_header, check_url, shown, with_query
from graphfeed.util import folders


def _basic(username: str, password: str) -> str:
    return f"Basic {base64.b64encode(f'{username}:{password}'.encode()).decode()}"


class Credentials:
    """`fetch` sends a token request to a place and returns the reply's body. An empty credential is not sent."""

    def __init__(self, http: Http, fetch: Callable[[Call, str], bytes], stop: threading.Event) -> None:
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
        self.tokens = Tokens(auth.oauth2, fetch, stop) if auth.oauth2 and auth.oauth2.client_id else None

    @property
    def exist(self) -> bool:
        return bool(self._headers or self._query or self.tokens)

    def sign(self, call: Call, token: str | None) -> Call:
        headers = dict(call.headers) | self._headers | ({"authorization": f"Bearer {token}"} if token else {})
        return replace(call, url=with_query(call.url, self._query, replacing=True), headers=tuple(headers.items()))

    def bare(self, call: Call) -> Call:
        """The call for another origin: no body, no header of the project's, and no key that a link has echoed."""
        base, mark, query = call.url.partition("?")
        keys = {value for _, value in self._query}
        kept = [part for part in query.split("&") if unquote_plus(part.partition("=")[2]) not in keys]
        return Call("GET", base + mark + "&".join(kept), tuple(item for item in call.headers if item[0] == "accept"))


class Tokens:
    """An OAuth2 client. A refresh token that the server has rotated is kept in a private file, and nowhere else."""

    def __init__(self, oauth2: OAuth2, fetch: Callable[[Call, str], bytes], stop: threading.Event) -> None:
        check_url(oauth2.token_url, "http", "auth", "oauth2", "token_url")
        self._oauth2, self._fetch, self._stop = oauth2, fetch, stop
        self._place = shown(oauth2.token_url)
        self._lock = threading.Lock()
        self._token, self._expires = "", 0.0

    def current(self) -> str:
        with self._lock:
            if time.monotonic() >= self._expires:
                self._renew()
            return self._token

    def refused(self, token: str) -> None:
        """Requests that were refused the same token share one renewal."""
        with self._lock:
            if token == self._token:
                self._expires = 0

    def _renew(self) -> None:
        grant = self._refresh() if self._oauth2.refresh_token else self._ask({"grant_type": "client_credentials"})
        lifetime = str(grant.get("expires_in")).partition(".")[0]
        self._token = grant["access_token"]
        self._expires = time.monotonic() + (0.9 * float(lifetime) if lifetime.isdecimal() else math.inf)

    def _refresh(self) -> dict[str, Any]:
        oauth2 = self._oauth2
        # Named after the configured token, so that configuring a new one starts afresh.
        name = hashlib.sha256(f"{oauth2.token_url} {oauth2.client_id} {oauth2.refresh_token}".encode()).hexdigest()
        file = folders.home() / "tokens" / name
        try:
            file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with self._alone(f"{file}.lock"):
                used = file.read_text() if file.exists() else oauth2.refresh_token
                grant = self._ask({"grant_type": "refresh_token", "refresh_token": used})
                if (newest := grant.get("refresh_token") or used) != used:
                    partial = file.with_suffix(".part")
                    partial.touch(mode=0o600)
                    with partial.open("w") as output:
                        output.write(str(newest))
                        output.flush()
                        os.fsync(output.fileno())
                    partial.replace(file)
        except OSError as error:
            cure = "set GRAPHFEED_HOME to a lasting folder that can be written"
            raise SourceError(f"cannot keep refresh tokens in {file.parent}: {error.strerror}; {cure}") from None
        return grant

    @contextlib.contextmanager
    def _alone(self, path: str) -> Iterator[None]:
        """A rotated token works once, so producers that share it take turns."""
        from filelock import FileLock, Timeout

        lock = FileLock(path)
        while not lock.is_locked:
            if self._stop.is_set():
                raise Stopped
            with contextlib.suppress(Timeout):
                lock.acquire(timeout=0.05)
        try:
            yield
        finally:
            lock.release()

    def _ask(self, form: dict[str, str]) -> dict[str, Any]:
        oauth2 = self._oauth2
        headers = {"content-type": "application/x-www-form-urlencoded", "accept": "application/json"}
        form = form | {"scope": " ".join(oauth2.scope)} | oauth2.params
        if oauth2.client_auth == "basic":
            headers["authorization"] = _basic(quote_plus(oauth2.client_id), quote_plus(oauth2.client_secret))
        else:
            form |= {"client_id": oauth2.client_id, "client_secret": oauth2.client_secret}
        body = urlencode({name: value for name, value in form.items() if value}).encode()
        reply = self._fetch(Call("POST", oauth2.token_url, tuple(headers.items()), body), self._place)
        with contextlib.suppress(ValueError, RecursionError):
            grant = json.loads(reply)
            if isinstance(grant, dict) and isinstance(grant.get("access_token"), str):
                return grant
        raise SourceError(f"{self._place}: the reply holds no access_token; check `auth.oauth2`")
