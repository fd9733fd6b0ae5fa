from argparse import Namespace

from graphfeed.cli.common import Commands, add_command
from graphfeed.cli.display import table


def add(commands: Commands) -> None:
    add_command(commands, "demo", run, "run the news example end to end")


def run(arguments: Namespace) -> None:
    from graphfeed.demo.story import run_demo

    run_demo(arguments.folder, table)
