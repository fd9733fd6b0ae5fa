"""prune."""

import sys
from argparse import Namespace

from graphfeed.cli.display import table
from graphfeed.config.project import Project
from graphfeed.errors import ProjectError
from graphfeed.ops.prune import find_leftovers
from graphfeed.ops.prune import prune as remove


def prune(arguments: Namespace) -> None:
    project = Project.load(arguments.folder)
    leftovers = find_leftovers(project, arguments.project)
    if not leftovers:
        print("nothing to prune under this project's name; for a former name, add --project NAME")
        return
    rows: list[tuple[object, ...]] = []
    for leftover in leftovers:
        for record_type, count in leftover.records.items():
            rows.append((leftover.group, record_type.producer, record_type.node_type.label.strip("-"), count))
        if not leftover.records:
            rows.append((leftover.group, "-", "-", 0))
    table(["consumer", "producer", "label", "records"], rows)
    if not arguments.yes and not _confirmed():
        raise ProjectError("nothing was removed; add --yes to remove what is listed from the graph")
    remove(project, leftovers)
    count = sum(sum(leftover.records.values()) for leftover in leftovers)
    print(f"removed {count:,} {'record' if count == 1 else 'records'} from the graph")


def _confirmed() -> bool:
    if not sys.stdin.isatty():
        return False
    try:
        return input("Remove these from the graph? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False
