import logging
from argparse import Namespace

from graphfeed.cli.common import Commands, add_command, add_flag, load_project, positive
from graphfeed.cli.display import json_lines, shorten, table
lazy from graphfeed.ops.search.searcher import search

log = logging.getLogger(__name__)


def add(commands: Commands) -> None:
    parser = add_command(commands, "search", run, "search the graph as one user, by words and by meaning")
    parser.add_argument("text")
    parser.add_argument("--as", dest="login", help="default: nobody, who reads only what is public")
    parser.add_argument("--limit", type=positive, default=10, metavar="N")
    add_flag(parser, "--json", "print JSON Lines")


def run(arguments: Namespace) -> None:
    hits = search(load_project(arguments), arguments.text, arguments.login, arguments.limit)
    if arguments.json:
        json_lines(hit._asdict() for hit in hits)
    elif hits:
        header = ["score", "label", "properties"]
        rows = [[round(hit.score, 2), hit.label, _brief(hit.properties)] for hit in hits]
        # A passage that is a whole short property is in the table already.
        if any(hit.passage not in _brief(hit.properties).values() for hit in hits):
            header.insert(2, "passage")
            for row, hit in zip(rows, hits, strict=True):
                row.insert(2, shorten(hit.passage, 200))
        table(header, rows)
    else:
        log.info("nothing that this user may read matches")


def _brief(properties: dict[str, object]) -> dict[str, object]:
    return {name: shorten(value, 80) if isinstance(value, str) else value for name, value in sorted(properties.items())}
