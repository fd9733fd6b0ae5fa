"""What the demo does, step by step."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from graphfeed.config.project import Project, environment
from graphfeed.connectors.ready_made import connector_files
from graphfeed.demo.newsroom import ARCHIVED, LIVE, Newsroom, write_archive
from graphfeed.devstack import servers
from graphfeed.devstack.local import Stack
from graphfeed.errors import GraphfeedError
from graphfeed.graph.backends.neo4j.connection import Connection
from graphfeed.graph.backends.registry import connect_neo4j
from graphfeed.ops.init.scaffold import add_files
from graphfeed.ops.preview.page import write_page
from graphfeed.ops.preview.preview_graph import preview_graph
from graphfeed.runtime.jobs import Job
from graphfeed.util.tally import Tally

_NAME = "graphfeed-demo"
_PAGE = "graphfeed-demo.html"
_DRAWN = 12
_PATIENCE_SECONDS = 120
_ARTICLES = "MATCH (a:Article) WHERE a.id STARTS WITH 'demo-'"
_SHAPE = f"""{_ARTICLES} MATCH (a)-[e]-()
RETURN labels(startNode(e))[0] AS from, type(e) AS edge, labels(endNode(e))[0] AS to, count(*) AS count
ORDER BY edge, from"""
_ONE = """MATCH (a:Article {id: $id}) RETURN a.title AS title, a.updated AS updated,
COLLECT { MATCH (a)-[:TAGGED]->(t) RETURN t.name ORDER BY t.name } AS tags,
[(u:User)-[:CAN_READ]->(a) | u.login] AS readers"""

Show = Callable[[list[str], list[Any]], None]


def tell(folder: Path, say: Callable[[str], None], show: Show) -> None:
    """Run the demo with the variables of `folder`. It stops what it starts."""
    variables = environment(folder)
    with ExitStack() as held:
        held.callback(Stack(variables.get("GRAPHFEED_HOME")).down, servers.start_unnamed(["kafka", "neo4j"], variables))
        newsroom = held.enter_context(Newsroom())
        project = _project(Path(held.enter_context(TemporaryDirectory())), newsroom, variables)
        graph = held.enter_context(closing(connect_neo4j(project)))

        say(
            f"Loading {len(LIVE)} articles from a paged API at {newsroom.url}, and {len(ARCHIVED)} from an XML archive."
        )
        began = time.monotonic()
        for job in _jobs(project, once=True):
            job.perform(project, threading.Event(), Tally())
        articles, lacking = graph.ask(
            f"{_ARTICLES} RETURN count(a), count(CASE WHEN NOT (a)<-[:WROTE]-(:Author) THEN 1 END)"
        )[0]
        if lacking or articles != len({*LIVE, *ARCHIVED}):
            raise GraphfeedError(f"the demo loaded {articles} articles, and {lacking} of them lack an author")
        say(
            f"The graph holds {articles:,} articles after {time.monotonic() - began:.1f} s, and none lacks an author.\n"
        )
        show(["from", "edge", "to", "count"], graph.ask(_SHAPE))

        with _live(project) as wait_until:
            _change_one(newsroom, graph, wait_until, say)

        write_page(preview_graph(project, ["news"], _DRAWN), folder / _PAGE)
        say(f"\nOpen {folder / _PAGE} to see the graph of each source's first {_DRAWN} articles.")


def _project(folder: Path, newsroom: Newsroom, variables: dict[str, str]) -> Project:
    add_files(folder, {"graphfeed.yaml": f"name: {_NAME}\n"} | connector_files("news"))
    write_archive(folder / "archive.xml")
    own = {"NEWS_API": newsroom.url, "NEWS_TOKEN": newsroom.token, "NEWS_ARCHIVE": "archive.xml", "NEWS_EVERY": "250ms"}
    return Project.load(folder, variables | own | {"GRAPHFEED_NAME": _NAME})


def _jobs(project: Project, once: bool) -> list[Job]:
    return [*(Job("producer", name, once) for name in project.producers), Job("consumer", "news", once)]


@contextmanager
def _live(project: Project) -> Iterator[Callable[[Callable[[], bool]], None]]:
    """Keep the producers and the consumer running. Gives a way to wait that fails if one of them does."""
    stop, jobs = threading.Event(), {job: Tally() for job in _jobs(project, once=False)}
    running: list[Future[None]] = []

    def wait_until(condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            for future in filter(Future.done, running):
                future.result()
            if time.monotonic() > deadline:
                raise GraphfeedError(f"the demo gave up after waiting {_PATIENCE_SECONDS} s")
            time.sleep(0.005)

    with ThreadPoolExecutor(len(jobs)) as pool:
        try:
            running += [pool.submit(job.perform, project, stop, tally) for job, tally in jobs.items()]
            wait_until(lambda: all(tally.ready for tally in jobs.values()))
            yield wait_until
        finally:
            stop.set()


def _change_one(
    newsroom: Newsroom, graph: Connection, wait_until: Callable[[Callable[[], bool]], None], say: Callable[[str], None]
) -> None:
    number = LIVE[0]

    def look() -> Any:
        return graph.ask(_ONE, id=newsroom.articles[number]["id"])[0]

    def describe(when: str) -> None:
        seen = look()
        say(f'  {when}: "{seen["title"]}", tags {seen["tags"]}, readers {seen["readers"]}')

    say(f"\nChanging article {newsroom.articles[number]['id']} at the source: a new title, other tags, and no readers.")
    describe("before")
    began = time.monotonic()
    title = newsroom.edit(number, title="Orchard reopens (corrected)", tags=["correction"], readers=[])["title"]
    wait_until(lambda: look()["title"] == title)
    elapsed = time.monotonic() - began
    describe("after ")
    say(f"The change reached the graph in {elapsed * 1000:.0f} ms, with a poll every 250 ms.")
