"""Checks the labels and edge types that a filtered load is asked to write."""

from collections.abc import Iterable

from graphfeed.config.base import unknown
from graphfeed.config.project import Project
from graphfeed.errors import ProjectError
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.changes import LoadFilter
from graphfeed.graph.model.schema import EdgeSchema, node_types_of, of_class


def check_load_filter(project: Project, consumers: Iterable[str], load_filter: LoadFilter) -> None:
    """Refuse a name that none of the consumers writes. What a Python mapping writes is not known before it runs."""
    elements = []
    for name in consumers:
        if any(mapping.python for mapping in project.consumer(name).map.values()):
            return
        elements += ProjectMappings(project, name).layout.elements
    labels = {node_type.label for node_type in node_types_of(elements) if not node_type.label.startswith("_")}
    types = {edge.type for edge in of_class(EdgeSchema, elements)}
    for what, given, known in (("label", load_filter.labels, labels), ("relationship type", load_filter.types, types)):
        if given and given - known:
            raise ProjectError(unknown(what, min(given - known), sorted(known)))
