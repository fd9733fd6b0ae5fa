"""Turns one call into one reply, over connections that are kept for the next."""

import contextlib
import gzip
import io
import ssl
import threading
import zlib
from collections.abc import Iterator
from http.cookiejar import CookieJar
from pathlib import Path
from typing import BinaryIO, cast

import httpx

from graphfeed import limits
from graphfeed.config.http import Http, Tls
from graphfeed.errors import SourceError
from graphfeed.sources.http.calls import Call, Reply, Transient
from graphfeed.sources.http.wire import Wire

_REFUSAL_BYTES = 4096


class Connections:
    """Each exchange has an httpx client to itself, so that ending it early breaks no other."""

    def __init__(self, http: Http, folder: Path, stop: threading.Event) -> None:
        self._http, self._folder, self._stop = http, folder, stop
        self._cookies = CookieJar()
        self._tls: ssl.SSLContext | None = None
        self._idle: list[httpx.Client] = []

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def exchange(self, call: Call, home: bool, dump: bool) -> Reply:
        size = self._http.max_size or (limits.DUMP_BYTES if dump else limits.REPLY_BYTES)
        request = self._request(call, home)
        with contextlib.ExitStack() as stack:
            wire = Wire(self._borrow(), request, self._idle.append, self._stop, self._http.timeout, size, dump)
            stack.enter_context(wire)
            response = wire.head()
            reply = Reply(response.status_code, call.url, response.headers)
            if not response.is_success or reply.status == 204:
                if reply.status in (204, 304):
                    wire.load(1)
                elif reply.status == 403:
                    reply.body = _start_of_refusal(wire, response)
                return reply
            coding = response.headers.get("content-encoding", "").lower()
            if coding not in ("", "identity", "gzip", "x-gzip"):
                raise SourceError("the reply's Content-Encoding is not gzip; remove Accept-Encoding from `headers`")
            if dump:
                wire.load(limits.MIB)  # A break this early can still be tried again.
                raw = io.BufferedReader(wire, 64 * 1024)
                reply.file = cast(BinaryIO, _Gunzipped(raw) if "gzip" in coding else raw)
                stack.pop_all()
            else:
                reply.body = wire.whole()
                if "gzip" in coding:
                    with _unbroken():
                        reply.body = gzip.GzipFile(fileobj=io.BytesIO(reply.body)).read(size + 1)
                    wire.check_size(len(reply.body))
            return reply

    def _request(self, call: Call, home: bool) -> httpx.Request:
        headers = {"user-agent": "graphfeed", "accept": "*/*", "accept-encoding": "gzip"} | dict(call.headers)
        try:
            return httpx.Request(
                call.method,
                httpx.URL(call.url).copy_with(userinfo=b""),
                headers=httpx.Headers(headers, encoding="utf-8"),
                content=call.body,
                cookies=self._cookies if home else None,
            )
        except (httpx.InvalidURL, UnicodeError):
            raise SourceError("the URL is too long or not valid; check `url` and the paging") from None

    def _borrow(self) -> httpx.Client:
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        self._tls = self._tls or _context(self._http.tls or Tls.model_validate({}), self._folder)
        try:
            # The wire's deadline comes first. This one only ends a thread that the wire has left behind.
            timeout = self._http.timeout + 1
            return httpx.Client(
                verify=self._tls, proxy=self._http.proxy or None, timeout=timeout, cookies=self._cookies
            )
        except (ValueError, ImportError, httpx.InvalidURL):
            raise SourceError("the proxy's URL cannot be used; check `proxy`, HTTPS_PROXY and ALL_PROXY") from None


def _start_of_refusal(wire: Wire, response: httpx.Response) -> bytes:
    """Only its text tells a 403 that is a rate limit from one that is a refusal. The status stands without it."""
    try:
        wire.load(_REFUSAL_BYTES)
        start = wire.read(_REFUSAL_BYTES) or b""
        if "gzip" in response.headers.get("content-encoding", "").lower():
            return zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(start, _REFUSAL_BYTES)
    except (SourceError, zlib.error):
        return b""
    return start


class _Gunzipped(gzip.GzipFile):
    """httpx's own decoder takes half a body for a whole one, and expands a chunk without limit."""

    def __init__(self, raw: "io.BufferedReader[Wire]") -> None:
        super().__init__(fileobj=raw, mode="rb")
        self._raw = raw

    def tell(self) -> int:
        """Counts the bytes as sent, which the limit on expansion is measured against."""
        return self._raw.tell()

    def close(self) -> None:
        super().close()
        self._raw.close()


@contextlib.contextmanager
def _unbroken() -> Iterator[None]:
    try:
        yield
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise Transient("the gzip reply is cut short or damaged; check the server") from None


def _context(tls: Tls, folder: Path) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=folder / tls.ca) if tls.ca else httpx.create_ssl_context()
        if tls.cert:
            context.load_cert_chain(folder / tls.cert, folder / tls.key if tls.key else None, lambda: tls.password)
    except OSError as error:
        raise SourceError(f"cannot load the certificates: {error.strerror}; check `tls`") from None
    return context
