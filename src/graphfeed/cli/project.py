"""check and schema."""

import json
from argparse import Namespace

from graphfeed.config.base import unknown
from graphfeed.config.project import Project
from graphfeed.errors import ProjectError
from graphfeed.ops import check as checks


def sides(project: Project, names: list[str]) -> tuple[list[str], list[str]]:
    """The producers and consumers that `names` stand for. A consumer brings the producers that it reads."""
    for name in names:
        if name not in project.producers and name not in project.consumers:
            raise ProjectError(unknown("producer or consumer", name, [*project.producers, *project.consumers]))
    if not names:
        return list(project.producers), list(project.consumers)
    consumers = [name for name in names if name in project.consumers]
    producers = [name for name in names if name in project.producers] + project.producers_of(consumers)
    return list(dict.fromkeys(producers)), consumers


def check(arguments: Namespace) -> None:
    project = Project.load(arguments.folder)
    producers, consumers = sides(project, arguments.names)
    checks.check(project, producers, consumers)
    counts = [
        f"{len(names)} {side}{'s' * (len(names) != 1)}"
        for side, names in (("producer", producers), ("consumer", consumers))
    ]
    print(f"{project.name}: {' and '.join(counts)}, no mistakes")


def schema(arguments: Namespace) -> None:
    project = Project.load(arguments.folder)
    producers, consumers = sides(project, arguments.names)
    schemas = {name: checks.checked_schema(project, name) for name in producers}
    by_hand = [name for name in consumers if project.consumers[name].data.get("graph", "neo4j") != "neo4j"]
    checks.check(project, consumers=by_hand)
    for name, content in schemas.items():
        file = checks.schema_file(project, name)
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps(content, indent=2) + "\n")
        print(file.relative_to(project.folder))
    if by_hand := [name for name in by_hand if project.consumer(name).graph == "curiosity"]:
        from graphfeed.graph.backends.curiosity.schema import WorkspaceSchema

        print("", *WorkspaceSchema(project, by_hand).lines(), sep="\n")
