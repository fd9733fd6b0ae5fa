"""Exports the nodes of one label as rows."""

from pathlib import Path

from graphfeed.config.base import unknown
from graphfeed.config.project import Project
from graphfeed.errors import ProjectError
from graphfeed.graph.backends import registry
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.inspection import Inspector
from graphfeed.graph.model.schema import PropertySchema
from graphfeed.ops.export.output import opened, write_csv, write_jsonl

WRITERS = {"csv": write_csv, "jsonl": write_jsonl}


def export_label(project: Project, graph: Inspector, label: str, format: str, output: Path | None) -> int:
    """Write each node's key and properties, without graphfeed's own. Returns the number of nodes."""
    mapped = _mapped_properties(project)
    labels = sorted(name for name in {*mapped, *graph.labels()} if not name.startswith("_"))
    if label not in labels:
        raise ProjectError(unknown("label", label, [*labels, "catalog", "osi"]))
    names = dict.fromkeys(mapped.get(label, []) + graph.property_names(label))
    header = [name for name in names if not name.startswith("_")]
    with opened(output) as file:
        return WRITERS[format](file, header, graph.rows(label, header))


def _mapped_properties(project: Project) -> dict[str, list[str]]:
    """By label: its key, and then the properties that YAML mappings set."""
    mapped: dict[str, list[str]] = {}
    for consumer in project.usable_consumers():
        if not registry.can_inspect(project, consumer):
            continue
        for element in ProjectMappings(project, consumer).layout.elements:
            for node_type in element.node_types:
                mapped.setdefault(node_type.label, node_type.key_names)
            if isinstance(element, PropertySchema):
                mapped[element.node_type.label] += element.names
    return mapped
