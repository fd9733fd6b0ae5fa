import logging
from argparse import Namespace
from contextlib import closing
from pathlib import Path

from graphfeed.cli.common import Commands, add_command, load_project
from graphfeed.errors import ProjectError
lazy from graphfeed.catalog.folder_export import export_folder
lazy from graphfeed.catalog.osi_export import export_model
lazy from graphfeed.graph.backends import registry
lazy from graphfeed.ops.export import export_label

log = logging.getLogger(__name__)


def add(commands: Commands) -> None:
    parser = add_command(commands, "export", run, "write a label, the catalogue or an OSI model to files")
    parser.add_argument("what", metavar="LABEL|catalog|osi")
    parser.add_argument("model", nargs="?", metavar="MODEL", help="with osi: the model's name")
    parser.add_argument("-o", "--output", type=Path, help="a file, or a folder for catalog; default: standard output")
    parser.add_argument("--format", choices=["csv", "jsonl"], help="of a label; default: the file's suffix, or csv")


def run(arguments: Namespace) -> None:
    what, output = arguments.what, arguments.output
    if (what == "osi") != (arguments.model is not None):
        raise ProjectError("`export osi` needs a model's name, and nothing else takes one: graphfeed export osi NAME")
    if what in ("catalog", "osi") and arguments.format:
        raise ProjectError(f"`export {what}` has one format; leave out --format")
    if what == "catalog" and output is None:
        raise ProjectError("a catalogue is 14 files; name their folder with --output")
    project = load_project(arguments)
    with closing(registry.inspect(project)) as graph:
        if what == "catalog":
            count, unit = export_folder(graph, output), "rows"
        elif what == "osi":
            count, unit = export_model(graph, arguments.model, output), "datasets"
        else:
            by_suffix = "jsonl" if output and output.suffix.lower() in (".jsonl", ".ndjson") else "csv"
            count, unit = export_label(project, graph, what, arguments.format or by_suffix, output), "nodes"
    log.info("exported %s %s to %s", f"{count:,}", unit, output or "standard output")
