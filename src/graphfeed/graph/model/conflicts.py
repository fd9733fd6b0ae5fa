"""Holds a consumer's mappings against the other owners that the graph knows.

`check` sees only the project's files. The graph may also hold another project, or this one under a former name.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from graphfeed.errors import Fenced
from graphfeed.graph.model.consumer_state import ConsumerState
from graphfeed.graph.model.layout import Layout
from graphfeed.graph.model.schema import (
    ELEMENTS,
    MARKER,
    PARENT,
    TEAM,
    USER,
    EdgeSchema,
    NodeSchema,
    NodeType,
    RecordType,
    SchemaElement,
    node_types_in,
)


@dataclass
class _Writes:
    """What one consumer writes."""

    elements: list[SchemaElement]
    keys: Mapping[str, dict[str, str]]
    restricted: set[str]
    teams: str

    @property
    def record_types(self) -> list[RecordType]:
        return [element for element in self.elements if isinstance(element, RecordType)]

    def node_types(self) -> dict[str, NodeType]:
        return {
            node_type.label: node_type
            for element in self.elements
            for node_type in node_types_in(element)
            if node_type != MARKER
        }

    def children(self) -> set[str]:
        records = {record_type.node_type.label for record_type in self.record_types}
        return {element.node_type.label for element in self.elements if isinstance(element, NodeSchema)} - records

    def properties(self, node_type: NodeType) -> set[str]:
        nodes = [
            element for element in self.elements if isinstance(element, NodeSchema) and element.node_type == node_type
        ]
        return {column.name for element in nodes for column in element.columns}

    def edges(self, record_type: RecordType) -> set[tuple[str, NodeType, NodeType, str]]:
        """The edges of the owner's records. Those with the teams of different projects never meet."""
        found = set()
        for element in self.elements:
            if not isinstance(element, EdgeSchema):
                continue
            root = getattr(element, element.root) if element.root else None
            if root == record_type.node_type or (root is None and record_type.node_type.label == f"-{element.type}-"):
                found.add(
                    (element.type, element.source, element.target, self.teams if TEAM in node_types_in(element) else "")
                )
        return found


def check_record_types(
    layout: Layout, consumers: Mapping[str, ConsumerState], more: list[SchemaElement], one_writer: bool = False
) -> None:
    """Raise Fenced if the layout, with `more` shapes, breaks one of `check`'s rules together with another consumer.

    In a graph that takes `one_writer`, two consumers cannot share any label.
    """
    ours = _Writes([*layout.elements, *more], layout.keys, layout.protected, layout.teams)
    for group, stored in sorted(consumers.items()):
        if group == layout.group or group in layout.groups:
            continue
        elements = [ELEMENTS[id] for id in stored.uses if id not in layout.record_types]
        theirs = _Writes(elements, stored.keys, stored.protected(), stored.teams)
        # A consumer that has only been renamed has left no owner behind.
        for conflict in _conflicts(ours, theirs, one_writer) if theirs.record_types else ():
            raise Fenced(f"the graph holds data of the consumer {group}, which {conflict}; {_fix(layout, group)}")


def former_record_types(layout: Layout, stored: ConsumerState) -> list[RecordType]:
    """The owners that a consumer of this project has loaded, and that no mapping of the project has any more."""
    elements = [ELEMENTS[id] for id in stored.uses if id not in layout.record_types]
    return [element for element in elements if isinstance(element, RecordType)]


def predecessors(layout: Layout, consumers: Mapping[str, ConsumerState]) -> list[str]:
    """The groups that the project no longer has, and that have loaded records which the layout now maps."""
    record_types = {element.id for element in layout.elements if isinstance(element, RecordType)}
    former = sorted(consumers.keys() - layout.groups - {layout.group})
    return [group for group in former if not record_types.isdisjoint(consumers[group].uses)]


def problems(layout: Layout, consumers: Mapping[str, ConsumerState], one_writer: bool = False) -> list[str]:
    """Why the graph differs from what the project's files and sources say, beyond lag and dead letters."""
    found = []
    try:
        check_record_types(layout, consumers, [], one_writer)
    except Fenced as conflict:
        found.append(str(conflict))
    for group, stored in sorted(consumers.items()):
        is_former = group.partition(".")[0] == layout.project and group not in layout.groups
        for record_type in former_record_types(layout, stored) if is_former or group == layout.group else ():
            what = f"{record_type.node_type.label.strip('-')} records of the producer {record_type.producer}"
            found.append(f"the graph holds {what}, which no mapping keeps up to date; run `graphfeed prune`")
    for topic in sorted(consumers[layout.group].lost) if layout.group in consumers else ():
        fix = "run `graphfeed run --once --full`"
        found.append(f"the topic {topic} was lost, and the graph waits for a full read of its source; {fix}")
    return found


def _fix(layout: Layout, group: str) -> str:
    project = group.partition(".")[0]
    if project == layout.project:
        return "the project no longer has that consumer, so run `graphfeed prune`"
    former = f"if {project} is a former name of this project, run `graphfeed prune --project {project}`"
    return f"{former}; if it is another project, use another label here"


def _conflicts(ours: _Writes, theirs: _Writes, one_writer: bool) -> Iterator[str]:
    for label in sorted(ours.node_types().keys() & theirs.node_types().keys()) if one_writer else ():
        yield f"also writes {label}, and this graph takes one writer"
    yield from _key_conflicts(ours, theirs)
    for record_type in ours.record_types:
        label = record_type.node_type.label.strip("-")
        for other in theirs.record_types:
            if other.node_type == record_type.node_type and (overlap := _overlap(ours, record_type, theirs, other)):
                yield f"also writes {overlap} on {label}"
    for first, second in (ours, theirs), (theirs, ours):
        for label in sorted(first.children() & {record_type.node_type.label for record_type in second.record_types}):
            yield f"disagrees on whether {label} nodes are records or owned children"
        for element in first.elements:
            if isinstance(element, EdgeSchema) and element.root and element.other.label in first.children():
                parent = getattr(element, element.root).label
                if parent in second.restricted and parent not in first.restricted:
                    yield f"disagrees on whether {parent} has `access`, so its children would lack its readers"


def _key_conflicts(ours: _Writes, theirs: _Writes) -> Iterator[str]:
    node_types = ours.node_types()
    for other in sorted({node_type for element in theirs.elements for node_type in node_types_in(element)}):
        label = other.label
        if label not in node_types:
            continue
        if other != node_types[label]:
            names = ("its parent" if column == PARENT else column.name for column in other.key)
            yield f"keys {label} in another way, by {' and '.join(names)}"
        elif label in ours.keys and theirs.keys.get(label, ours.keys[label]) != ours.keys[label]:
            yield f"keys {label} by another type, {' and '.join(theirs.keys[label].values())}"


def _overlap(ours: _Writes, record_type: RecordType, theirs: _Writes, other: RecordType) -> str | None:
    """Something that both owners write for a record of the same key."""
    node_type = record_type.node_type
    if node_type == TEAM and ours.teams != theirs.teams:
        return None
    if node_type.label in ours.restricted & theirs.restricted:
        return "`access`"
    properties, edges = ours.properties(node_type), ours.edges(record_type)
    for name in sorted(properties & theirs.properties(node_type)):
        return f'the property "{name}"'
    for edge in sorted(edges & theirs.edges(other)):
        return f"{edge[0]} edges"
    children = ours.children() & theirs.children()
    for label in sorted(children & {end.label for _, source, target, _ in edges for end in (source, target)}):
        return f"{label} children"
    # What a Python mapping writes is not known before it runs, so only the producer's name tells.
    if record_type.producer == other.producer and not (properties or edges) and node_type not in (USER, TEAM):
        return f"the records of a producer {record_type.producer}"
    return None
