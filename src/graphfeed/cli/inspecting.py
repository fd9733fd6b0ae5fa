"""status, verify and trace."""

import json
import logging
import sys
import time
from argparse import Namespace
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

import msgspec

from graphfeed.cli.display import json_lines, table
from graphfeed.cli.logs import printable
from graphfeed.cli.project import sides
from graphfeed.config.project import Project
from graphfeed.errors import GraphfeedError, Outage, ProjectError, UnsetVariable
from graphfeed.kafka.cluster import Cluster

if TYPE_CHECKING:
    from graphfeed.ops.status import ConsumerStatus, Status
    from graphfeed.ops.trace import Trace

log = logging.getLogger(__name__)

_WATCH_SECONDS = 2
_CLEAR = "\x1b[H\x1b[2J"


def _chosen(project: Project, names: list[str]) -> tuple[list[str], list[str]]:
    """Without names, a consumer that lacks a variable is left out."""
    if names:
        return sides(project, names)
    usable = list(project.usable_consumers())
    for name in [name for name in project.consumers if name not in usable]:
        log.warning("consumer %s is left out, since one of its variables is not set", name)
    return list(project.producers), usable


def status(arguments: Namespace) -> int:
    from graphfeed.ops.status import status

    project = Project.load(arguments.folder)
    chosen = _chosen(project, arguments.names)
    cluster = Cluster(project)
    if not arguments.watch:
        return _show_status(status(cluster, *chosen), arguments.json)
    with suppress(KeyboardInterrupt):
        while True:
            try:
                found = status(cluster, *chosen)
            except Outage as outage:
                log.warning("%s; trying again", outage)
            else:
                if not arguments.json:
                    print(_CLEAR * sys.stdout.isatty() + found.time)
                _show_status(found, arguments.json)
                sys.stdout.flush()
            time.sleep(_WATCH_SECONDS)
    return 0


def _show_status(found: "Status", as_json: bool) -> int:
    if as_json:
        json_lines([msgspec.to_builtins(found)])
    else:
        producers = [
            _dashed(each.name, each.cursor, each.last_poll, each.dead_letters, each.last_error)
            for each in found.producers
        ]
        table(["producer", "cursor", "last poll", "dead letters", "last error"], producers)
        print()
        header = ["consumer", "members", "lag", "behind", "newest loaded", "dead letters", "state"]
        table(header, map(_consumer_row, found.consumers))
        for consumer in found.consumers:
            for cause in dict.fromkeys(filter(None, [consumer.last_error, *consumer.problems])):
                print(printable(f"consumer {consumer.name}: {cause}"))
    errors = dict.fromkeys(each.error for each in found.consumers if each.error)
    for error in errors:
        log.error("%s", error)
    return int(bool(errors))


def _consumer_row(each: "ConsumerStatus") -> list[Any]:
    flags = {
        "failing": each.last_error,
        "graph unknown": each.error,
        "graph differs": each.problems,
        "rebuilding": each.rebuilding,
        "replay due": each.replay_due,
    }
    working = "idle" if not each.lag else "loading" if each.members else "stopped"
    state = ", ".join(name for name, flag in flags.items() if flag) or working
    behind = f"{each.behind_seconds:,.1f} s"
    return _dashed(each.name, each.members, each.lag, behind, each.newest_loaded, each.dead_letters, state)


def _dashed(*values: Any) -> list[Any]:
    return ["-" if value is None else value for value in values]


def verify(arguments: Namespace) -> int:
    from graphfeed.ops.verify.repair import repair
    from graphfeed.ops.verify.verification import Verification

    if arguments.allow_deletes and not arguments.repair:
        raise ProjectError("--allow-deletes goes with --repair")
    project = Project.load(arguments.folder)
    with ExitStack() as resources:
        verification = Verification(project, _verifiable(project, arguments.names), resources)
        left = found = verification.compare()
        rows = ((each.fault, each.subject, each.detail) for each in verification.differences())
        header = ["difference", "where", "detail"]
        if arguments.json:
            json_lines(dict(zip(header, row, strict=True)) for row in rows)
        elif found:
            table(header, rows)
        summary = f"{_some(verification.records, 'record')}, {_some(found, 'difference')}"
        if verification.moving:
            summary += f"; {verification.moving:,} left out for changing meanwhile"
        if found and arguments.repair:
            sys.stdout.flush()
            left = repair(verification, arguments.allow_deletes)
            summary += f"; {left:,} left after the repair" if left else "; all mended"
    log.info("%s", summary) if arguments.json else print(summary)
    return int(bool(left))


def _verifiable(project: Project, names: list[str]) -> list[str]:
    consumers = project.consumer_names(names) if names else _chosen(project, [])[1]
    others = [name for name in consumers if project.consumer(name).graph != "neo4j"]
    if others:
        message = f"verify reads only Neo4j, so it cannot check {', '.join(others)}; `graphfeed status` shows the lag"
        if names or others == consumers:
            raise ProjectError(message)
        log.warning("%s", message)
    if not consumers:
        raise ProjectError("there is no consumer to verify; write one in consumers/")
    return [name for name in consumers if name not in others]


def _some(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}" if count else f"no {thing}s"


def trace(arguments: Namespace) -> None:
    from graphfeed.ops.trace import trace

    project = Project.load(arguments.folder)
    producers, consumers = _chosen(project, arguments.names)
    if not arguments.names:
        producers = [name for name in producers if _has_contract(project, name)]
    found = list(trace(Cluster(project), arguments.key, producers, consumers or list(project.usable_consumers())))
    if not found:
        hint = "a key of several fields is a JSON list, and `graphfeed dlq list` shows records without a key"
        raise GraphfeedError(f"no record has that key; {hint}")
    if arguments.json:
        json_lines(map(msgspec.to_builtins, found))
    else:
        for each in found:
            _show_trace(each)


def _has_contract(project: Project, producer: str) -> bool:
    with suppress(UnsetVariable):
        return bool(project.contract(producer))
    return False


def _show_trace(found: "Trace") -> None:
    def line(text: str, values: Any = None) -> None:
        print(printable(f"{text} {json.dumps(values, default=str, ensure_ascii=False)}" if values else text))

    line(f"producer {found.producer}, key {found.key}")
    if found.messages:
        rows = [_dashed(*msgspec.to_builtins(each).values()) for each in found.messages]
        table(["partition", "offset", "event", "sent", "version", "place"], rows)
    if found.record:
        deleted = found.messages[-1].event == "delete"
        line("value before the delete:" if deleted else "newest value:", found.record)
    for letter in found.dead_letters:
        line(f"dead letter of {letter.side} {letter.name}: {letter.place}: {letter.reason}")
    for name, graph in found.graphs.items():
        print()
        line(f"consumer {name}: {graph.state}" + f" (message of {graph.sent})" * bool(graph.sent))
        for node in graph.nodes:
            line(node["node"], node["properties"])
        for edge in graph.edges:
            line(f"{edge['from']}-[:{edge['type']}]->{edge['to']}", edge["properties"])
    print()
