import time
from argparse import Namespace

from graphfeed.cli.common import Commands, add_command, load_project
from graphfeed.cli.consume import add_filter_options
from graphfeed.errors import ProjectError
lazy from graphfeed.cli.runner import parse_load_filter, run_jobs
lazy from graphfeed.config.base import seconds
lazy from graphfeed.records.times import parse_time
lazy from graphfeed.runtime.jobs import Job


def add(commands: Commands) -> None:
    parser = add_command(commands, "replay", run, "map the topics again, without calling sources", "CONSUMER")
    parser.add_argument("--from", dest="since", metavar="TIME", help="only messages sent since then, or in the last 2h")
    add_filter_options(parser)


def run(arguments: Namespace) -> int:
    project = load_project(arguments)
    since = None if arguments.since is None else _start_micros(arguments.since)
    names = project.consumer_names(arguments.names)
    jobs = [Job("replay", name, once=True, load_filter=parse_load_filter(arguments), since=since) for name in names]
    return run_jobs(project, jobs, "consumers")


def _start_micros(text: str) -> int:
    """Read a time, or a duration before now, as microseconds since 1970."""
    try:
        if text[-1:].isalpha() and "-" not in text:
            return int((time.time() - seconds(text)) * 1e6)
        return parse_time(text, None, "UTC")
    except ValueError:
        raise ProjectError("--from takes a time such as 2026-06-03T10:00:00Z, or a duration such as 2h") from None
