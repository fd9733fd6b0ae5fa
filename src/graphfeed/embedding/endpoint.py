"""A model behind an HTTP API that is like OpenAI's."""

import threading
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
import numpy as np

from graphfeed.config.embedder import Embedder
from graphfeed.config.http import Http
from graphfeed.errors import BadRecord, GraphfeedError, ProjectError, SourceError
from graphfeed.sources.http.client import Client
from graphfeed.sources.http.request import PreparedRequest, StatusError, origin, redact_url
from graphfeed.sources.http.retry import RetriesExhausted

_QUERY_SECONDS = 10.0
_QUERY_RETRY = {"times": 1, "wait": 0.1, "max_wait": 1}
_REFUSALS = (400, 413, 422)


class _Item(msgspec.Struct, gc=False):
    embedding: list[float]
    index: int | None = None


class _Result(msgspec.Struct):
    data: list[_Item]


class EndpointModel:
    def __init__(self, settings: Embedder, folder: Path, stop: threading.Event, for_queries: bool) -> None:
        """With `for_queries` it gives up soon, because a person is waiting."""
        if not (settings.url and origin(settings.url)):
            raise ProjectError("graphfeed.yaml: `embedder.url` must start with http:// or https://")
        parts = urlsplit(settings.url)
        self._url = parts._replace(path=parts.path.rstrip("/").removesuffix("/embeddings") + "/embeddings").geturl()
        self._place = f"the embedder at {redact_url(self._url)}"
        http = Http.model_validate({"url": self._url, "auth": {"bearer": settings.token, "header": settings.headers}})
        http.rate, http.retry, http.timeout, http.tls = settings.rate, settings.retry, settings.timeout, settings.tls
        if for_queries:
            http.retry, http.timeout = http.retry.model_copy(update=_QUERY_RETRY), min(http.timeout, _QUERY_SECONDS)
        self._settings, self._client = settings, Client(http, folder, stop)
        self.batch, self.concurrency = settings.batch, settings.concurrency

    def embed(self, texts: list[str], retry: bool = True) -> Any:
        body: dict[str, Any] = {"model": self._settings.model, "input": texts}
        if self._settings.dimensions:
            body["dimensions"] = self._settings.dimensions
        request = PreparedRequest("POST", self._url, {"content-type": "application/json"}, msgspec.json.encode(body))
        try:
            response = self._client.fetch(request, self._place, retry=retry)
        except StatusError as error:
            cause = f"{self._place} answered {error.status}; check `url`, `model` and `token` in `embedder`"
            raise (BadRecord if error.status in _REFUSALS else GraphfeedError)(cause) from None
        except RetriesExhausted as error:
            # One text can also make a server fail or time out. Only a rate limit has nothing to do with the texts.
            raise (GraphfeedError if error.status in (403, 429) else BadRecord)(str(error)) from None
        except SourceError as error:
            raise GraphfeedError(str(error)) from None
        return self._vectors(response.body, len(texts))

    def close(self) -> None:
        self._client.close()

    def _vectors(self, body: bytes, count: int) -> Any:
        try:
            items = msgspec.json.decode(body, type=_Result).data
        except msgspec.DecodeError:
            raise BadRecord(f"{self._place} did not answer with vectors; check `embedder.url`") from None
        by_index = {number if item.index is None else item.index: item.embedding for number, item in enumerate(items)}
        if len(items) != count or by_index.keys() != set(range(count)) or len(set(map(len, by_index.values()))) > 1:
            raise BadRecord(f"{self._place} did not answer with one vector for each text; check the server")
        return np.array([by_index[index] for index in range(count)], np.float32)
