from argparse import Namespace

from graphfeed.cli.common import Commands, add_command, add_job_options, load_project
from graphfeed.cli.consume import add_consumer_options
from graphfeed.cli.produce import add_producer_options
lazy from graphfeed.cli.runner import consumer_jobs, producer_jobs, run_jobs


def add(commands: Commands) -> None:
    parser = add_command(commands, "run", run, "run consumers and the producers they read", "CONSUMER")
    add_job_options(parser)
    add_producer_options(parser)
    add_consumer_options(parser)


def run(arguments: Namespace) -> int:
    project = load_project(arguments)
    consumers = project.consumer_names(arguments.names)
    jobs = producer_jobs(project.producers_of(consumers), arguments) + consumer_jobs(project, consumers, arguments)
    needed_servers = ["kafka", *{project.consumer(name).graph for name in consumers}]
    return run_jobs(project, jobs, "consumers", arguments.metrics, needed_servers)
