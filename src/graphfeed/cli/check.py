import logging
from argparse import Namespace

from graphfeed.cli.common import Commands, add_command, load_project
from graphfeed.cli.display import plural
lazy from graphfeed.ops.check import check, open_beside_restricted

log = logging.getLogger(__name__)


def add(commands: Commands) -> None:
    add_command(commands, "check", run, "validate the project, without servers", "NAME")


def run(arguments: Namespace) -> None:
    project = load_project(arguments)
    producers, consumers = project.select(arguments.names)
    check(project, producers, consumers)
    for consumer in consumers:
        for warning in open_beside_restricted(project, consumer):
            log.warning("%s", warning)
    print(f"{project.name}: {plural(len(producers), 'producer')} and {plural(len(consumers), 'consumer')}, no mistakes")
