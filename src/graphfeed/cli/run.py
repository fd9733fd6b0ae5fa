"""`run`, `produce`, `consume` and `replay`. They share their options, and differ only in the jobs that they run."""

import time
from argparse import ArgumentTypeError, Namespace

from graphfeed.cli.common import Commands, add_command, add_flag, load_project, positive
from graphfeed.errors import ProjectError
lazy from graphfeed.cli.runner import run_jobs
lazy from graphfeed.config.base import seconds
lazy from graphfeed.config.project import Project
lazy from graphfeed.graph.backends.registry import takes_one_writer
lazy from graphfeed.graph.model.changes import LoadFilter
lazy from graphfeed.records.times import parse_time
lazy from graphfeed.runtime.jobs import Job


def add(commands: Commands) -> None:
    both = add_command(commands, "run", run, "run consumers and the producers they read", "CONSUMER")
    produce = add_command(commands, "produce", run_produce, "run producers alone", "PRODUCER")
    consume = add_command(commands, "consume", run_consume, "run consumers alone", "CONSUMER")
    replay = add_command(commands, "replay", run_replay, "map the topics again, without calling sources", "CONSUMER")
    replay.add_argument("--from", dest="since", metavar="TIME", help="only messages sent since then, or in the last 2h")
    for parser in (both, produce, consume):
        add_flag(parser, "--once", "work to the end, then exit")
        text = "serve /metrics, /healthz and /readyz here; HOST defaults to 127.0.0.1"
        parser.add_argument("--metrics", type=_address, metavar="[HOST:]PORT", help=text)
    for parser in (both, produce):
        add_flag(parser, "--full", "read from the start, whatever the cursor says")
        add_flag(parser, "--allow-deletes", "let one full read delete any number of records")
        add_flag(parser, "--accept-older", "let one full read replace records with lower versions")
    for parser in (both, consume):
        parser.add_argument("--workers", type=positive, default=1, metavar="N", help="processes for each consumer")
    for parser in (both, consume, replay):
        parser.add_argument("--include-nodes", type=_names, metavar="LABEL,...", help="write only these labels")
        text = "write only these edge types"
        parser.add_argument("--include-relationships", type=_names, metavar="TYPE,...", help=text)


def run(arguments: Namespace) -> int:
    project = load_project(arguments)
    consumers = project.consumer_names(arguments.names)
    jobs = _producer_jobs(project.producers_of(consumers), arguments) + _consumer_jobs(project, consumers, arguments)
    needed_servers = ["kafka", *{project.consumer(name).graph for name in consumers}]
    return run_jobs(project, jobs, "consumers", arguments.metrics, needed_servers)


def run_produce(arguments: Namespace) -> int:
    project = load_project(arguments)
    jobs = _producer_jobs(project.producer_names(arguments.names), arguments)
    return run_jobs(project, jobs, "producers", arguments.metrics)


def run_consume(arguments: Namespace) -> int:
    project = load_project(arguments)
    jobs = _consumer_jobs(project, project.consumer_names(arguments.names), arguments)
    return run_jobs(project, jobs, "consumers", arguments.metrics)


def run_replay(arguments: Namespace) -> int:
    project = load_project(arguments)
    since = None if arguments.since is None else _start_micros(arguments.since)
    names = project.consumer_names(arguments.names)
    jobs = [Job("replay", name, once=True, load_filter=_load_filter(arguments), since=since) for name in names]
    return run_jobs(project, jobs, "consumers")


def _producer_jobs(names: list[str], arguments: Namespace) -> list[Job]:
    options = {option: getattr(arguments, option) for option in ("once", "full", "allow_deletes", "accept_older")}
    return [Job("producer", name, **options) for name in names]


def _consumer_jobs(project: Project, names: list[str], arguments: Namespace) -> list[Job]:
    load_filter, count = _load_filter(arguments), arguments.workers
    if load_filter and (count > 1 or not arguments.once):
        raise ProjectError("a load that leaves types out commits no offsets, so it needs --once and one worker")
    jobs = []
    for name in names:
        if count > 1 and takes_one_writer(project, name):
            place = project.consumers[name].place("graph")
            raise ProjectError(f"{place}: Curiosity has no conditional write, so it takes one worker; drop --workers")
        numbers = range(1, count + 1) if count > 1 else [0]
        jobs += [Job("consumer", name, arguments.once, number, load_filter=load_filter) for number in numbers]
    return jobs


def _load_filter(arguments: Namespace) -> LoadFilter | None:
    labels, types = arguments.include_nodes, arguments.include_relationships
    return None if labels is None and types is None else LoadFilter(labels, types)


def _names(text: str) -> frozenset[str]:
    return frozenset(name.strip() for name in text.split(",") if name.strip())


def _address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    host = host.strip("[]")
    if not port.isdecimal() or int(port) > 65535 or (colon and not host):
        raise ArgumentTypeError("expected a port, or a host and a port such as 0.0.0.0:9464")
    return host or "127.0.0.1", int(port)


def _start_micros(text: str) -> int:
    """Read a time, or a duration before now, as microseconds since 1970."""
    try:
        if text[-1:].isalpha() and "-" not in text:
            return int((time.time() - seconds(text)) * 1e6)
        return parse_time(text, None, "UTC")
    except ValueError:
        raise ProjectError("--from takes a time such as 2026-06-03T10:00:00Z, or a duration such as 2h") from None
