from argparse import Namespace
from contextlib import closing

from graphfeed.cli.common import Commands, add_command, add_flag
from graphfeed.cli.display import json_lines, table
lazy from graphfeed.graph.backends import registry
lazy from graphfeed.ops.init.scaffold import project_in


def add(commands: Commands) -> None:
    parser = add_command(commands, "query", run, "run a Cypher statement")
    parser.add_argument("cypher")
    add_flag(parser, "--write", "allow it to change the graph")
    add_flag(parser, "--json", "print JSON Lines")


def run(arguments: Namespace) -> None:
    """Works outside a project too, since the variables alone can name the server."""
    project = project_in(arguments.folder)
    with closing(registry.inspect(project)) as graph, graph.query(arguments.cypher, arguments.write) as (names, rows):
        if arguments.json:
            json_lines(rows)
        elif names:
            table(names, (list(row.values()) for row in rows))
