"""dlq list, redrive and clear."""

import logging
from argparse import Namespace
from collections import Counter

import msgspec

from graphfeed.cli.display import json_lines, table
from graphfeed.cli.project import sides
from graphfeed.cli.work import REJECTED
from graphfeed.config.project import Project
from graphfeed.dlq.letters import DeadLetter, post
from graphfeed.errors import GraphfeedError
from graphfeed.kafka.cluster import Cluster
from graphfeed.ops import dead_letters

log = logging.getLogger(__name__)


def _open(arguments: Namespace) -> tuple[Cluster, dict[str, DeadLetter]]:
    project = Project.load(arguments.folder)
    chosen = sides(project, arguments.names)
    cluster = Cluster(project)
    return cluster, dead_letters.open_letters(cluster, *chosen)


def show(arguments: Namespace) -> None:
    found = _open(arguments)[1].values()
    if arguments.json:
        json_lines(map(msgspec.to_builtins, found))
    elif found:
        rows = ((f"{each.side} {each.name}", each.key or "-", each.place, each.reason) for each in found)
        table(["rejected by", "key", "place", "reason"], rows)
    else:
        log.info("no dead letters")


def redrive(arguments: Namespace) -> int:
    cluster, found = _open(arguments)
    before = Counter((letter.side, letter.name) for letter in found.values())
    failed = 0
    for side, name in before:
        try:
            dead_letters.redrive(cluster.project, side, name)
        except GraphfeedError as error:
            log.error("%s", error, extra={"job": f"{side} {name}"})
            failed = max(failed, error.exit_status)
    after = Counter((letter.side, letter.name) for letter in _open(arguments)[1].values())
    for (side, name), count in before.items():
        print(f"{side} {name}: {max(count - after[side, name], 0):,} settled, {after[side, name]:,} still rejected")
    if not before:
        log.info("no dead letters")
    return failed or (REJECTED if after else 0)


def clear(arguments: Namespace) -> None:
    cluster, found = _open(arguments)
    post(cluster, [(id, None) for id in found])
    print(f"{len(found):,} cleared")
    if found:
        log.warning("these records stay out of the graph, or keep their last good values and have no readers")
