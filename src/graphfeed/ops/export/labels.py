"""The nodes of one label, as rows."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from graphfeed.config.base import unknown
from graphfeed.config.project import Project
from graphfeed.errors import ProjectError
from graphfeed.graph.backends.neo4j.connection import Connection
from graphfeed.graph.backends.neo4j.cypher import quote
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.schema import NodeSchema, SharedSchema, node_types_in
from graphfeed.ops.export.output import opened, write_csv, write_jsonl

WRITERS = {"csv": write_csv, "jsonl": write_jsonl}


def stream(connection: Connection, statement: str) -> Iterator[Sequence[Any]]:
    """A statement's rows, fetched as they are needed."""
    with connection.transaction() as transaction:
        yield from transaction.run(statement)


def export_label(project: Project, connection: Connection, label: str, format: str, output: Path | None) -> int:
    """Write each node's key and properties, without the bookkeeping. Returns the number of nodes."""
    known = _mapped(project)
    for (stored,) in connection.ask("CALL db.labels()"):
        known.setdefault(stored, [])
    labels = sorted(name for name in known if not name.startswith(("_", "-")))
    if label not in labels:
        raise ProjectError(unknown("label", label, [*labels, "catalog", "osi"]))
    nodes = f"MATCH (n:{quote(label)})"
    found = [name for (name,) in connection.ask(f"{nodes} UNWIND keys(n) AS name RETURN DISTINCT name ORDER BY name")]
    header = [name for name in dict.fromkeys(known[label] + found) if not name.startswith("_")]
    values = ", ".join(f"n.{quote(name)}" for name in header)
    with opened(output) as file:
        return WRITERS[format](file, header, (row for (row,) in stream(connection, f"{nodes} RETURN [{values}]")))


def _mapped(project: Project) -> dict[str, list[str]]:
    """By label: its key, then the properties that YAML mappings set."""
    mapped: dict[str, list[str]] = {}
    for consumer in project.usable_consumers():
        if project.consumer(consumer).graph != "neo4j":
            continue
        for element in ProjectMappings(project, consumer).layout.elements:
            for node_type in node_types_in(element):
                mapped.setdefault(node_type.label, [column.name for column in node_type.key])
            if isinstance(element, NodeSchema | SharedSchema):
                mapped[element.node_type.label] += [column.name for column in element.columns]
    return mapped
