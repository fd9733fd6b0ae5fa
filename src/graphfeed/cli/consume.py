from argparse import ArgumentParser, Namespace

from graphfeed.cli.common import Commands, add_command, add_job_options, load_project, positive
lazy from graphfeed.cli.runner import consumer_jobs, run_jobs


def add(commands: Commands) -> None:
    parser = add_command(commands, "consume", run, "run consumers alone", "CONSUMER")
    add_job_options(parser)
    add_consumer_options(parser)


def add_consumer_options(parser: ArgumentParser) -> None:
    parser.add_argument("--workers", type=positive, default=1, metavar="N", help="processes for each consumer")
    add_filter_options(parser)


def add_filter_options(parser: ArgumentParser) -> None:
    parser.add_argument("--include-nodes", type=_name_set, metavar="LABEL,...", help="write only these labels")
    text = "write only these edge types"
    parser.add_argument("--include-relationships", type=_name_set, metavar="TYPE,...", help=text)


def run(arguments: Namespace) -> int:
    project = load_project(arguments)
    jobs = consumer_jobs(project, project.consumer_names(arguments.names), arguments)
    return run_jobs(project, jobs, "consumers", arguments.metrics)


def _name_set(text: str) -> frozenset[str]:
    return frozenset(name.strip() for name in text.split(",") if name.strip())
