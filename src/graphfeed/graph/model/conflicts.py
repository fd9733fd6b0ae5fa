"""Checks a consumer's mappings against the other consumers that the graph knows.

`graphfeed check` sees only the project's files. The graph may also hold another project, or this one under a former
name.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from graphfeed.errors import Fenced
from graphfeed.graph.model.consumer_state import ConsumerState
from graphfeed.graph.model.layout import Layout
from graphfeed.graph.model.schema import (
    MARKER,
    MEMBERSHIP,
    PARENT,
    TEAM,
    USER,
    EdgeSchema,
    NodeSchema,
    NodeType,
    RecordType,
    SchemaElement,
    node_types_of,
    of_class,
)


@dataclass
class _Writes:
    """What one consumer writes."""

    elements: list[SchemaElement]
    keys: Mapping[str, dict[str, str]]
    restricted: set[str]
    teams: str

    def record_types(self) -> list[RecordType]:
        return of_class(RecordType, self.elements)

    def record_labels(self) -> set[str]:
        return {record_type.node_type.label for record_type in self.record_types()}

    def child_labels(self) -> set[str]:
        return {element.node_type.label for element in of_class(NodeSchema, self.elements)} - self.record_labels()

    def node_types(self) -> dict[str, NodeType]:
        return {node_type.label: node_type for node_type in node_types_of(self.elements) - {MARKER}}

    def properties(self, node_type: NodeType) -> set[str]:
        nodes = of_class(NodeSchema, self.elements)
        return {name for element in nodes if element.node_type == node_type for name in element.names}

    def edges(self, record_type: RecordType) -> set[tuple[str, NodeType, NodeType, str]]:
        """The edges that the records of one type write. Edges at the teams of different projects never meet."""
        found = set()
        for edge in of_class(EdgeSchema, self.elements):
            if edge.root:
                is_its_own = getattr(edge, edge.root) == record_type.node_type
            else:
                is_its_own = record_type.node_type.label == f"-{edge.type}-"
            if is_its_own:
                found.add((edge.type, edge.source, edge.target, self.teams if TEAM in edge.node_types else ""))
        return found


def check_conflicts(
    layout: Layout, states: Mapping[str, ConsumerState], more: list[SchemaElement], one_writer: bool = False
) -> None:
    """Raise Fenced if the layout and `more` elements break one of `check`'s rules together with another consumer.

    In a graph that takes `one_writer`, two consumers cannot share any label.
    """
    ours = _Writes([*layout.elements, *more], layout.keys, layout.protected, layout.teams)
    for group, state in sorted(states.items()):
        if group == layout.group or group in layout.groups:
            continue
        elements = layout.schemas.each(id for id in state.uses if id not in layout.record_types)
        theirs = _Writes(elements, state.keys, state.protected(layout.schemas), state.teams)
        if not theirs.record_types():
            # The consumer was only renamed, and all its records are still mapped.
            continue
        for conflict in _conflicts(ours, theirs, one_writer):
            raise Fenced(f"the graph holds data of the consumer {group}, which {conflict}; {_hint(layout, group)}")


def former_record_types(layout: Layout, state: ConsumerState) -> list[RecordType]:
    """The record types that a consumer of this project has loaded, and that no mapping of the project has any more."""
    return [each for each in state.record_types(layout.schemas) if each.id not in layout.record_types]


def predecessors(layout: Layout, states: Mapping[str, ConsumerState]) -> list[str]:
    """The groups that the project no longer has, and that have loaded records which the layout now maps."""
    record_types = {record_type.id for record_type in of_class(RecordType, layout.elements)}
    former = sorted(states.keys() - layout.groups - {layout.group})
    return [group for group in former if not record_types.isdisjoint(states[group].uses)]


def problems(layout: Layout, states: Mapping[str, ConsumerState], one_writer: bool = False) -> list[str]:
    """Sentences that say why the graph differs from the project's files and sources, beyond lag and dead letters."""
    found = []
    try:
        check_conflicts(layout, states, [], one_writer)
    except Fenced as conflict:
        found.append(str(conflict))
    for group, state in sorted(states.items()):
        is_former = group.partition(".")[0] == layout.project and group not in layout.groups
        if is_former or group == layout.group:
            for record_type in former_record_types(layout, state):
                what = f"{record_type.node_type.label.strip('-')} records of the producer {record_type.producer}"
                found.append(f"the graph holds {what}, which no mapping keeps up to date; run `graphfeed prune`")
    for topic in sorted(states.get(layout.group, ConsumerState()).lost):
        hint = "run `graphfeed run --once --full`"
        found.append(f"the topic {topic} was lost, and the graph waits for a full read of its source; {hint}")
    return found


def _hint(layout: Layout, group: str) -> str:
    project = group.partition(".")[0]
    if project == layout.project:
        return "the project no longer has that consumer, so run `graphfeed prune`"
    former = f"if {project} is a former name of this project, run `graphfeed prune --project {project}`"
    return f"{former}; if it is another project, use another label here"


def _conflicts(ours: _Writes, theirs: _Writes, one_writer: bool) -> Iterator[str]:
    if one_writer:
        for label in sorted(ours.node_types().keys() & theirs.node_types().keys()):
            yield f"also writes {label}, and this graph takes one writer"
    yield from _key_conflicts(ours, theirs)
    for record_type in ours.record_types():
        for other in theirs.record_types():
            if other.node_type == record_type.node_type and (overlap := _overlap(ours, record_type, theirs, other)):
                yield f"also writes {overlap} on {record_type.node_type.label.strip('-')}"
    yield from _child_conflicts(ours, theirs)
    yield from _child_conflicts(theirs, ours)


def _key_conflicts(ours: _Writes, theirs: _Writes) -> Iterator[str]:
    node_types = ours.node_types()
    for other in sorted(node_types_of(theirs.elements)):
        label = other.label
        if label not in node_types:
            continue
        if other != node_types[label]:
            names = ("its parent" if column == PARENT else column.name for column in other.key)
            yield f"keys {label} in another way, by {' and '.join(names)}"
        elif label in ours.keys and theirs.keys.get(label, ours.keys[label]) != ours.keys[label]:
            yield f"keys {label} by another type, {' and '.join(theirs.keys[label].values())}"


def _child_conflicts(owner: _Writes, other: _Writes) -> Iterator[str]:
    children = owner.child_labels()
    for label in sorted(children & other.record_labels()):
        yield f"disagrees on whether {label} nodes are records or owned children"
    for edge in of_class(EdgeSchema, owner.elements):
        if edge.root and edge.other.label in children:
            parent = getattr(edge, edge.root).label
            if parent in other.restricted and parent not in owner.restricted:
                yield f"disagrees on whether {parent} has `access`, so its children would lack its readers"


def _overlap(ours: _Writes, record_type: RecordType, theirs: _Writes, other: RecordType) -> str | None:
    """Names something that both record types write for a record of the same key."""
    node_type = record_type.node_type
    if node_type == TEAM and ours.teams != theirs.teams:
        return None
    if node_type.label in ours.restricted & theirs.restricted:
        return "`access`"
    properties, edges = ours.properties(node_type), ours.edges(record_type)
    if names := properties & theirs.properties(node_type):
        return f'the property "{min(names)}"'
    common_edges = edges & theirs.edges(other)
    # The members that different producers list add up. The same producer may be this project under a former name.
    if record_type.producer != other.producer:
        common_edges = {edge for edge in common_edges if (edge[0], edge[2]) != (MEMBERSHIP, TEAM)}
    if common_edges:
        return f"{min(common_edges)[0]} edges"
    linked = {end.label for _, source, target, _ in edges for end in (source, target)}
    if labels := linked & ours.child_labels() & theirs.child_labels():
        return f"{min(labels)} children"
    # What a Python mapping writes is not known before it runs, so only the producer's name can show an overlap.
    if record_type.producer == other.producer and not (properties or edges) and node_type not in (USER, TEAM):
        return f"the records of a producer {record_type.producer}"
    return None
