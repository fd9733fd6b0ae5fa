"""Sends one request with httpx, and adds what httpx lacks: a deadline, cancellation and a limit on the size.

httpx times out only single reads, and a blocked read cannot watch the stop event. So a helper thread does the blocking
and passes on the chunks, and the caller waits for those in short steps. This is for safety, and is no faster.
"""

import contextlib
import gzip
import io
import logging
import queue
import ssl
import threading
import time
import zlib
from http.cookiejar import CookieJar
from pathlib import Path
from typing import Any, BinaryIO, cast

import httpx

from graphfeed import limits
from graphfeed.config.http import Http, Tls
from graphfeed.errors import SourceError, Stopped
from graphfeed.sources.http.request import HttpError, PreparedRequest, Response, TransientError

_THREAD_NAME = "graphfeed-http"
_STEP_SECONDS = 0.05
_ERROR_BODY_BYTES = 4096
_GZIP_ERRORS = (EOFError, gzip.BadGzipFile, zlib.error)

# These loggers write whole URLs and headers. Only graphfeed's own requests are silenced.
for _name in ("httpx", "httpcore.connection", "httpcore.http11", "httpcore.proxy", "httpcore.socks"):
    logging.getLogger(_name).addFilter(lambda _: threading.current_thread().name != _THREAD_NAME)


class Transport:
    """Each request has an httpx client to itself, because closing the client is the only way to cancel a request."""

    def __init__(self, http: Http, folder: Path, stop: threading.Event) -> None:
        self._http, self._stop = http, stop
        self._cookies = CookieJar()
        self._tls = _tls_context(http.tls or Tls.model_validate({}), folder)
        self._idle: list[httpx.Client] = []

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def send(self, request: PreparedRequest, with_cookies: bool, dump: bool) -> Response:
        outgoing = self._to_httpx(request, with_cookies)
        with contextlib.ExitStack() as stack:
            download = stack.enter_context(_Download(self._take_client(), self._idle, self._http, self._stop, dump))
            head = download.start(outgoing)
            response = Response(head.status_code, request.url, head.headers)
            encoding = head.headers.get("content-encoding", "").lower()
            body: io.BufferedIOBase = io.BufferedReader(download, 64 * 1024)
            if "gzip" in encoding:
                body = _GzipBody(body)
            if not head.is_success or response.status == 204:
                # Only the body tells whether a 403 is a rate limit. Reading an empty body frees its connection.
                if response.status in (204, 304, 403):
                    with contextlib.suppress(SourceError, *_GZIP_ERRORS):
                        response.body = body.read(_ERROR_BODY_BYTES)
            elif encoding not in ("", "identity", "gzip", "x-gzip"):
                raise SourceError("the response's Content-Encoding is not gzip; remove Accept-Encoding from `headers`")
            elif dump:
                download.receive(limits.MIB)  # A failure this early can still be retried.
                response.file = cast(BinaryIO, body)
                stack.pop_all()
            else:
                try:
                    response.body = body.read(download.max_size + 1 if "gzip" in encoding else -1)
                except _GZIP_ERRORS:
                    raise TransientError("the gzip response is cut short or damaged", "check the server") from None
                download.check_size(len(response.body))
            return response

    def _to_httpx(self, request: PreparedRequest, with_cookies: bool) -> httpx.Request:
        defaults = {"user-agent": "graphfeed", "accept": "*/*", "accept-encoding": "gzip"}
        cookies = self._cookies if with_cookies else None
        try:
            url = httpx.URL(request.url).copy_with(userinfo=b"")
            headers = httpx.Headers(defaults | request.headers, encoding="utf-8")
            return httpx.Request(request.method, url, headers=headers, content=request.body, cookies=cookies)
        except httpx.InvalidURL, UnicodeError:
            raise SourceError("the URL is too long or not valid; check `url` and the pagination") from None

    def _take_client(self) -> httpx.Client:
        # Reusing connections halves the CPU time of a producer that reads small pages over TLS (5.7 s to 2.8 s).
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        # The download's own deadline comes first. This timeout only ends a helper thread that was abandoned.
        timeout, proxy = self._http.timeout + 1, self._http.proxy or None
        try:
            return httpx.Client(verify=self._tls, proxy=proxy, timeout=timeout, cookies=self._cookies)
        except ValueError, ImportError, httpx.InvalidURL:
            raise SourceError("the proxy's URL cannot be used; check `proxy`, HTTPS_PROXY and ALL_PROXY") from None


class _Download(io.RawIOBase):
    """A response's bytes as they were sent. If they are read to the end, closing returns `client` to `idle`."""

    def __init__(
        self, client: httpx.Client, idle: list[httpx.Client], http: Http, stop: threading.Event, dump: bool
    ) -> None:
        self._client, self._idle, self._stop, self._dump = client, idle, stop, dump
        self._timeout = self._time_left = http.timeout
        self.max_size = http.max_size or (limits.DUMP_BYTES if dump else limits.RESPONSE_BYTES)
        self._queue: queue.Queue[Any] = queue.Queue(limits.RESPONSE_CHUNKS_AHEAD)
        self._buffer = bytearray()
        self._received, self._ended = 0, False

    def start(self, request: httpx.Request) -> httpx.Response:
        """Send the request, and wait for the response's headers."""
        threading.Thread(target=self._run, args=(request,), name=_THREAD_NAME, daemon=True).start()
        head: httpx.Response = self._get()
        length = head.headers.get("content-length", "")
        if head.is_success and length.isdecimal():
            self.check_size(float(length))
        return head

    def receive(self, size: int) -> None:
        """Wait until `size` bytes have arrived in total, or the response has ended."""
        while not self._ended and self._received < size:
            chunk = self._get()
            if chunk is None:
                self._ended = True
                return
            if self._dump and (self._received + len(chunk)) // limits.MIB > self._received // limits.MIB:
                self._time_left = self._timeout  # A dump's deadline applies to each MiB.
            self._received += len(chunk)
            self.check_size(self._received)
            self._buffer += chunk

    def check_size(self, size: float) -> None:
        if size > self.max_size:
            hint = "ask for smaller pages or raise `max_size`"
            raise HttpError(f"the response is over {self.max_size:,} bytes", hint)

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        self.receive(self.tell() + 1)
        size = min(len(target), len(self._buffer))
        target[:size] = self._buffer[:size]
        del self._buffer[:size]
        return size

    def tell(self) -> int:
        return self._received - len(self._buffer)

    def close(self) -> None:
        if not self.closed:
            super().close()
            if self._ended:
                self._idle.append(self._client)
            else:
                self._client.close()

    def _get(self) -> Any:
        """Only the time spent waiting for the server counts against the deadline, so a slow Kafka ends no request."""
        while not self._stop.is_set():
            if self._time_left <= 0:
                cause = f"the response missed its deadline of {self._timeout:g}s"
                raise TransientError(cause, "raise `timeout` if need be")
            started = time.monotonic()
            try:
                item = self._queue.get(timeout=min(_STEP_SECONDS, self._time_left))
            except queue.Empty:
                continue
            finally:
                self._time_left -= time.monotonic() - started
            if isinstance(item, Exception):
                raise _translate(item)
            return item
        raise Stopped

    def _run(self, request: httpx.Request) -> None:
        """The helper thread. It queues the headers, then each chunk, and then None or an exception."""
        try:
            with contextlib.closing(self._client.send(request, stream=True)) as response:
                self._put(response)
                for chunk in response.iter_raw():
                    self._put(chunk)
            self._put(None)
        except Exception as error:
            with contextlib.suppress(Stopped):
                self._put(error)

    def _put(self, item: Any) -> None:
        while not self.closed:
            with contextlib.suppress(queue.Full):
                return self._queue.put(item, timeout=_STEP_SECONDS)
        raise Stopped


class _GzipBody(gzip.GzipFile):
    """httpx's own decoder accepts a truncated body, and expands a chunk without any limit."""

    def __init__(self, raw: io.BufferedIOBase) -> None:
        super().__init__(fileobj=raw, mode="rb")
        self._raw = raw

    def tell(self) -> int:
        """Counts the compressed bytes, because the limit on expansion is measured against them."""
        return self._raw.tell()

    def close(self) -> None:
        super().close()
        self._raw.close()


def _translate(error: Exception) -> SourceError:
    """Only a connection error is quoted, because the text of other errors can contain the URL or a header."""
    if isinstance(error, httpx.ConnectError):
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return SourceError(f"{error}; name the server's authority with `tls: {{ca: FILE}}`")
        return TransientError(f"cannot connect: {error}", "check `url` and the network")
    if isinstance(error, httpx.TimeoutException):
        return TransientError("the server was silent past the deadline", "raise `timeout` if it is only slow")
    if isinstance(error, httpx.ProxyError):
        return TransientError("the proxy refused the request", "check `proxy`")
    return TransientError(f"the connection broke ({type(error).__name__})", "check the server, `tls` and `proxy`")


def _tls_context(tls: Tls, folder: Path) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=folder / tls.ca) if tls.ca else httpx.create_ssl_context()
        if tls.cert:
            context.load_cert_chain(folder / tls.cert, folder / tls.key if tls.key else None, lambda: tls.password)
    except OSError as error:
        raise SourceError(f"cannot load the certificates: {error.strerror}; check `tls`") from None
    return context
