from argparse import Namespace

from graphfeed.cli.common import Commands, add_command
from graphfeed.cli.display import table
lazy from graphfeed.demo.run import run_demo


def add(commands: Commands) -> None:
    add_command(commands, "demo", run, "run the news example end to end")


def run(arguments: Namespace) -> None:
    run_demo(arguments.folder, table)
