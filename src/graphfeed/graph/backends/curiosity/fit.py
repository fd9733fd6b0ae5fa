"""What a workspace cannot hold."""

from collections.abc import Iterator

from graphfeed.config.base import Location
from graphfeed.config.consumer import Mapping
from graphfeed.config.project import Project
from graphfeed.errors import ProjectError
from graphfeed.graph.backends.curiosity.names import ACCOUNT_FIELDS, ACCOUNTS, grants_reading
from graphfeed.graph.mapping.compiler import ProjectMappings, edges_in
from graphfeed.graph.model.schema import (
    MARKER,
    USER,
    EdgeSchema,
    NodeSchema,
    SchemaElement,
    SharedSchema,
    node_types_in,
)


def misfit(element: SchemaElement) -> str | None:
    """Why a workspace cannot hold a shape, and the cure."""
    if isinstance(element, EdgeSchema):
        if element.columns:
            return f"Curiosity's edges have no properties; drop those of {element.type}, or put them on an owned node"
        if grants_reading(element) and element.target in ACCOUNTS:
            return _NO_ACCESS
    if isinstance(element, NodeSchema) and element.labels:
        return f"a node in Curiosity has one type; drop the second label of {element.node_type.label}"
    if isinstance(element, NodeSchema | SharedSchema) and element.node_type in ACCOUNTS:
        names, held = {column.name for column in element.columns}, ACCOUNT_FIELDS[element.node_type]
        for name in sorted(names.difference(held)):
            return f'a {element.node_type.label} in Curiosity has only {", ".join(held)}; rename or drop "{name}"'
        if element.node_type == USER and names and "email" not in names:
            return 'Curiosity stores a User\'s names only with an email; set "email" too'
    return None


def check(project: Project, consumer: str, model: ProjectMappings) -> None:
    """Raise one ProjectError with a line for each thing in the consumer's mappings that a workspace cannot hold."""
    faults: list[tuple[Location, str]] = list(_rivals(project, consumer, model))
    for producer, mapping in project.consumer(consumer).map.items():
        found = [
            (_place(mapping, element), fault)
            for element in model.mappers[producer].elements
            if (fault := misfit(element))
        ]
        faults += [(("map", producer, *at), fault) for at, fault in (*found, *_options(mapping, model))]
    if faults:
        place = project.consumers[consumer].place
        raise ProjectError("\n".join(dict.fromkeys(f"{place(*at)}: {fault}" for at, fault in faults)))


_NO_ACCESS = "Curiosity's users and teams cannot be restricted; drop `access`"
_ACCOUNT_LABELS = {node_type.label for node_type in ACCOUNTS}


def _options(mapping: Mapping, model: ProjectMappings) -> Iterator[tuple[Location, str]]:
    if mapping.embedding:
        yield ("embedding",), "graphfeed cannot fill Curiosity's vector indexes; drop `embedding`"
    if mapping.access and mapping.node in _ACCOUNT_LABELS:
        yield ("access",), _NO_ACCESS
    for at, edge in edges_in(mapping.edges):
        if edge.owned and edge.label in _ACCOUNT_LABELS:
            yield (*at, "owned"), "graphfeed cannot delete Curiosity's users and teams; drop `owned`"
    if name := mapping.timestamp:
        nodes = [element for element in model.layout.elements if isinstance(element, NodeSchema | SharedSchema)]
        columns = [
            c
            for element in nodes
            if element.node_type.label == mapping.node
            for c in (*element.columns, *element.node_type.key)
        ]
        if any(column.name == name and column.type not in ("timestamp", "date") for column in columns):
            yield ("timestamp",), f'`timestamp` needs one timestamp or date; give the field of "{name}" such a type'
        if model.layout.timestamps[mapping.node or ""] != name:
            yield ("timestamp",), f"a type has one timestamp in Curiosity; name the same one for each {mapping.node}"


def _place(mapping: Mapping, element: SchemaElement) -> Location:
    if isinstance(element, EdgeSchema):
        if not element.columns:
            return ("access",)
        named = [at for at, edge in edges_in(mapping.edges) if edge.type == element.type and edge.properties]
        return (*next(iter(named), ()), "properties")
    assert isinstance(element, NodeSchema | SharedSchema)
    setters = [((), mapping.node, mapping.set), *((at, edge.label, edge.set) for at, edge in edges_in(mapping.edges))]
    setters += [((side,), end.node, end.set) for side, end in (("from", mapping.from_), ("to", mapping.to)) if end]
    names = {column.name for column in element.columns}
    return next(
        ((*at, "set") for at, label, own in setters if label == element.node_type.label and names <= own.keys()), ()
    )


def _rivals(project: Project, consumer: str, model: ProjectMappings) -> Iterator[tuple[Location, str]]:
    """Two consumers are two writers, and would undo each other's counts on a node that they share."""
    for other in project.usable_consumers(consumer):
        if other != consumer and project.consumer(other).graph == "curiosity":
            shared = sorted(_labels(model) & _labels(ProjectMappings(project, other)))
            coded = any(each.python for name in (consumer, other) for each in project.consumer(name).map.values())
            if shared or coded:
                what = f"also writes {shared[0]}" if shared else "may write the same labels, given a Python mapping"
                yield ("graph",), f"the consumer {other} {what}, and Curiosity takes one writer; merge the two"


def _labels(model: ProjectMappings) -> set[str]:
    return {node_type.label for element in model.layout.elements for node_type in node_types_in(element)} - {
        MARKER.label
    }
