"""A stand-in for an embeddings API. Texts that share words get near vectors, and it remembers what it was sent."""

import json
import re
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

SYNONYMS = {"automobile": "car", "physician": "doctor"}


def vector(text, model="m", dimensions=48):
    total = np.zeros(dimensions)
    for word in re.findall(r"\w+", text.lower()) or [""]:
        total += np.random.default_rng(zlib.crc32(f"{model} {SYNONYMS.get(word, word)}".encode())).normal(
            size=dimensions
        )
    return (total / np.linalg.norm(total)).tolist()


class EmbeddingServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.embedded, self.requests = [], []
        self.dimensions = 48
        self.status = lambda texts: 200
        self.alter = lambda data: data[::-1]
        self.open = threading.Event()
        self.open.set()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, *_):
        """A client that is stopped leaves in the middle of a response."""

    def close(self):
        self.open.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, asked = self.server, json.loads(self.rfile.read(int(self.headers["content-length"])))
        server.requests.append((self.path, self.headers, asked))
        server.open.wait()
        texts, status = asked["input"], server.status(asked["input"])
        body = {"error": f"cannot embed {texts}"}
        if status == 200:
            server.embedded += texts
            vectors = [vector(text, asked["model"], server.dimensions) for text in texts]
            body = {"data": server.alter([{"index": n, "embedding": each} for n, each in enumerate(vectors)])}
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


PAGES = """
file: pages.jsonl
every: 100ms
key: id
deleted_when: removed
fields: {id: string, title: string, body: string, state: string, space: string, readers: {many: true}, removed: bool}
"""
SPACES = "file: spaces.jsonl\nevery: 100ms\nkey: id\nfields: {id: string, teams: {many: true}, open: bool}"
TEAMS = "file: teams.jsonl\nkey: name\nfields: {name: string, members: {many: true}, parent: string}"
WIKI = """
map:
  pages:
    node: Page
    set: [title, body, state]
    search: [title]
    embed: [title, body]
    chunk_size: 40
    edges: [{type: IN, to: Space, key: {id: space}}]
    access: {users: readers, inherit: IN}
  spaces: {node: Space, access: {teams: teams, public: open}}
  teams:
    node: Team
    edges:
      - {type: MEMBER_OF, from: User, key: {login: members}}
      - {type: MEMBER_OF, to: Team, key: {name: parent}}
"""


def wiki(site, server, consumer=WIKI, **embedder):
    """A project of pages in spaces. Anyone reads the space `open`, and kim reads `staff` through a nested team."""
    use_model(site, **{"url": server.url, "model": "m", "retry": {"times": 1, "wait": 0.01}} | embedder)
    for name, text in (("pages", PAGES), ("spaces", SPACES), ("teams", TEAMS)):
        site.producer(name, text)
    site.consumer("wiki", consumer)
    site.records([], "pages")
    site.records([{"id": "open", "open": True}, {"id": "staff", "teams": ["all"]}], "spaces")
    site.records([{"name": "editors", "members": ["kim"], "parent": "all"}], "teams")
    return site


def use_model(site, **embedder):
    site.write("graphfeed.yaml", json.dumps({"name": "site", "partitions": 1, "embedder": embedder}))


def page(id, title, body=None, space="open", **more):
    return {"id": str(id), "title": title, "body": body, "space": space} | more


def run(site, *pages):
    if pages:
        site.records(pages, "pages")
    return site.sandbox.run(site.project)
