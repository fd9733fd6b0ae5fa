"""A paged API whose records keep changing, and the content that the graph must have for each."""

import json
import math
import random
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

HOT = 300
"""Half of all changes go to this many records, which the watcher follows."""
PAGE = 1000
NOTES = 2000

PRODUCER = """
http:
  url: {url}/articles
  paginate: {{token: next, param: after}}
  cursor: {{field: changed, param: since, lookback: 2000}}
records: items
every: 200ms
key: id
version: version
deleted_when: removed
fields:
  id: int
  changed: int
  version: int
  revision: int
  removed: bool
  author: string
  tags: {{many: true}}
  readers: {{many: true}}
"""

NOTES_PRODUCER = """
http:
  url: {url}/notes
records: items
every: 1s
key: id
delete_missing: true
fields:
  id: int
"""

CONSUMER = """
map:
  articles:
    node: Article
    set: [version, revision]
    edges:
      - {type: WROTE, from: Author, key: {login: author}}
      - {type: TAGGED, to: Tag, key: {name: tags}}
    access: {users: readers}
  notes:
    node: Note
"""


def record(id, revision):
    """No two revisions share a reader. Every second revision changes the record but not its version."""
    pick = random.Random(f"{id} {revision}")
    return {
        "id": id,
        "version": revision // 2,
        "revision": revision,
        "removed": revision > 0 and pick.random() < 0.1,
        "author": f"author{pick.randrange(20_000)}",
        "tags": sorted({f"tag{pick.randrange(200)}" for _ in range(pick.randrange(3))}),
        "readers": [f"reader{revision}-{n}" for n in range(pick.randrange(3))],
    }


class Source(ThreadingHTTPServer):
    def __init__(self, records, seed):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.revisions = [0] * records
        self.log = [(id, 0) for id in range(records)]
        """Every change in order. A change's number in this list is the API's cursor."""
        self.notes = range(NOTES)
        """A second list, which is read whole. Its records leave it without a trace, as hard deletes do."""
        self.pages_left = math.inf
        """Requests for articles wait while this is 0."""
        self._random = random.Random(seed)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def write_project(self, site):
        site.news(PRODUCER.format(url=self.url), CONSUMER)
        site.producer("notes", NOTES_PRODUCER.format(url=self.url))

    def handle_error(self, *_):
        """A killed producer leaves in the middle of a reply."""

    def keep_changing(self, stop):
        while not stop.wait(0.1):
            if self._random.random() < 0.1:
                self.replace_a_note()
            for _ in range(30):
                count = len(self.revisions)
                id = self._random.randrange(min(HOT, count) if self._random.random() < 0.5 else count)
                self.revisions[id] += 1
                self.log.append((id, self.revisions[id]))

    def replace_a_note(self):
        self.notes = range(self.notes.start + 1, self.notes.stop + 1)

    def page(self, start):
        while self.pages_left <= 0:
            time.sleep(0.05)
        self.pages_left -= 1
        items, end = [], len(self.log)
        while start < end and len(items) < PAGE:
            id, revision = self.log[start]
            if revision == self.revisions[id]:
                items.append(record(id, revision) | {"changed": start})
            start += 1
        return {"items": items, "next": str(start) if start < end else None}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        query = dict(parse_qsl(urlsplit(self.path).query))
        if self.path.startswith("/notes"):
            reply = {"items": [{"id": id} for id in self.server.notes]}
        else:
            reply = self.server.page(max(int(query.get("after") or query.get("since") or 0), 0))
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
