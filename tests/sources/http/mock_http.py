"""Loopback servers for the HTTP tests, and a reader that treats a source as the producer loop does."""

import contextlib
import json
import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest

from graphfeed.config.producer import Producer
from graphfeed.errors import SourceError
from graphfeed.sources.http.source import HttpSource


@dataclass
class Asked:
    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))


@dataclass
class Answer:
    """`body` is bytes, text, JSON, or a generator of bytes. Without a status, the body is the whole raw response."""

    body: object = b""
    status: int | None = 200
    headers: dict = field(default_factory=dict)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        asked = Asked(self.command, self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        self.server.asked.append(asked)
        answer = self.server.answer(asked)
        answer = answer if isinstance(answer, Answer) else Answer(answer)
        body = json.dumps(answer.body) if isinstance(answer.body, dict | list) else answer.body
        body = body.encode() if isinstance(body, str) else body
        self.close_connection = not isinstance(body, bytes)
        if answer.status:
            self.send_response(answer.status)
            framing = {"Content-Length": len(body)} if isinstance(body, bytes) else {"Connection": "close"}
            for name, value in (framing | answer.headers).items():
                self.send_header(name, value)
            self.end_headers()
        for chunk in [body] if isinstance(body, bytes) else body:
            self.wfile.write(chunk)

    def do_POST(self):
        self.do_GET()

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def log_message(self, *_):
        pass


@dataclass
class Poll:
    rows: list
    position: dict | None
    complete: bool
    is_unstable: bool
    error: str | None
    batches: list
    read: object

    @property
    def ids(self):
        return sorted({row[0] for row in self.rows})


class Bench:
    """Starts servers and sources, and ends them all."""

    def __init__(self, stack, folder):
        self._stack, self.folder = stack, folder
        self.stop = threading.Event()

    def serve(self, answer, tls=None):
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.answer, server.asked = answer, []
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.002,), daemon=True).start()
        self._stack.callback(server.server_close)
        self._stack.callback(server.shutdown)
        return server

    def source(self, url, producer=None, **http):
        http = {"url": url, "retry": {"times": 2, "wait": "1ms"}} | http
        fields = {"id": "string", "updated": "timestamp"}
        definition = {"http": http, "format": "json", "key": "id", "fields": fields} | (producer or {})
        source = HttpSource(Producer.model_validate(definition), Path(self.folder), "producers/test.yaml", self.stop)
        self._stack.callback(source.close)
        return source


@pytest.fixture(name="bench")
def bench_fixture(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHFEED_HOME", str(tmp_path / "home"))
    # Trust no public authority. Loading them all would take longer than most of these tests.
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with contextlib.ExitStack() as stack:
        yield Bench(stack, tmp_path)


def attempt(source, position=None):
    read, batches, error = source.read(position), [], None
    try:
        for batch in read.batches:
            batches.append(batch)
            position = position if batch.position is None else json.loads(json.dumps(batch.position))
    except SourceError as failure:
        error = str(failure)
    rows = [list(row) for batch in batches for row in batch.rows]
    return Poll(rows, position, read.complete, read.is_unstable, error, batches, read)


def poll(source, position=None):
    result = attempt(source, position)
    assert result.error is None
    return result


def stamp(seconds):
    return (datetime(2024, 6, 3, 10, tzinfo=UTC) + timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


def items(count, tie=1, apart=3600):
    return [{"id": number, "updated": stamp(number // tie * apart)} for number in range(count)]


def table(rows, size=10, inclusive=False):
    """An API over a live list, with `since`, `until`, and `page` or `offset`. It caps a page at `size`."""

    def answer(asked):
        query, since = asked.query, asked.query.get("since", "")
        found = [row for row in rows if row["updated"] > since or (inclusive and row["updated"] == since)]
        found = [row for row in found if row["updated"] < query.get("until", "9")]
        start = int(query.get("offset", (int(query.get("page", 1)) - 1) * size))
        return found[start : start + size]

    return answer
