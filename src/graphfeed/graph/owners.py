"""Holds a consumer's mappings against the other owners that the graph knows.

`check` sees only the project's files. The graph may also hold another project, or this one under a former name.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from graphfeed.errors import Fenced
from graphfeed.graph.base import Layout
from graphfeed.graph.mappings import Mappings
from graphfeed.graph.shapes import (
    MARKER,
    PARENT,
    SHAPES,
    TEAM,
    USER,
    EdgeShape,
    Kind,
    NodeShape,
    Owner,
    Shape,
    kinds_in,
)


@dataclass
class _Writes:
    """What one consumer writes."""

    shapes: list[Shape]
    keys: Mapping[str, dict[str, str]]
    restricted: set[str]
    teams: str

    @property
    def owners(self) -> list[Owner]:
        return [shape for shape in self.shapes if isinstance(shape, Owner)]

    def kinds(self) -> dict[str, Kind]:
        return {kind.label: kind for shape in self.shapes for kind in kinds_in(shape) if kind != MARKER}

    def children(self) -> set[str]:
        records = {owner.kind.label for owner in self.owners}
        return {shape.kind.label for shape in self.shapes if isinstance(shape, NodeShape)} - records

    def properties(self, kind: Kind) -> set[str]:
        nodes = [shape for shape in self.shapes if isinstance(shape, NodeShape) and shape.kind == kind]
        return {column.name for shape in nodes for column in shape.columns}

    def edges(self, owner: Owner) -> set[tuple[str, Kind, Kind, str]]:
        """The edges of the owner's records. Those with the teams of different projects never meet."""
        found = set()
        for shape in self.shapes:
            if not isinstance(shape, EdgeShape):
                continue
            home = getattr(shape, shape.home) if shape.home else None
            if home == owner.kind or (home is None and owner.kind.label == f"-{shape.type}-"):
                found.add((shape.type, shape.source, shape.target, self.teams if TEAM in kinds_in(shape) else ""))
        return found


def check_owners(
    layout: Layout, consumers: Mapping[str, Mappings], more: list[Shape], one_writer: bool = False
) -> None:
    """Raise Fenced if the layout, with `more` shapes, breaks one of `check`'s rules together with another consumer.

    In a graph that takes `one_writer`, two consumers cannot share any label.
    """
    ours = _Writes([*layout.shapes, *more], layout.keys, layout.protected, layout.teams)
    for group, stored in sorted(consumers.items()):
        if group == layout.group or group in layout.groups:
            continue
        shapes = [SHAPES[id] for id in stored.uses if id not in layout.owners]
        theirs = _Writes(shapes, stored.keys, stored.protected(), stored.teams)
        # A consumer that has only been renamed has left no owner behind.
        for conflict in _conflicts(ours, theirs, one_writer) if theirs.owners else ():
            raise Fenced(f"the graph holds data of the consumer {group}, which {conflict}; {_fix(layout, group)}")


def former_owners(layout: Layout, stored: Mappings) -> list[Owner]:
    """The owners that a consumer of this project has loaded, and that no mapping of the project has any more."""
    shapes = [SHAPES[id] for id in stored.uses if id not in layout.owners]
    return [shape for shape in shapes if isinstance(shape, Owner)]


def predecessors(layout: Layout, consumers: Mapping[str, Mappings]) -> list[str]:
    """The groups that the project no longer has, and that have loaded records which the layout now maps."""
    owners = {shape.id for shape in layout.shapes if isinstance(shape, Owner)}
    former = sorted(consumers.keys() - layout.groups - {layout.group})
    return [group for group in former if not owners.isdisjoint(consumers[group].uses)]


def problems(layout: Layout, consumers: Mapping[str, Mappings], one_writer: bool = False) -> list[str]:
    """Why the graph differs from what the project's files and sources say, beyond lag and dead letters."""
    found = []
    try:
        check_owners(layout, consumers, [], one_writer)
    except Fenced as conflict:
        found.append(str(conflict))
    for group, stored in sorted(consumers.items()):
        is_former = group.partition(".")[0] == layout.project and group not in layout.groups
        for owner in former_owners(layout, stored) if is_former or group == layout.group else ():
            what = f"{owner.kind.label.strip('-')} records of the producer {owner.producer}"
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
    for label in sorted(ours.kinds().keys() & theirs.kinds().keys()) if one_writer else ():
        yield f"also writes {label}, and this graph takes one writer"
    yield from _key_conflicts(ours, theirs)
    for owner in ours.owners:
        label = owner.kind.label.strip("-")
        for other in theirs.owners:
            if other.kind == owner.kind and (overlap := _overlap(ours, owner, theirs, other)):
                yield f"also writes {overlap} on {label}"
    for first, second in (ours, theirs), (theirs, ours):
        for label in sorted(first.children() & {owner.kind.label for owner in second.owners}):
            yield f"disagrees on whether {label} nodes are records or owned children"
        for shape in first.shapes:
            if isinstance(shape, EdgeShape) and shape.home and shape.other.label in first.children():
                parent = getattr(shape, shape.home).label
                if parent in second.restricted and parent not in first.restricted:
                    yield f"disagrees on whether {parent} has `access`, so its children would lack its readers"


def _key_conflicts(ours: _Writes, theirs: _Writes) -> Iterator[str]:
    kinds = ours.kinds()
    for other in sorted({kind for shape in theirs.shapes for kind in kinds_in(shape)}):
        label = other.label
        if label not in kinds:
            continue
        if other != kinds[label]:
            names = ("its parent" if column == PARENT else column.name for column in other.key)
            yield f"keys {label} in another way, by {' and '.join(names)}"
        elif label in ours.keys and theirs.keys.get(label, ours.keys[label]) != ours.keys[label]:
            yield f"keys {label} by another type, {' and '.join(theirs.keys[label].values())}"


def _overlap(ours: _Writes, owner: Owner, theirs: _Writes, other: Owner) -> str | None:
    """Something that both owners write for a record of the same key."""
    kind = owner.kind
    if kind == TEAM and ours.teams != theirs.teams:
        return None
    if kind.label in ours.restricted & theirs.restricted:
        return "`access`"
    properties, edges = ours.properties(kind), ours.edges(owner)
    for name in sorted(properties & theirs.properties(kind)):
        return f'the property "{name}"'
    for edge in sorted(edges & theirs.edges(other)):
        return f"{edge[0]} edges"
    children = ours.children() & theirs.children()
    for label in sorted(children & {end.label for _, source, target, _ in edges for end in (source, target)}):
        return f"{label} children"
    # What a Python mapping writes is not known before it runs, so only the producer's name tells.
    if owner.producer == other.producer and not (properties or edges) and kind not in (USER, TEAM):
        return f"the records of a producer {owner.producer}"
    return None
