"""A made-up newsroom: a paged API on loopback, and an XML archive."""

import json
import secrets
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from lxml import etree
from lxml.builder import E

LIVE = range(400, 1000)
ARCHIVED = range(500)

_DESKS = ("science", "business", "culture", "sport")
_SUBJECTS = ("Harbour", "Orchard", "Railway", "Library", "Glacier", "Market", "Observatory")
_EVENTS = ("reopens", "expands", "turns 100", "sets a record", "goes solar")
_START = datetime(2024, 1, 1, tzinfo=UTC)


def article(number: int, updated: datetime) -> dict[str, Any]:
    desk, subject, writer = _DESKS[number % 4], _SUBJECTS[number % 7], number % 24
    return {
        "id": f"demo-{number:04}",
        "title": f"{subject} {_EVENTS[number % 5]}",
        "published": (_START + timedelta(hours=number)).isoformat(),
        "updated": updated.isoformat(),
        "author": {"login": f"writer{writer}", "name": f"Writer {writer}"},
        "tags": [desk, subject.lower()],
        "readers": [f"writer{writer}"],
        "team": desk,
    }


def write_archive(file: Path) -> None:
    """Write older articles, some of which the API has in a newer version."""
    archive = E.archive()
    for number in ARCHIVED:
        old = article(number, _START + timedelta(hours=number))
        texts = [E(name, old[name]) for name in ("title", "published", "updated", "team")]
        lists = [E(f"{name}s", *(E(name, value) for value in old[f"{name}s"])) for name in ("tag", "reader")]
        author = E.author(old["author"]["name"], login=old["author"]["login"])
        archive.append(E.article(*texts, author, *lists, id=old["id"]))
    file.write_bytes(etree.tostring(archive, pretty_print=True))


class Newsroom(ThreadingHTTPServer):
    """Serves /api/articles on a free loopback port while its `with` block runs."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.token = secrets.token_hex(8)
        now = datetime.now(UTC)
        self.articles = {number: article(number, now) for number in LIVE}
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def edit(self, number: int, **changes: Any) -> None:
        self.articles[number] = self.articles[number] | changes | {"updated": datetime.now(UTC).isoformat()}

    def page(self, query: dict[str, str]) -> dict[str, Any]:
        since = datetime.fromisoformat(query["since"]) if "since" in query else _START
        after, size = query.get("after", ""), min(int(query.get("limit", 100)), 200)
        items = [each for each in self.articles.values() if each["id"] > after]
        items = [each for each in items if datetime.fromisoformat(each["updated"]) >= since]
        next_url = None
        if len(items) > size:
            next_url = f"{self.url}/api/articles?{urlencode(query | {'after': items[size - 1]['id']})}"
        return {"items": items[:size], "next": next_url}


class _Handler(BaseHTTPRequestHandler):
    server: Newsroom

    def do_GET(self) -> None:
        if self.headers["Authorization"] != f"Bearer {self.server.token}":
            self.send_error(401)
            return
        body = json.dumps(self.server.page(dict(parse_qsl(urlsplit(self.path).query)))).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        """Keep requests out of the demo's output."""
