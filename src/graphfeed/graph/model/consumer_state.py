"""What a graph remembers of a consumer: which mapping is current, and which came before."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from graphfeed.errors import Behind, Fenced, GraphfeedError
from graphfeed.graph.model.filters import can_be_public
from graphfeed.graph.model.layout import Extent, Layout, Progress, Stream
from graphfeed.graph.model.schema import (
    ELEMENTS,
    GRANT,
    PARENT,
    TEAM,
    EdgeSchema,
    NodeSchema,
    NodeType,
    RecordType,
    SchemaElement,
    SharedSchema,
    node_types_in,
)

FORMAT = 2

UNSCOPED = ""
"""The scope of the teams in format 1, which all projects shared."""

Task = Literal["rewrite", "resolve", "teams"]
"""Work that must be done before loading goes on.

"rewrite" writes every loaded record again. "resolve" checks the values of shared properties. "teams" says that the
rewrite restores the records of teams, which pass through their history meanwhile.
"""

_REMEMBERED = 50


class Lost(msgspec.Struct):
    """A topic that was deleted and made again after the graph had loaded from it."""

    topic_id: str
    """The new topic's."""
    unconfirmed: bool = False
    """The entries from the former topic have been marked, so the new one may be loaded."""


class ConsumerState(msgspec.Struct):
    format: int = FORMAT
    current: str = ""
    replaced: list[str] = []
    """The fingerprints of earlier mappings."""
    replayed: str = ""
    """The mapping that the whole graph is known to follow."""
    restricted: list[str] = []
    uses: dict[str, str] = {}
    """For each shape, the last mapping that used it."""
    teams: str = UNSCOPED
    former_teams: str | None = None
    """The scope that its grants and memberships are being removed from."""
    keys: dict[str, dict[str, str]] = {}
    access: dict[str, str] = {}
    """By label: a fingerprint of the `access` that the whole graph is known to follow."""
    tasks: set[Task] = set()
    lost: dict[str, Lost] = {}
    """By topic, until the graph has been compared with a full read of the source."""

    @classmethod
    def read(cls, text: str | None) -> "ConsumerState":
        stored = msgspec.json.decode(text, type=cls) if text else cls()
        if stored.format > FORMAT:
            raise GraphfeedError("the graph was loaded by a newer graphfeed; upgrade graphfeed")
        return stored

    def text(self) -> str:
        return msgspec.json.encode(self).decode()

    def adopt(self, layout: Layout, revert: bool) -> None:
        """Make `layout` the current mapping. An old deployment that restarts must not undo a new one by itself."""
        if layout.fingerprint in self.replaced and not revert:
            raise _fenced()
        if not self.current:
            self.replayed, self.teams = layout.fingerprint, layout.teams
        elif self.current != layout.fingerprint:
            others = [each for each in self.replaced if each != layout.fingerprint]
            self.replaced, self.replayed = [*others, self.current][-_REMEMBERED:], ""
        self.current, self.restricted = layout.fingerprint, sorted({*self.restricted, *layout.restricted})
        self.keys = layout.keys
        if self.replayed == self.current:
            self.access = layout.access
        if self.format == 1:
            if self.needs_rewrite():
                self.tasks |= {"rewrite", "resolve"}
            self.format = FORMAT

    def inherit(self, predecessor: "ConsumerState", layout: Layout) -> None:
        """Before a new group's first `adopt`: its records were loaded by another, which may have left work undone."""
        self.current = self.replayed = layout.fingerprint
        self.format, self.tasks, self.lost = predecessor.format, set(predecessor.tasks), dict(predecessor.lost)
        self.teams, self.former_teams = predecessor.teams, predecessor.former_teams
        self.uses = {id: self.current for id in predecessor.uses if not isinstance(ELEMENTS[id], RecordType)}

    def use(self, elements: list[SchemaElement]) -> None:
        self.uses |= {element.id: self.current for element in elements}
        self.restricted = sorted({*self.restricted, *_protected(elements)})

    def settle(self, layout: Layout) -> None:
        """A whole replay has ended. Only now does a label that lost its `access` open."""
        self.uses = {element: mapping for element, mapping in self.uses.items() if mapping == self.current}
        self.restricted = sorted(layout.restricted | _protected([ELEMENTS[id] for id in self.uses]))
        self.replayed, self.access = self.current, layout.access

    def check(self, layout: Layout) -> None:
        """Raise unless the graph still expects this mapping."""
        if layout.fingerprint in self.replaced:
            raise _fenced()
        if self.current != layout.fingerprint:
            raise Behind("the graph has lost its bookkeeping")

    def replay_due(self, layout: Layout) -> bool:
        return bool(self.current) and self.replayed != layout.fingerprint

    def in_use(self) -> list[str]:
        return [element for element, mapping in self.uses.items() if mapping == self.current]

    def outdated(self) -> list[str]:
        return [element for element, mapping in self.uses.items() if mapping != self.current]

    def shared_node_types(self) -> set[NodeType]:
        """The kinds of nodes on which the consumer sets shared properties."""
        elements = [ELEMENTS[id] for id in self.uses]
        records = {element.node_type for element in elements if isinstance(element, RecordType)}
        children = {
            element.node_type
            for element in elements
            if isinstance(element, NodeSchema) and element.node_type not in records
        }
        if all(PARENT in node_type.key for node_type in children):
            children = set()
        return children | {element.node_type for element in elements if isinstance(element, SharedSchema)}

    def protected(self) -> set[str]:
        """The labels whose readers this consumer writes."""
        elements = [ELEMENTS[id] for id in self.uses]
        granted = {
            element.target.label for element in elements if isinstance(element, EdgeSchema) and element.type == GRANT
        }
        return granted | _protected(elements) | self.access.keys()

    def needs_consumer(self, layout: Layout) -> bool:
        """Whether the consumer must run before its part of the graph is as this release and this project expect."""
        has_teams = any(TEAM in node_types_in(ELEMENTS[id]) for id in self.uses)
        return self.needs_rewrite() or (has_teams and self.teams != layout.teams)

    def needs_rewrite(self) -> bool:
        """In format 1, entries lack their shared properties, and edges the names of their records."""
        if self.format > 1:
            return "rewrite" in self.tasks
        edges = [ELEMENTS[id] for id in self.uses if isinstance(ELEMENTS[id], EdgeSchema)]
        return bool(self.shared_node_types()) or any(element.names_record for element in edges)

    def lacks_shared(self) -> bool:
        """Whether the entries of its records may lack their shared properties."""
        return self.format == 1 or {"rewrite", "resolve"} <= self.tasks

    def note_topics(self, before: dict[Stream, str], streams: Mapping[Stream, Extent]) -> None:
        """`before` has the id of the topic that each stream was last loaded from."""
        topics = {topic for topic, _ in streams}
        self.lost = {topic: lost for topic, lost in self.lost.items() if topic in topics}
        for stream, extent in streams.items():
            if before.get(stream, extent.identity) != extent.identity:
                self.lost[stream[0]] = Lost(extent.identity)


def resume(stored: Progress | None, identity: str | None, extent: Extent) -> Progress:
    """Where loading goes on. A graph that is behind the group's offsets is being rebuilt until the stream's end."""
    if stored is None or identity != extent.identity or extent.shrunk:
        return Progress(0, extent.end, 0)
    return stored._replace(until=extent.end) if stored.offset < extent.committed else stored


def rebuilding(progress: dict[Stream, Progress], committed: dict[Stream, int]) -> bool:
    """Read the group's offsets first: they never pass the graph's unless the graph has gone back."""
    reached = {stream: progress.get(stream, Progress(0, 0, 0)) for stream in committed}
    return any(each.offset < max(committed[stream], each.until) for stream, each in reached.items())


def _protected(elements: list[Any]) -> set[str]:
    return {element.node_type.label for element in elements if can_be_public(element)}


def _fenced() -> Fenced:
    cure = "start again with the newer one, or run `graphfeed replay` to go back to this one"
    return Fenced(f"fenced: a newer mapping has replaced this consumer's; {cure}")
