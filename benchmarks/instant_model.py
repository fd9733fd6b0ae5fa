"""An embeddings API like OpenAI's that costs next to nothing. A text starts with the number of its vector."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import numpy as np

DIMENSIONS = 384
_INTRINSIC_DIMENSIONS = 24
_TOPICS = 200


def clustered_vectors(count, seed):
    """Unit vectors around overlapping topics. Like a real model's, they lie near a space of few dimensions."""
    dice = np.random.default_rng(seed)
    topics = dice.standard_normal((_TOPICS, _INTRINSIC_DIMENSIONS), np.float32)
    points = topics[dice.integers(_TOPICS, size=count)]
    points += 0.7 * dice.standard_normal(points.shape, np.float32)
    vectors = points @ dice.standard_normal((_INTRINSIC_DIMENSIONS, DIMENSIONS), np.float32)
    vectors += dice.standard_normal(vectors.shape, np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def number_of(text):
    return int(text.partition(" ")[0])


@contextmanager
def serving(vectors):
    """Gives the API's URL, without /embeddings."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            texts = msgspec.json.decode(self.rfile.read(int(self.headers["Content-Length"])))["input"]
            # Real APIs send about this many digits.
            rows = vectors[[number_of(text) for text in texts]].astype(float).round(9).tolist()
            body = msgspec.json.encode({"data": [{"index": n, "embedding": row} for n, row in enumerate(rows)]})
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
