from argparse import ArgumentParser, Namespace

from graphfeed.cli.common import Commands, add_command, add_flag, add_job_options, load_project
lazy from graphfeed.cli.runner import producer_jobs, run_jobs


def add(commands: Commands) -> None:
    parser = add_command(commands, "produce", run, "run producers alone", "PRODUCER")
    add_job_options(parser)
    add_producer_options(parser)


def add_producer_options(parser: ArgumentParser) -> None:
    add_flag(parser, "--full", "read from the start, whatever the cursor says")
    add_flag(parser, "--allow-deletes", "let one full read delete any number of records")
    add_flag(parser, "--accept-older", "let one full read replace records with lower versions")


def run(arguments: Namespace) -> int:
    project = load_project(arguments)
    jobs = producer_jobs(project.producer_names(arguments.names), arguments)
    return run_jobs(project, jobs, "producers", arguments.metrics)
