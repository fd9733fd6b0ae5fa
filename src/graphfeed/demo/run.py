"""What the demo does, step by step."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from graphfeed.config.project import Project, environment
from graphfeed.connectors.ready_made import connector_files
from graphfeed.demo.newsroom import ARCHIVED, LIVE, Newsroom, write_archive
from graphfeed.devstack import servers
from graphfeed.devstack.local import Stack
from graphfeed.errors import GraphfeedError
from graphfeed.graph.backends import registry
from graphfeed.graph.model.inspection import Inspector
from graphfeed.ops.init.scaffold import add_files
from graphfeed.ops.preview.page import write_page
from graphfeed.ops.preview.preview_graph import preview_graph
from graphfeed.runtime.jobs import Job
from graphfeed.util.tally import Tally

_NAME = "graphfeed-demo"
_PAGE = "graphfeed-demo.html"
_DRAWN_RECORDS = 12
_TIMEOUT_SECONDS = 120
_ARTICLES = "MATCH (a:Article) WHERE a.id STARTS WITH 'demo-'"
_ARTICLE_COUNTS = f"{_ARTICLES} RETURN count(a), count(CASE WHEN NOT (a)<-[:WROTE]-(:Author) THEN 1 END)"
_EDGE_COUNTS = f"""{_ARTICLES} MATCH (a)-[e]-()
RETURN labels(startNode(e))[0] AS from, type(e) AS edge, labels(endNode(e))[0] AS to, count(*) AS count
ORDER BY edge, from"""
_ONE_ARTICLE = """MATCH (a:Article {id: $id}) RETURN a.title AS title, a.updated AS updated,
COLLECT { MATCH (a)-[:TAGGED]->(t) RETURN t.name ORDER BY t.name } AS tags,
[(u:User)-[:CAN_READ]->(a) | u.login] AS readers"""

WaitUntil = Callable[[Callable[[], bool]], None]
_print = partial(print, flush=True)


def run_demo(folder: Path, table: Callable[[list[str], list[Any]], None]) -> None:
    """Run the demo with the variables of `folder`, and print with `table`. It stops the servers that it starts."""
    variables = environment(folder)
    with ExitStack() as resources:
        started = servers.start_unnamed(["kafka", "neo4j"], variables)
        resources.callback(Stack(variables.get("GRAPHFEED_HOME")).down, started)
        newsroom = resources.enter_context(Newsroom())
        project = _write_project(Path(resources.enter_context(TemporaryDirectory())), newsroom, variables)
        graph = resources.enter_context(closing(registry.inspect(project)))

        _load(project, newsroom, graph)
        table(["from", "edge", "to", "count"], [list(row.values()) for row in _ask(graph, _EDGE_COUNTS)])
        with _running(project) as wait_until:
            _edit_an_article(newsroom, graph, wait_until)
        write_page(preview_graph(project, ["news"], _DRAWN_RECORDS), folder / _PAGE)
        _print(f"\nOpen {folder / _PAGE} to see the graph of each source's first {_DRAWN_RECORDS} articles.")


def _write_project(folder: Path, newsroom: Newsroom, variables: dict[str, str]) -> Project:
    add_files(folder, {"graphfeed.yaml": f"name: {_NAME}\n"} | connector_files("news"))
    write_archive(folder / "archive.xml")
    own = {"NEWS_API": newsroom.url, "NEWS_TOKEN": newsroom.token, "NEWS_ARCHIVE": "archive.xml", "NEWS_EVERY": "250ms"}
    return Project.load(folder, variables | own | {"GRAPHFEED_NAME": _NAME})


def _jobs(project: Project, once: bool) -> list[Job]:
    return [*(Job("producer", name, once) for name in project.producers), Job("consumer", "news", once)]


def _ask(graph: Inspector, statement: str, **parameters: str) -> list[dict[str, Any]]:
    with graph.query(statement, False, **parameters) as (_, rows):
        return list(rows)


def _load(project: Project, newsroom: Newsroom, graph: Inspector) -> None:
    _print(f"Loading {len(LIVE)} articles from a paged API at {newsroom.url}, and {len(ARCHIVED)} from an XML archive.")
    began = time.monotonic()
    for job in _jobs(project, once=True):
        job.perform(project, threading.Event(), Tally())
    count, lacking = _ask(graph, _ARTICLE_COUNTS)[0].values()
    if lacking or count != len({*LIVE, *ARCHIVED}):
        raise GraphfeedError(f"the demo loaded {count} articles, and {lacking} of them lack an author")
    _print(f"The graph holds {count:,} articles after {time.monotonic() - began:.1f} s, and none lacks an author.\n")


@contextmanager
def _running(project: Project) -> Iterator[WaitUntil]:
    """Run the jobs in threads. Yields a function that waits for a condition, and raises if a job fails meanwhile."""
    stop, jobs = threading.Event(), {job: Tally() for job in _jobs(project, once=False)}

    def wait_until(condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not condition():
            for future in futures:
                if future.done():
                    future.result()
            if time.monotonic() > deadline:
                raise GraphfeedError(f"the demo gave up after waiting {_TIMEOUT_SECONDS} s")
            time.sleep(0.005)

    with ThreadPoolExecutor(len(jobs)) as pool:
        try:
            futures = [pool.submit(job.perform, project, stop, tally) for job, tally in jobs.items()]
            wait_until(lambda: all(tally.ready for tally in jobs.values()))
            yield wait_until
        finally:
            stop.set()


def _edit_an_article(newsroom: Newsroom, graph: Inspector, wait_until: WaitUntil) -> None:
    id, title = newsroom.articles[LIVE[0]]["id"], "Orchard reopens (corrected)"
    line = '"{title}", tags {tags}, readers {readers}'
    _print(f"\nChanging article {id} at the source: a new title, other tags, and no readers.")
    _print("  before:", line.format_map(_ask(graph, _ONE_ARTICLE, id=id)[0]))
    began = time.monotonic()
    newsroom.edit(LIVE[0], title=title, tags=["correction"], readers=[])
    wait_until(lambda: _ask(graph, _ONE_ARTICLE, id=id)[0]["title"] == title)
    elapsed = time.monotonic() - began
    _print("  after :", line.format_map(_ask(graph, _ONE_ARTICLE, id=id)[0]))
    _print(f"The change reached the graph in {elapsed * 1000:.0f} ms, with a poll every 250 ms.")
