"""Made-up pages of three paragraphs, and the project that loads them with one chunk for each paragraph."""

import json
import os
import random
import time
import uuid

from benchmarks.sides import timed
from graphfeed.sources.files import QUIET_SECONDS

PARAGRAPHS = 3
_PROSE = """the team will review each order before it leaves our main office and send a short report to every customer
who asked about price quality or delivery during last year while new staff learn how this system works with data"""
_WORDS = _PROSE.split()


def paragraph(number, chunk_size, seed):
    """It fills over half of a chunk, so that two never share one. It starts with its number, for the instant model."""
    dice = random.Random(f"{seed} {number}")
    text = " ".join([str(number), *dice.choices(_WORDS, k=chunk_size // 3)])
    return text[: int(chunk_size * dice.uniform(0.6, 0.95))].rpartition(" ")[0] + "."


def make_pages(count, chunk_size, seed, every=0):
    """With `every`, that many pages hold one whose last paragraph is new. Its number follows those of all pages."""
    pages = []
    for page in range(count):
        numbers = list(range(page * PARAGRAPHS, (page + 1) * PARAGRAPHS))
        if every and page % every == 0:
            numbers[-1] = count * PARAGRAPHS + page
        body = "\n\n".join(paragraph(number, chunk_size, seed) for number in numbers)
        pages.append({"id": str(page), "title": f"Page {page}", "body": body})
    return pages


def write_lines(path, records):
    """The file is dated back, or graphfeed would wait to see whether it is still being written."""
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    earlier = time.time() - 2 * QUIET_SECONDS
    os.utime(path, (earlier, earlier))


class PageProject:
    """A project with topics and labels of its own."""

    def __init__(self, bench, embedder, chunk_size):
        self.suffix = uuid.uuid4().hex[:8]
        self.folder, self.label = bench.folder / self.suffix, f"Page{self.suffix}"
        self.file = self.folder / "pages.jsonl"
        self.mapping = {"node": self.label, "set": ["title", "body"], "embed": ["body"], "chunk_size": chunk_size}
        self.write("graphfeed.yaml", {"name": f"{bench.sandbox.name}-{self.suffix}", "embedder": embedder})
        self.producer("pages", {"id": "string", "title": "string", "body": "string"})
        self.write("consumers/graph.yaml", {"map": {"pages": self.mapping}})

    def write(self, name, content):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(json.dumps(content))

    def producer(self, name, fields):
        """The first field is the key."""
        self.write(f"producers/{name}.yaml", {"file": f"{name}.jsonl", "key": next(iter(fields)), "fields": fields})

    def run(self):
        return timed(("-m", "graphfeed", "-C", self.folder, "run", "--once"))
