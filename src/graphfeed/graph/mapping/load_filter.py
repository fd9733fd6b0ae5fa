"""Which labels and types a load is asked to write."""

from collections.abc import Iterable

from graphfeed.config.base import unknown
from graphfeed.config.project import Project
from graphfeed.errors import ProjectError
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.changes import LoadFilter
from graphfeed.graph.model.schema import EdgeSchema, node_types_in


def check_load_filter(project: Project, consumers: Iterable[str], load_filter: LoadFilter) -> None:
    """Refuse a name that none of the consumers writes. What a Python mapping writes is not known before it runs."""
    elements = []
    for name in consumers:
        if any(mapping.python for mapping in project.consumer(name).map.values()):
            return
        elements += ProjectMappings(project, name).layout.elements
    labels = {
        node_type.label
        for element in elements
        for node_type in node_types_in(element)
        if not node_type.label.startswith(("_", "-"))
    }
    types = {element.type for element in elements if isinstance(element, EdgeSchema)}
    for what, given, known in (("label", load_filter.labels, labels), ("relationship type", load_filter.types, types)):
        for name in sorted((given or set()) - known):
            raise ProjectError(unknown(what, name, sorted(known)))
