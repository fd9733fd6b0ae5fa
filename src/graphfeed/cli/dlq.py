import logging
from argparse import Namespace
from collections import Counter

lazy import msgspec

from graphfeed.cli.common import REJECTED, Commands, add_command, add_flag, add_group, load_project
from graphfeed.cli.display import json_lines, table
from graphfeed.errors import GraphfeedError
lazy from graphfeed.dlq.dead_letters import DeadLetter, post
lazy from graphfeed.kafka.cluster import Cluster
lazy from graphfeed.ops.dead_letters import open_dead_letters, redrive

log = logging.getLogger(__name__)


def add(commands: Commands) -> None:
    dlq = add_group(commands, "dlq", "rejected records")
    parser = add_command(dlq, "list", run_list, "show rejected records", "NAME")
    add_flag(parser, "--json", "print JSON Lines, with values")
    add_command(dlq, "redrive", run_redrive, "try rejected records again", "NAME")
    add_command(dlq, "clear", run_clear, "discard rejected records", "NAME")


def run_list(arguments: Namespace) -> None:
    dead_letters = _read_open(arguments)[1].values()
    if arguments.json:
        json_lines(map(msgspec.to_builtins, dead_letters))
    elif dead_letters:
        rows = ((f"{each.side} {each.name}", each.key or "-", each.place, each.reason) for each in dead_letters)
        table(["rejected by", "key", "place", "reason"], rows)
    else:
        log.info("no dead letters")


def run_redrive(arguments: Namespace) -> int:
    cluster, dead_letters = _read_open(arguments)
    before = Counter((each.side, each.name) for each in dead_letters.values())
    status = 0
    for side, name in before:
        try:
            redrive(cluster.project, side, name)
        except GraphfeedError as error:
            log.error("%s", error, extra={"job": f"{side} {name}"})
            status = max(status, error.exit_status)
    after = Counter((each.side, each.name) for each in _read_open(arguments)[1].values())
    for (side, name), count in before.items():
        print(f"{side} {name}: {max(count - after[side, name], 0):,} closed, {after[side, name]:,} still rejected")
    if not before:
        log.info("no dead letters")
    return status or (REJECTED if after else 0)


def run_clear(arguments: Namespace) -> None:
    cluster, dead_letters = _read_open(arguments)
    post(cluster, [(id, None) for id in dead_letters])
    print(f"{len(dead_letters):,} cleared")
    if dead_letters:
        log.warning("these records stay out of the graph, or keep their last good values and have no readers")


def _read_open(arguments: Namespace) -> tuple[Cluster, dict[str, DeadLetter]]:
    project = load_project(arguments)
    producers, consumers = project.select(arguments.names)
    cluster = Cluster(project)
    return cluster, open_dead_letters(cluster, producers, consumers)
