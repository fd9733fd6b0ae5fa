import logging
import sys
import time
from argparse import Namespace
from contextlib import suppress
from typing import Any

lazy import msgspec

from graphfeed.cli.common import Commands, add_command, add_flag, load_project, select_usable
from graphfeed.cli.display import json_lines, printable, table
from graphfeed.errors import Outage
lazy from graphfeed.kafka.cluster import Cluster
lazy from graphfeed.ops.status import ConsumerStatus, Status, status

log = logging.getLogger(__name__)

_WATCH_SECONDS = 2
_CLEAR_SCREEN = "\x1b[H\x1b[2J"


def add(commands: Commands) -> None:
    parser = add_command(commands, "status", run, "show cursors, lag and dead letters", "NAME")
    add_flag(parser, "--watch", "show it again every two seconds")
    add_flag(parser, "--json", "print one line of JSON")


def run(arguments: Namespace) -> int:
    project = load_project(arguments)
    producers, consumers = select_usable(project, arguments.names)
    cluster = Cluster(project)
    if not arguments.watch:
        return _show(status(cluster, producers, consumers), arguments)
    with suppress(KeyboardInterrupt):
        while True:
            try:
                _show(status(cluster, producers, consumers), arguments)
            except Outage as outage:
                log.warning("%s; trying again", outage)
            sys.stdout.flush()
            time.sleep(_WATCH_SECONDS)
    return 0


def _show(status: Status, arguments: Namespace) -> int:
    """Returns the exit status, which is 1 if a consumer's graph could not be reached."""
    if arguments.json:
        json_lines([msgspec.to_builtins(status)])
    else:
        if arguments.watch:
            print(_CLEAR_SCREEN + status.time if sys.stdout.isatty() else status.time)
        rows = [(p.name, p.cursor, p.last_poll, p.dead_letters, p.last_error) for p in status.producers]
        table(["producer", "cursor", "last poll", "dead letters", "last error"], rows, null="-")
        print()
        header = ["consumer", "members", "lag", "behind", "newest loaded", "dead letters", "state"]
        table(header, map(_consumer_row, status.consumers), null="-")
        for consumer in status.consumers:
            for cause in dict.fromkeys(filter(None, [consumer.last_error, *consumer.problems])):
                print(printable(f"consumer {consumer.name}: {cause}"))
    errors = dict.fromkeys(consumer.error for consumer in status.consumers if consumer.error)
    for error in errors:
        log.error("%s", error)
    return 1 if errors else 0


def _consumer_row(consumer: ConsumerStatus) -> list[Any]:
    conditions = {
        "failing": consumer.last_error,
        "graph unknown": consumer.error,
        "graph differs": consumer.problems,
        "rebuilding": consumer.rebuilding,
        "replay due": consumer.replay_due,
        f"{consumer.missing_vectors or 0:,} vectors missing": consumer.missing_vectors,
    }
    state = ", ".join(name for name, applies in conditions.items() if applies)
    if not state and consumer.lag:
        state = "loading" if consumer.members else "stopped"
    progress = [consumer.lag, f"{consumer.behind_seconds:,.1f} s", consumer.newest_loaded]
    return [consumer.name, consumer.members, *progress, consumer.dead_letters, state or "idle"]
