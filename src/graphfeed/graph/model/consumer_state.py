"""What a graph stores of a consumer: which mapping is current, which came before, and what work is still to do."""

from collections.abc import Mapping
from typing import Literal

import msgspec

from graphfeed.errors import Behind, Fenced, GraphfeedError
from graphfeed.graph.model.layout import Layout
from graphfeed.graph.model.progress import Partition, PartitionInfo
from graphfeed.graph.model.schema import (
    PARENT,
    TEAM,
    EdgeSchema,
    NodeSchema,
    NodeType,
    RecordType,
    SchemaElement,
    SharedSchema,
    can_be_public,
    node_types_of,
    of_class,
)
from graphfeed.graph.model.schema_table import SchemaTable

FORMAT = 2

UNSCOPED = ""
"""The scope of the teams in format 1, which all projects shared."""

Task = Literal["rewrite", "resolve", "teams"]
"""Work that must be done before loading goes on.

"rewrite" writes every loaded record again. "resolve" checks the values of shared properties. "teams" says that the
rewrite restores the records of teams, so that memberships show their history until it ends.
"""

_REPLACED_KEPT = 50
_REPLACED = (
    "fenced: a newer mapping has replaced this consumer's; "
    "start again with the newer one, or run `graphfeed replay` to go back to this one"
)


class LostTopic(msgspec.Struct):
    """A topic that was deleted and created again after the graph had loaded from it."""

    topic_id: str
    """The id of the new topic."""
    unconfirmed: bool = False
    """The record states from the former topic have been marked, so the new topic may be loaded."""


class ConsumerState(msgspec.Struct):
    """It is stored as JSON, so the field names must not change. A mapping is named by its fingerprint."""

    format: int = FORMAT
    current: str = ""
    replaced: list[str] = []
    replayed: str = ""
    """The mapping that the whole graph is known to follow."""
    restricted: list[str] = []
    uses: dict[str, str] = {}
    """By schema id: the last mapping that used that element."""
    teams: str = UNSCOPED
    former_teams: str | None = None
    """The scope of teams from which the consumer's grants and memberships are being removed."""
    keys: dict[str, dict[str, str]] = {}
    access: dict[str, str] = {}
    """By label: a hash of the `access` that the whole graph is known to follow."""
    tasks: set[Task] = set()
    lost: dict[str, LostTopic] = {}
    """By topic, until the graph has been compared with a full read of the source."""
    model: str = ""
    """The id of the embedding model that the consumer was last started with."""

    @classmethod
    def read(cls, text: str | None) -> ConsumerState:
        state = msgspec.json.decode(text, type=cls) if text else cls()
        if state.format > FORMAT:
            raise GraphfeedError("the graph was loaded by a newer graphfeed; upgrade graphfeed")
        return state

    def to_text(self) -> str:
        return msgspec.json.encode(self).decode()

    def adopt(self, layout: Layout, revert: bool) -> None:
        """Make `layout` the current mapping. An old deployment that restarts must not undo a new one by itself."""
        if layout.fingerprint in self.replaced and not revert:
            raise Fenced(_REPLACED)
        if not self.current:
            self.replayed, self.teams = layout.fingerprint, layout.teams
        elif self.current != layout.fingerprint:
            others = [each for each in self.replaced if each != layout.fingerprint]
            self.replaced, self.replayed = [*others, self.current][-_REPLACED_KEPT:], ""
        self.current, self.keys = layout.fingerprint, layout.keys
        self.restricted = sorted({*self.restricted, *layout.restricted})
        if self.replayed == self.current:
            self.access = layout.access
        if self.format == 1:
            if self.needs_rewrite(layout.schemas):
                self.tasks |= {"rewrite", "resolve"}
            self.format = FORMAT

    def inherit(self, predecessor: ConsumerState, layout: Layout) -> None:
        """Take over the unfinished work of the group that loaded these records under another name, before `adopt`."""
        self.current = self.replayed = layout.fingerprint
        self.format, self.tasks, self.lost = predecessor.format, set(predecessor.tasks), dict(predecessor.lost)
        self.teams, self.former_teams = predecessor.teams, predecessor.former_teams
        self.uses = {id: self.current for id in predecessor.uses if not isinstance(layout.schemas[id], RecordType)}

    def use(self, elements: list[SchemaElement]) -> None:
        self.uses |= {element.id: self.current for element in elements}
        self.restricted = sorted({*self.restricted, *_labels_with_public(elements)})

    def mark_replayed(self, layout: Layout) -> None:
        """A whole replay has ended. Only now does a label that lost its `access` become open."""
        self.check(layout)
        self.uses = dict.fromkeys(self.in_use(), self.current)
        self.restricted = sorted(layout.restricted | _labels_with_public(layout.schemas.each(self.uses)))
        self.replayed, self.access = self.current, layout.access

    def note_lost_topics(self, topic_ids: dict[Partition, str], partitions: Mapping[Partition, PartitionInfo]) -> None:
        """`topic_ids` has the id of the topic that each partition was last loaded from."""
        topics = {topic for topic, _ in partitions}
        self.lost = {topic: lost for topic, lost in self.lost.items() if topic in topics}
        for partition, info in partitions.items():
            if topic_ids.get(partition, info.topic_id) != info.topic_id:
                self.lost[partition[0]] = LostTopic(info.topic_id)

    def check(self, layout: Layout) -> None:
        """Raise unless the graph still expects this mapping."""
        if layout.fingerprint in self.replaced:
            raise Fenced(_REPLACED)
        if self.current != layout.fingerprint:
            raise Behind("the graph has lost its bookkeeping")

    def replay_due(self, layout: Layout) -> bool:
        return bool(self.current) and self.replayed != layout.fingerprint

    def in_use(self) -> list[str]:
        return [id for id, mapping in self.uses.items() if mapping == self.current]

    def outdated(self) -> list[str]:
        """The ids of the schema elements that earlier mappings used, and that the current one has not."""
        return [id for id, mapping in self.uses.items() if mapping != self.current]

    def record_types(self, schemas: SchemaTable) -> list[RecordType]:
        return of_class(RecordType, schemas.each(self.uses))

    def uses_teams(self, schemas: SchemaTable) -> bool:
        return TEAM in node_types_of(schemas.each(self.uses))

    def shared_node_types(self, schemas: SchemaTable) -> set[NodeType]:
        """The types of the nodes on which the consumer sets shared properties."""
        elements = schemas.each(self.uses)
        shared = node_types_of(of_class(SharedSchema, elements))
        children = node_types_of(of_class(NodeSchema, elements))
        children -= {record_type.node_type for record_type in self.record_types(schemas)}
        if any(PARENT not in node_type.key for node_type in children):
            shared |= children
        return shared

    def protected(self, schemas: SchemaTable) -> set[str]:
        """The labels whose readers this consumer writes."""
        elements = schemas.each(self.uses)
        granted = {edge.protected.label for edge in of_class(EdgeSchema, elements) if edge.is_from_access}
        return granted | _labels_with_public(elements) | self.access.keys()

    def needs_consumer(self, layout: Layout) -> bool:
        """Whether the consumer must run before its part of the graph is as this release and this project expect."""
        return self.needs_rewrite(layout.schemas) or (self.uses_teams(layout.schemas) and self.teams != layout.teams)

    def needs_rewrite(self, schemas: SchemaTable) -> bool:
        """In format 1, record states lack their shared values, and edges lack the names of their records."""
        if self.format > 1:
            return "rewrite" in self.tasks
        edges = of_class(EdgeSchema, schemas.each(self.uses))
        return bool(self.shared_node_types(schemas)) or any(edge.names_record for edge in edges)

    def lacks_shared_values(self) -> bool:
        """Whether the states of its records may still be those of format 1."""
        return self.format == 1 or {"rewrite", "resolve"} <= self.tasks


def groups_using_teams(scope: str, states: Mapping[str, ConsumerState], schemas: SchemaTable) -> set[str]:
    """The consumer groups that may have written to the teams of `scope`."""
    groups = set()
    for group, state in states.items():
        if scope in (state.teams, state.former_teams) and state.uses_teams(schemas):
            groups.add(group)
    return groups


def _labels_with_public(elements: list[SchemaElement]) -> set[str]:
    return {element.node_type.label for element in of_class(NodeSchema, elements) if can_be_public(element)}
