"""Finds the parts of a mapping that a Curiosity workspace cannot store."""

from collections.abc import Iterator

from graphfeed.config.base import Location
from graphfeed.config.consumer import Mapping
from graphfeed.config.project import Project
from graphfeed.errors import ProjectError
from graphfeed.graph.backends.curiosity.names import ACCOUNT_FIELDS, ACCOUNTS, grants_reading
from graphfeed.graph.mapping.checks import edges_in
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.schema import (
    INHERITS,
    MARKER,
    MEMBERSHIP,
    TEAM,
    USER,
    EdgeSchema,
    NodeSchema,
    PropertySchema,
    SchemaElement,
    node_types_of,
)

_NO_ACCESS = "Curiosity's users and teams cannot be restricted; drop `access`"
_NO_INHERITANCE = "Curiosity cannot enforce `inherit`; give each record its own `users` and `teams`"
_ACCOUNT_LABELS = {node_type.label for node_type in ACCOUNTS}


def why_unsupported(element: SchemaElement) -> str | None:
    """Return why a workspace cannot store a schema element, and how to fix that, or None if it can."""
    if isinstance(element, EdgeSchema):
        if element.type == INHERITS and element.is_from_access:
            return _NO_INHERITANCE
        if (element.type, element.source, element.target) == (MEMBERSHIP, TEAM, TEAM):
            return "Curiosity's teams do not nest; list all members of each team"
        if element.columns:
            return f"Curiosity's edges have no properties; drop those of {element.type}, or put them on an owned node"
        if grants_reading(element) and element.target in ACCOUNTS:
            return _NO_ACCESS
    if isinstance(element, NodeSchema) and element.labels:
        return f"a node in Curiosity has one type; drop the second label of {element.node_type.label}"
    if isinstance(element, PropertySchema) and element.node_type in ACCOUNTS:
        names, allowed = set(element.names), ACCOUNT_FIELDS[element.node_type]
        if extra := names.difference(allowed):
            fix = f'rename or drop "{min(extra)}"'
            return f"a {element.node_type.label} in Curiosity has only {', '.join(allowed)}; {fix}"
        if element.node_type == USER and names and "email" not in names:
            return 'Curiosity stores a User\'s names only with an email; set "email" too'
    return None


def check(project: Project, consumer: str, model: ProjectMappings) -> None:
    """Raise one ProjectError with a line for each thing in the consumer's mappings that a workspace cannot store."""
    faults: list[tuple[Location, str]] = [(("graph",), fault) for fault in _other_writers(project, consumer, model)]
    for producer, mapping in project.consumer(consumer).map.items():
        for element in model.mappers[producer].elements:
            if fault := why_unsupported(element):
                faults.append((("map", producer, *_locate(mapping, element)), fault))
        faults += [(("map", producer, *at), fault) for at, fault in _unsupported_options(mapping, model)]
    if faults:
        place = project.consumers[consumer].place
        raise ProjectError("\n".join(dict.fromkeys(f"{place(*at)}: {fault}" for at, fault in faults)))


def _unsupported_options(mapping: Mapping, model: ProjectMappings) -> Iterator[tuple[Location, str]]:
    if mapping.embedding:
        yield ("embedding",), "graphfeed cannot fill Curiosity's vector indexes; drop `embedding`"
    if mapping.embed:
        yield ("embed",), "graphfeed cannot fill Curiosity's vector indexes; drop `embed`"
    if mapping.access and mapping.access.inherit:
        yield ("access",), _NO_INHERITANCE
    if mapping.access and mapping.node in _ACCOUNT_LABELS:
        yield ("access",), _NO_ACCESS
    for at, edge in edges_in(mapping.edges):
        if edge.owned and edge.label in _ACCOUNT_LABELS:
            yield (*at, "owned"), "graphfeed cannot delete Curiosity's users and teams; drop `owned`"
    if name := mapping.timestamp:
        types = set()
        for element in model.layout.elements:
            if isinstance(element, PropertySchema) and element.node_type.label == mapping.node:
                types |= {column.type for column in (*element.columns, *element.node_type.key) if column.name == name}
        if types - {"timestamp", "date"}:
            yield ("timestamp",), f'`timestamp` needs one timestamp or date; give the field of "{name}" such a type'
        if model.layout.timestamps[mapping.node or ""] != name:
            yield ("timestamp",), f"a type has one timestamp in Curiosity; name the same one for each {mapping.node}"


def _locate(mapping: Mapping, element: SchemaElement) -> Location:
    """Find the key in the mapping's YAML that makes an element which a workspace cannot store."""
    if isinstance(element, EdgeSchema):
        if element.type == MEMBERSHIP and not element.columns:
            return ("edges",) if mapping.node else ("edge",)
        if not element.columns:
            return ("access",)
        edges = [at for at, edge in edges_in(mapping.edges) if edge.type == element.type and edge.properties]
        return (*edges[0], "properties") if edges else ("properties",)
    assert isinstance(element, PropertySchema)
    setters = [((), mapping.node, mapping.set), *((at, edge.label, edge.set) for at, edge in edges_in(mapping.edges))]
    setters += [((side,), end.node, end.set) for side, end in (("from", mapping.from_), ("to", mapping.to)) if end]
    for at, label, properties in setters:
        if label == element.node_type.label and all(column.name in properties for column in element.columns):
            return (*at, "set")
    return ()


def _other_writers(project: Project, consumer: str, model: ProjectMappings) -> Iterator[str]:
    """Two consumers are two writers, and would overwrite each other's bookkeeping on a node that they share."""
    for other in project.usable_consumers(consumer):
        if other != consumer and project.consumer(other).graph == "curiosity":
            shared = _labels(model) & _labels(ProjectMappings(project, other))
            in_python = any(each.python for name in (consumer, other) for each in project.consumer(name).map.values())
            if shared or in_python:
                what = f"also writes {min(shared)}" if shared else "may write the same labels, given a Python mapping"
                yield f"the consumer {other} {what}, and Curiosity takes one writer; merge the two"


def _labels(model: ProjectMappings) -> set[str]:
    return {node_type.label for node_type in node_types_of(model.layout.elements) - {MARKER}}
