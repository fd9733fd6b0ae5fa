"""One exchange with a server, which a deadline or a stop can end at any moment.

A blocked socket cannot watch an event, and httpx has no deadline for a whole request. So a thread does the blocking
and hands over chunks, and the reader waits for those in short steps.
"""

import contextlib
import io
import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import httpx

from graphfeed import limits
from graphfeed.errors import SourceError, Stopped
from graphfeed.sources.http.calls import ReplyTooLarge, Transient

_THREAD = "graphfeed-http"
_STEP = 0.05

# These loggers write whole URLs and headers. Only graphfeed's own requests are silenced.
for _name in ("httpx", "httpcore.connection", "httpcore.http11", "httpcore.proxy", "httpcore.socks"):
    logging.getLogger(_name).addFilter(lambda _: threading.current_thread().name != _THREAD)


def _described(error: Exception) -> SourceError:
    """Only a failure to connect is quoted: other texts can hold the URL or a header."""
    if isinstance(error, httpx.ConnectError):
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return SourceError(f"{error}; name the server's authority with `tls: {{ca: FILE}}`")
        return Transient(f"cannot connect: {error}; check `url` and the network")
    if isinstance(error, httpx.TimeoutException):
        return Transient("the server was silent past the deadline; raise `timeout` if it is only slow")
    if isinstance(error, httpx.ProxyError):
        return Transient("the proxy refused the request; check `proxy`")
    return Transient(f"the exchange broke off ({type(error).__name__}); check the server, `tls` and `proxy`")


class Wire(io.RawIOBase):
    """A reply's bytes as they were sent. It has `client` to itself, and gives it back if it is fit for more."""

    def __init__(
        self,
        client: httpx.Client,
        request: httpx.Request,
        give_back: Callable[[httpx.Client], None],
        stop: threading.Event,
        timeout: float,
        max_size: int,
        dump: bool,
    ) -> None:
        self._client, self._give_back, self._stop = client, give_back, stop
        self._timeout = self._patience = timeout
        self._max_size, self._dump = max_size, dump
        self._arrivals: queue.Queue[Any] = queue.Queue(limits.REPLY_CHUNKS_AHEAD)
        self._chunks: deque[bytes] = deque()
        self._size = 0
        self._ended = False
        threading.Thread(target=self._pump, args=(request,), name=_THREAD, daemon=True).start()

    def head(self) -> httpx.Response:
        response: httpx.Response = self._take()
        length = response.headers.get("content-length", "")
        if response.is_success and length.isdecimal():
            self.check_size(float(length))
        return response

    def load(self, size: float) -> None:
        """Wait until `size` bytes have arrived in all, or the reply has ended."""
        while not self._ended and self._size < size:
            chunk = self._take()
            if chunk is None:
                self._ended = True
                return
            if self._dump and (self._size + len(chunk)) // limits.MIB > self._size // limits.MIB:
                self._patience = self._timeout
            self._size += len(chunk)
            self.check_size(self._size)
            self._chunks.append(chunk)

    def whole(self) -> bytes:
        self.load(self._max_size + 1)
        return b"".join(self._chunks)

    def check_size(self, size: float) -> None:
        if size > self._max_size:
            raise ReplyTooLarge(
                f"the reply is over {self._max_size:,} bytes; ask for smaller pages or raise `max_size`"
            )

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._chunks:
            self.load(self._size + 1)
        filled = 0
        while self._chunks and (room := len(buffer) - filled):
            chunk = self._chunks.popleft()
            if len(chunk) > room:
                self._chunks.appendleft(chunk[room:])
                chunk = chunk[:room]
            buffer[filled : filled + len(chunk)] = chunk
            filled += len(chunk)
        return filled

    def tell(self) -> int:
        return self._size - sum(map(len, self._chunks))

    def close(self) -> None:
        if not self.closed:
            super().close()
            if self._ended:
                self._give_back(self._client)
            else:
                self._client.close()

    def _take(self) -> Any:
        """Only time spent waiting for the server counts, so a slow Kafka never ends a request."""
        while not self._stop.is_set():
            if self._patience <= 0:
                raise Transient(f"the reply missed its deadline of {self._timeout:g}s; raise `timeout` if need be")
            started = time.monotonic()
            try:
                item = self._arrivals.get(timeout=min(_STEP, self._patience))
            except queue.Empty:
                continue
            finally:
                self._patience -= time.monotonic() - started
            if isinstance(item, Exception):
                raise _described(item)
            return item
        raise Stopped

    def _pump(self, request: httpx.Request) -> None:
        try:
            with contextlib.closing(self._client.send(request, stream=True)) as response:
                self._offer(response)
                for chunk in response.iter_raw():
                    self._offer(chunk)
            self._offer(None)
        except Exception as error:
            with contextlib.suppress(Stopped):
                self._offer(error)

    def _offer(self, item: Any) -> None:
        while not self.closed:
            with contextlib.suppress(queue.Full):
                return self._arrivals.put(item, timeout=_STEP)
        raise Stopped
