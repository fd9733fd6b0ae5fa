import sys
from argparse import Namespace

from graphfeed.cli.common import Commands, add_command, add_flag, load_project
from graphfeed.cli.display import plural, table
from graphfeed.errors import ProjectError
lazy from graphfeed.ops.prune import find_leftovers, prune


def add(commands: Commands) -> None:
    parser = add_command(commands, "prune", run, "remove the records of former producers and consumers")
    parser.add_argument("--project", metavar="NAME", help="remove those of this former name of the project instead")
    add_flag(parser, "--yes", "remove them without asking")


def run(arguments: Namespace) -> None:
    project = load_project(arguments)
    leftovers = find_leftovers(project, arguments.project)
    if not leftovers:
        print("nothing to prune under this project's name; for a former name, add --project NAME")
        return
    rows = []
    for leftover in leftovers:
        for record_type, count in leftover.records.items():
            rows.append((leftover.group, record_type.producer, record_type.node_type.label.strip("-"), count))
        if not leftover.records:
            rows.append((leftover.group, "-", "-", 0))
    table(["consumer", "producer", "label", "records"], rows)
    if not arguments.yes and not _confirmed():
        raise ProjectError("nothing was removed; add --yes to remove what is listed from the graph")
    prune(project, leftovers)
    print(f"removed {plural(sum(count for *_, count in rows), 'record')} from the graph")


def _confirmed() -> bool:
    try:
        return sys.stdin.isatty() and input("Remove these from the graph? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False
