"""`graphfeed.search` in a running program: its time against the bare index query, and its recall."""

import itertools
import random
import shutil
import statistics
import threading
import time
from contextlib import closing
from functools import partial

import numpy as np

import graphfeed
from benchmarks import instant_model
from benchmarks.pages import PARAGRAPHS, PageProject, make_pages, write_lines
from graphfeed.embedding.models import open_model

LIMIT = 10
QUERIES = 50
"""In each round. No round repeats another's."""
SPACES = 1000
READERS = {"0.1%": 1000, "10%": 10, "all": 1}
"""Each login, and how many spaces hold one that the user's team reads. A page's space says nothing of its topic."""
_CHUNK_SIZE = 200
_WARMING_QUERIES = 100
_TITLE_WORDS = [f"word{rank}" for rank in range(1, 20_001)]
_ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, 20_001)))
_INDEX = "SHOW VECTOR INDEXES YIELD name, labelsOrTypes WHERE labelsOrTypes = [$label] RETURN name"
_BARE = "CALL db.index.vector.queryNodes($index, $limit, $vector) YIELD node, score RETURN node.text AS text, score"


def search(bench):
    dice, count = random.Random(bench.seed), max(1, bench.search_chunks // PARAGRAPHS)
    chunks = count * PARAGRAPHS
    vectors = instant_model.clustered_vectors(chunks + _WARMING_QUERIES + QUERIES * bench.rounds, bench.seed)
    texts = [f"{number} {words(dice, 3)}" for number in range(chunks, len(vectors))]
    warming, measured = texts[:_WARMING_QUERIES], texts[_WARMING_QUERIES:]
    with instant_model.serving(vectors) as url:
        label, by_meaning, hybrid = load(bench, url, count, dice)
        (index,) = bench.sandbox.query(_INDEX, label=f"{label}Chunk")
        model = open_model(by_meaning, threading.Event(), for_queries=True)
        with closing(model), bench.sandbox.driver.session(database="neo4j") as session:

            def bare(text):
                """It calls the model as `search` does, so that both sides pay the same for it."""
                vector = model.embed([text])[0].tolist()
                return session.run(_BARE, index=index["name"], limit=LIMIT, vector=vector).values()

            for login, every in READERS.items():
                ours = partial(graphfeed.search, by_meaning, login=login, limit=LIMIT)
                found = side_by_side(bench, f"search as a reader of {login}", ours, bare, warming, measured)
                readable = np.flatnonzero(np.arange(count) % SPACES % every == 0)
                bench.note(
                    f"search over {chunks:,} chunks as a reader of {login}: "
                    f"recall@{LIMIT} is {recall(found, readable, vectors):.3f} (target 0.95)"
                )
            ours = partial(graphfeed.search, hybrid, login="10%", limit=LIMIT)
            side_by_side(bench, "search with words too, as a reader of 10%", ours, bare, warming, measured)
            call = statistics.median(timed_call(model.embed, [text])[0] for text in measured)
    bench.note(f"search: the peer is the bare index query, and both sides include {call * 1000:.1f} ms for the model")


def words(dice, count):
    return " ".join(dice.choices(_TITLE_WORDS, cum_weights=_ZIPF, k=count))


def load(bench, url, count, dice):
    """Returns the pages' label, and two projects that read the one graph: with `embed` only, and with `search` too."""
    project = PageProject(bench, {"url": url, "model": "instant"}, _CHUNK_SIZE)
    pages = make_pages(count, _CHUNK_SIZE, bench.seed)
    for number, page in enumerate(pages):
        page.update(title=words(dice, 6), space=str(number % SPACES))
    spaces = []
    for number in range(SPACES):
        spaces.append({"id": str(number), "teams": [name for name, every in READERS.items() if number % every == 0]})
    for name, records, fields in (
        ("pages", pages, {"id": "string", "title": "string", "body": "string", "space": "string"}),
        ("spaces", spaces, {"id": "string", "teams": {"many": True}}),
        ("teams", [{"name": name, "member": name} for name in READERS], {"name": "string", "member": "string"}),
    ):
        project.producer(name, fields)
        write_lines(project.folder / f"{name}.jsonl", records)
    space = f"Space{project.suffix}"
    inherits = {"edges": [{"type": "IN", "to": space, "key": {"id": "space"}}], "access": {"inherit": "IN"}}
    mappings = {
        "pages": project.mapping | inherits,
        "spaces": {"node": space, "access": {"teams": "teams"}},
        "teams": {"node": "Team", "edges": [{"type": "MEMBER_OF", "from": "User", "key": {"login": "member"}}]},
    }
    project.write("consumers/graph.yaml", {"map": mappings})
    without_words = project.folder.with_name(f"{project.suffix}-embed")
    shutil.copytree(project.folder, without_words, ignore=shutil.ignore_patterns("*.jsonl"))
    mappings["pages"]["search"] = ["title"]
    project.write("consumers/graph.yaml", {"map": mappings})
    bench.note(f"search: loading and embedding {count * PARAGRAPHS:,} chunks takes {project.run():.1f} s")
    bench.sandbox.query("CALL db.awaitIndexes(3600)")
    return project.label, graphfeed.Project.load(without_words), graphfeed.Project.load(project.folder)


def timed_call(function, argument):
    began = time.perf_counter()
    result = function(argument)
    return time.perf_counter() - began, result


def side_by_side(bench, work, ours, bare, warming, measured):
    """Record each round's median times. Returns our hits for each text."""
    for text in warming:
        ours(text)
        bare(text)
    found = {}
    for texts in itertools.batched(measured, QUERIES, strict=True):
        times = {ours: [], bare: []}
        for number, text in enumerate(texts):
            for side in (ours, bare)[:: 1 if number % 2 else -1]:
                seconds, result = timed_call(side, text)
                times[side].append(seconds)
                if side is ours:
                    found[text] = result
        for side, seconds in times.items():
            bench.time(work, side is ours, statistics.median(seconds), target=0.333)
    return found


def recall(found, readable, vectors):
    """The share of the nearest readable pages that were found. A page is as near as its nearest chunk."""
    own = vectors[(readable[:, None] * PARAGRAPHS + np.arange(PARAGRAPHS)).ravel()]
    shares = []
    for text, hits in found.items():
        closeness = (own @ vectors[instant_model.number_of(text)]).reshape(-1, PARAGRAPHS).max(axis=1)
        nearest = readable[np.argsort(-closeness)[:LIMIT]]
        pages = [int(hit.properties["id"]) for hit in hits]
        if not np.isin(pages, readable).all():
            raise SystemExit("search returned a page that the user may not read")
        shares.append(np.isin(nearest, pages).mean())
    return statistics.fmean(shares)
