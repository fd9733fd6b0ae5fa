"""Chunks and their vectors: against CocoIndex with an instant model, and against a local model's own rate."""

import statistics
import subprocess
import time
import uuid

from benchmarks import instant_model
from benchmarks.pages import PARAGRAPHS, PageProject, make_pages, write_lines
from benchmarks.sides import ROOT, timed

CHUNK_SIZE = 1000
LOCAL_MODEL = "Xenova/all-MiniLM-L6-v2"
LOCAL_CHUNK_SIZE = 200
_WARMING_PAGES = 300

_CHUNKS = """MATCH (page:{0})-->(chunk:{0}Chunk)
RETURN page.id AS page, chunk.position AS position, chunk.text AS text, size(chunk.embedding) AS dimensions,
  chunk.embedding[0] AS first"""
_COUNTS = "RETURN COUNT {{ (:{0}) }} AS pages, COUNT {{ (:{0}Chunk) }} AS chunks"
_INDEXES = "SHOW VECTOR INDEXES YIELD labelsOrTypes, state WHERE labelsOrTypes = [$label] RETURN state"

_MODEL_ALONE = """
import json, sys, threading
from graphfeed import Project
from graphfeed.embedding.models import open_model
from graphfeed.embedding.vectors import embed_all

with open(sys.argv[2]) as lines:
    texts = {text: text for line in lines for text in json.loads(line)["body"].split("\\n\\n")}
batches = embed_all(open_model(Project.load(sys.argv[1]), threading.Event()), texts)
if sum(vector is not None for batch in batches for vector in batch.values()) != len(texts):
    sys.exit("the model refused a text")
"""


class CocoIndex:
    def __init__(self, bench, url):
        self.python, self.url, self.label = bench.cocoindex, url, f"Page{uuid.uuid4().hex[:8]}"
        self.file = bench.folder / self.label / "pages.jsonl"
        self.file.parent.mkdir()

    def run(self):
        arguments = self.file, self.label, self.url, str(CHUNK_SIZE), str(instant_model.DIMENSIONS)
        began = time.perf_counter()
        subprocess.run([self.python, "-m", "benchmarks.cocoindex_app", *arguments], cwd=ROOT, check=True)
        return time.perf_counter() - began


def chunks(bench):
    if bench.cocoindex:
        against_cocoindex(bench)
    else:
        bench.note("CocoIndex was not run: name an interpreter that has it with --cocoindex")
    if bench.local_chunks:
        against_the_model(bench)


def against_cocoindex(bench):
    count = bench.pages
    first, changed = (make_pages(count, CHUNK_SIZE, bench.seed, every) for every in (0, 100))
    vectors = instant_model.clustered_vectors(count * (PARAGRAPHS + 1), bench.seed)
    with instant_model.serving(vectors) as url:

        def fresh_sides():
            return [PageProject(bench, {"url": url, "model": "instant"}, CHUNK_SIZE), CocoIndex(bench, url)]

        for side in fresh_sides():
            load(bench, side, first[:_WARMING_PAGES])
        for round in range(bench.rounds):
            sides = fresh_sides()[:: 1 if round % 2 else -1]
            for what, pages in (("first load", first), ("1% changed", changed)):
                work = f"{count * PARAGRAPHS:,} chunks: {what}, against CocoIndex"
                for side in sides:
                    bench.time(work, isinstance(side, PageProject), load(bench, side, pages), target=2)
                    check(bench, side.label, pages, vectors)


def against_the_model(bench):
    """Both sides are whole commands, so both pay for start-up and for loading the model."""
    pages = make_pages(max(1, bench.local_chunks // PARAGRAPHS), LOCAL_CHUNK_SIZE, bench.seed)
    count = len(pages) * PARAGRAPHS
    work = f"{count:,} chunks: against the local model alone"

    def fresh_project():
        return PageProject(bench, {"model": LOCAL_MODEL}, LOCAL_CHUNK_SIZE)

    load(bench, fresh_project(), pages[:1])  # This downloads the model, if need be.
    for round in range(bench.rounds):
        project = fresh_project()
        write_lines(project.file, pages)
        command = "-c", _MODEL_ALONE, project.folder, project.file
        for ours in (True, False)[:: 1 if round % 2 else -1]:
            seconds = load(bench, project, pages) if ours else timed(command)
            bench.time(work, ours, seconds, target=0.9)
        check(bench, project.label, pages)
    ours, alone = (count / statistics.median(bench.times[work][side]) for side in (True, False))
    bench.note(
        f"{LOCAL_MODEL}, on chunks of up to {LOCAL_CHUNK_SIZE} characters: "
        f"{ours:.0f} a second into the graph, and {alone:.0f} a second alone"
    )


def load(bench, side, pages):
    """The seconds until the side has ended and its indexes can be used."""
    write_lines(side.file, pages)
    seconds = side.run()
    began = time.perf_counter()
    bench.sandbox.query("CALL db.awaitIndexes(3600)")
    return seconds + time.perf_counter() - began


def check(bench, label, pages, vectors=None):
    """The graph must have just these pages and their chunks, with indexed vectors that match any `vectors`."""
    query = bench.sandbox.query
    expected = [(page["id"], *each) for page in pages for each in enumerate(page["body"].split("\n\n"))]
    rows = query(_CHUNKS.format(label))
    if query(_COUNTS.format(label)) != [{"pages": len(pages), "chunks": len(expected)}]:
        raise SystemExit(f"{label} has the wrong number of pages or chunks")
    if sorted((row["page"], row["position"], row["text"]) for row in rows) != sorted(expected):
        raise SystemExit(f"{label} has the wrong chunks")
    for row in rows:
        if row["dimensions"] != instant_model.DIMENSIONS:
            raise SystemExit(f"a chunk of {label} has no vector")
        if vectors is not None and abs(row["first"] - vectors[instant_model.number_of(row["text"]), 0]) > 1e-6:
            raise SystemExit(f"a chunk of {label} has the wrong vector")
    if query(_INDEXES, label=f"{label}Chunk") != [{"state": "ONLINE"}]:
        raise SystemExit(f"the chunks of {label} have no vector index")
