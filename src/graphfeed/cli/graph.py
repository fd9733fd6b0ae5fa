"""query and search."""

from argparse import Namespace
from contextlib import closing

from graphfeed.cli.display import json_lines, table
from graphfeed.config.project import Project
from graphfeed.graph.backends.neo4j.query import run_query
from graphfeed.graph.backends.registry import connect_neo4j


def query(arguments: Namespace) -> None:
    folder = arguments.folder
    project = (
        Project.load(folder) if any(folder.glob("graphfeed.y*ml")) else Project("graphfeed", {}, {}, folder=folder)
    )
    with (
        closing(connect_neo4j(project)) as connection,
        run_query(connection, arguments.cypher, arguments.write) as result,
    ):
        if arguments.json:
            json_lines(record.data() for record in result)
        elif result.keys():
            table(result.keys(), (list(record.data().values()) for record in result))


def search(arguments: Namespace) -> None:
    from graphfeed.ops import search

    hits = search.search(Project.load(arguments.folder), arguments.text, arguments.login, arguments.limit)
    if arguments.json:
        json_lines(hit._asdict() for hit in hits)
    elif hits:
        table(
            ["score", "label", "properties"], [(round(hit.score, 2), hit.label, _brief(hit.properties)) for hit in hits]
        )


def _brief(properties: dict[str, object]) -> dict[str, object]:
    return {
        name: f"{value[:80]}…" if isinstance(value, str) and len(value) > 80 else value
        for name, value in sorted(properties.items())
    }
