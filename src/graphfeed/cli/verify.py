import logging
import sys
from argparse import Namespace
from contextlib import ExitStack

from graphfeed.cli.common import Commands, add_command, add_flag, load_project, select_usable
from graphfeed.cli.display import json_lines, plural, table
from graphfeed.errors import ProjectError
lazy from graphfeed.config.project import Project
lazy from graphfeed.graph.backends import registry
lazy from graphfeed.ops.verify.repair import repair
lazy from graphfeed.ops.verify.verification import Verification

log = logging.getLogger(__name__)


def add(commands: Commands) -> None:
    parser = add_command(commands, "verify", run, "compare the graph with the topics", "CONSUMER")
    add_flag(parser, "--repair", "repair the differences")
    add_flag(parser, "--allow-deletes", "let --repair delete any number of records that no topic has")
    add_flag(parser, "--json", "print JSON Lines")


def run(arguments: Namespace) -> int:
    if arguments.allow_deletes and not arguments.repair:
        raise ProjectError("--allow-deletes goes with --repair")
    project = load_project(arguments)
    with ExitStack() as resources:
        verification = Verification(project, _verifiable_consumers(project, arguments.names), resources)
        differences = verification.compare()
        rows = ((each.fault, each.subject, each.detail) for each in verification.differences())
        header = ["difference", "where", "detail"]
        if arguments.json:
            json_lines(dict(zip(header, row, strict=True)) for row in rows)
        elif differences:
            table(header, rows)
        summary = f"{_count(verification.records, 'record')}, {_count(differences, 'difference')}"
        if verification.moving:
            summary += f"; {verification.moving:,} left out because they changed meanwhile"
        if differences and arguments.repair:
            sys.stdout.flush()
            differences = repair(verification, arguments.allow_deletes)
            summary += f"; {differences:,} left after the repair" if differences else "; all repaired"
    if arguments.json:
        log.info("%s", summary)
    else:
        print(summary)
    return 1 if differences else 0


def _verifiable_consumers(project: Project, names: list[str]) -> list[str]:
    consumers = project.consumer_names(names) if names else select_usable(project, [])[1]
    if not consumers:
        raise ProjectError("there is no consumer to verify; write one in consumers/")
    others = [name for name in consumers if not registry.can_inspect(project, name)]
    if others:
        message = f"verify reads only Neo4j, so it cannot check {', '.join(others)}; `graphfeed status` shows the lag"
        if names or others == consumers:
            raise ProjectError(message)
        log.warning("%s", message)
    return [name for name in consumers if name not in others]


def _count(count: int, noun: str) -> str:
    return plural(count, noun) if count else f"no {noun}s"
