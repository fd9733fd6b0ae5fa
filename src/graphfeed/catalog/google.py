"""Calls BigQuery's REST API, with Google's standard credentials."""

import json
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from graphfeed.config.http import Http
from graphfeed.errors import SourceError, Stopped
from graphfeed.sources.http.calls import Call
from graphfeed.sources.http.client import Client
from graphfeed.sources.http.rate_limit import back_off

_SCOPE = "https://www.googleapis.com/auth/cloud-platform.read-only"
_PAGE = 1000
_DENIALS = 3
_CURES = {
    400: "BigQuery cannot answer this request; check BIGQUERY_PROJECT and BIGQUERY_DATASETS",
    401: "BigQuery refused the credentials; check GOOGLE_APPLICATION_CREDENTIALS",
    403: "BigQuery denied access, or a quota is spent; grant BigQuery Metadata Viewer, or Data Viewer to sample",
    404: "BigQuery has no such thing; check BIGQUERY_PROJECT and BIGQUERY_DATASETS",
    501: "the server does not offer this request; check BIGQUERY_URL",
}


class Gone(SourceError):
    """What was asked for does not exist."""


class Refused(SourceError):
    """BigQuery denies this one request, or cannot answer it."""


class _Credentials:
    """Found at the first call, so that `check` needs none."""

    def __init__(self) -> None:
        self._found: Any = None
        self._lock = threading.Lock()

    def headers(self) -> dict[str, str]:
        try:
            import google.auth
            from google.auth.transport.requests import Request
        except ImportError:
            raise SourceError("Google's credentials need an extra; pip install 'graphfeed[bigquery]'") from None
        headers: dict[str, str] = {}
        with self._lock:
            try:
                self._found = self._found or google.auth.default(scopes=[_SCOPE])[0]
                # Not before_request, which may also call other services of Google's in the background.
                if not self._found.valid:
                    self._found.refresh(Request())
                self._found.apply(headers)
            except google.auth.exceptions.GoogleAuthError as error:
                cure = "set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`"
                raise SourceError(f"cannot sign in to Google ({type(error).__name__}); {cure}") from None
        return headers


class Api:
    """One project's part of the API. Any thread may call it. A path is a list of its segments."""

    def __init__(self, url: str, project: str, signed: bool, folder: Path, stop: threading.Event) -> None:
        self._base = f"{url.rstrip('/')}/bigquery/v2/projects/{quote(project, safe='')}"
        self._http = Http.model_validate({"url": url})
        self._client, self._stop = Client(self._http, folder, stop), stop
        self._credentials = _Credentials() if signed else None
        self.threads = self._http.concurrency

    def close(self) -> None:
        self._client.close()

    def get(self, path: list[str], **query: Any) -> dict[str, Any]:
        place = place_of(path)
        url = "/".join([self._base, *(quote(segment, safe="") for segment in path)])
        url += f"?{urlencode(query)}" if query else ""
        for attempt in range(_DENIALS):
            if attempt and self._stop.wait(back_off(self._http.retry, attempt, None)):
                raise Stopped
            headers = self._credentials.headers() if self._credentials else {}
            reply = self._client.fetch(Call("GET", url, tuple(headers.items())), place, accept=_CURES)
            # BigQuery says "slow down" with the status that otherwise means "denied".
            if reply.status != 403 or b"accessDenied" in reply.body:
                break
        if reply.status in _CURES:
            raise {401: SourceError, 404: Gone}.get(reply.status, Refused)(f"{place}: {_CURES[reply.status]}")
        try:
            found = json.loads(reply.body)
        except ValueError:
            found = None
        if not isinstance(found, dict):
            raise SourceError(f"{place}: the reply is no JSON object; check BIGQUERY_URL")
        return found

    def pages(self, path: list[str]) -> Iterator[list[dict[str, Any]]]:
        """The items of a list, which a reply holds under the path's last word."""
        query: dict[str, Any] = {"maxResults": _PAGE}
        tokens = set()
        while True:
            page = self.get(path, **query)
            yield page.get(path[-1]) or []
            if page.get("unreachable"):
                raise SourceError(f"{place_of(path)}: a location did not answer, so the list is not whole; try later")
            if not (token := page.get("nextPageToken")):
                return
            if token in tokens:
                raise SourceError(f"{place_of(path)}: a page's token came twice; check BIGQUERY_URL")
            tokens.add(token)
            query["pageToken"] = token


def place_of(path: list[str]) -> str:
    return f"BigQuery {'/'.join(path)}"
