"""export."""

import logging
from argparse import Namespace
from contextlib import closing

from graphfeed.config.project import Project
from graphfeed.errors import ProjectError
from graphfeed.graph.backends.registry import connect_neo4j

log = logging.getLogger(__name__)


def export(arguments: Namespace) -> None:
    what, output = arguments.what, arguments.output
    if (what == "osi") != (arguments.model is not None):
        raise ProjectError("`export osi` needs a model's name, and nothing else takes one: graphfeed export osi NAME")
    if what in ("catalog", "osi") and arguments.format:
        raise ProjectError(f"`export {what}` has one format; leave out --format")
    if what == "catalog" and output is None:
        raise ProjectError("a catalogue is 14 files; name their folder with --output")
    project = Project.load(arguments.folder)
    with closing(connect_neo4j(project)) as connection:
        if what == "catalog":
            from graphfeed.catalog.folder_export import export_folder

            count, unit = export_folder(connection, output), "rows"
        elif what == "osi":
            from graphfeed.catalog.osi_export import export_model

            count, unit = export_model(connection, arguments.model, output), "datasets"
        else:
            from graphfeed.ops.export.labels import export_label

            by_suffix = "jsonl" if output and output.suffix.lower() in (".jsonl", ".ndjson") else "csv"
            count, unit = export_label(project, connection, what, arguments.format or by_suffix, output), "nodes"
    log.info("exported %s %s to %s", f"{count:,}", unit, output or "standard output")
