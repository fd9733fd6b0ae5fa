"""Weighs each record's messages against its entry in the graph, and lists the nodes and edges that it accounts for."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from graphfeed.graph.books import Entry, frozen, pack
from graphfeed.graph.changes import NOTHING, Change, Content, shared_in
from graphfeed.graph.order import settle
from graphfeed.graph.shapes import PUBLIC, SHAPES, EdgeShape, Key, NodeShape, Owner
from graphfeed.graph.shared import value_hash
from graphfeed.graph.trim import is_grant, without_grants
from graphfeed.inspecting.differences import Difference, Fault, Record
from graphfeed.inspecting.names import ends_of, name_of, show_node, signature_of
from graphfeed.inspecting.said import Said, Spot
from graphfeed.inspecting.scratch import Scratch

Phase = Literal["loaded", "waiting", "moving"]


class Claim(NamedTuple):
    """A record's word on a node, an edge or a gift."""

    record: Record
    signature: str
    shape: str
    key: Key
    values: Sequence[Any] | None
    """None if the topics cannot tell what should be there. Such a claim allows, but demands nothing."""
    closed: bool = False
    """The record's grants are withheld."""


class Claims:
    def __init__(self, said: Said, scratch: Scratch, phase: Callable[[Spot], Phase]) -> None:
        self._said, self._scratch, self._phase = said, scratch, phase
        self.records = self.moving = 0

    def weigh(self) -> Iterator[Difference]:
        """Yields the records that differ as a whole. The claims of all are left in the scratch file."""
        for (source, name), messages, held in self._scratch.pairs("source, name", "messages", "entries"):
            moving = any(self._phase(spot) == "moving" for _, spot in messages)
            if moving or source not in self._said.ranks:
                for owner, entry in held:
                    self._allow(Record(name, owner, entry))
            if source not in self._said.ranks:
                continue
            difference = None if moving else self._weigh(source, name, messages, held)
            row = source, name, signature_of(SHAPES[source], name), not (moving or difference)
            self._scratch.run("INSERT INTO records VALUES (?, ?, ?, ?)", row)
            self.records += bool(messages or difference)
            self.moving += moving
            if difference:
                yield difference

    def _weigh(
        self, source: str, name: str, messages: list[tuple[Change, Spot]], held: list[tuple[str, Entry]]
    ) -> Difference | None:
        ranks = self._said.ranks[source]
        stored = settle(held, [], ranks) if held else None
        owner, entry = (stored.owner, stored.entry) if stored else (source, None)
        if not messages:
            if entry is None or not (entry.shape or entry.parts):
                return None
            return self._whole(Record(name, owner, entry), "in no topic", "no topic has this record")

        standing = settle([], [change for change, _ in messages], ranks)
        winner, withheld = standing.winner, standing.withheld
        spots = {(change.owner, change.stamp, change.content is None): spot for change, spot in messages}
        rejects = tuple(spots[by, stamp, True] for by, (stamp, _) in withheld.items())
        record = Record(name, owner, entry, rejects, spots[winner.owner, winner.stamp, False] if winner else None)
        # Compaction takes the last good message once a consumer has rejected a later one, and a letter can be cleared.
        if entry and entry.withheld and _predates_reject(owner, entry, winner, bool(withheld), ranks):
            self._allow(record, closed=True)
            return None
        # What comes back from the scratch file is a copy, and NOTHING is known by its identity.
        content = winner.content if winner and winner.content and winner.content != NOTHING else NOTHING
        content = without_grants(content) if withheld and content is not NOTHING else content
        if entry is None and winner is None:
            return None
        current = entry and (winner is None or (winner.owner, winner.stamp) == (owner, entry.stamp))
        if not (entry and current and _lists(entry, content) and bool(entry.withheld) == bool(withheld)):
            return self._explain(record, content)
        self._demand(record, content)
        return self._revived(source, record) if winner and content is NOTHING else None

    def _explain(self, record: Record, content: Content) -> Difference:
        """Why the graph's entry is not what the record's newest messages make."""
        if any(spot and self._phase(spot) == "waiting" for spot in (record.winner, *record.rejects)):
            return self._whole(record, "not loaded", "its newest message is not loaded yet")
        if content is NOTHING and record.entry and (record.entry.shape or record.entry.parts):
            return self._whole(record, "revived", "the record is deleted, but the graph holds it")
        if content.shape and self._scratch.node(record.name) is None:
            return self._whole(record, "missing node", "the record's node is gone")
        return self._whole(record, "out of date", "the graph's bookkeeping is not that of its newest message")

    def _whole(self, record: Record, fault: Fault, detail: str) -> Difference:
        self._allow(record)
        return Difference(fault, show_node(record.name), detail, record)

    def _revived(self, source: str, record: Record) -> Difference | None:
        """A deleted record's node may stay, but not with mapped properties that no other record accounts for."""
        node = self._scratch.node(record.name)
        if node is None:
            return None
        shapes = [SHAPES[id] for id in self._said.shapes[source]]
        own = [shape for shape in shapes if isinstance(shape, NodeShape) and shape.kind == SHAPES[source].kind]
        names = {column.name for shape in own for column in shape.columns} & node.properties.keys() - {PUBLIC}
        if node.book:
            names -= {*node.book.gifts, *(column.name for id in node.book.shapes() for column in SHAPES[id].columns)}
        if not names:
            return None
        detail = f"the record is deleted, but its node has {', '.join(sorted(names))}"
        return Difference("revived", show_node(node.name), detail, node=node.name, properties=tuple(sorted(names)))

    def _allow(self, record: Record, closed: bool = False) -> None:
        """Take the books' word for what the record has written."""
        if (entry := record.entry) and record.owner in SHAPES:
            parts = [(id, frozen(key), None) for id, keys in entry.parts.items() for key in keys]
            allowed = [part for part in parts if not (closed and is_grant(SHAPES[part[0]]))]
            self._claim(record, [(entry.shape, None, None), *allowed], closed)

    def _demand(self, record: Record, content: Content) -> None:
        given = (*content.parts.items(), *content.gifts.items())
        parts = [(id, key, values) for id, items in given for key, values in items.items()]
        self._claim(record, [(content.shape, None, content.values), *parts], False)

    def _claim(self, record: Record, parts: list[tuple[Any, Key, Any]], closed: bool) -> None:
        owner: Owner = SHAPES[record.owner]
        signature = signature_of(owner, record.name)
        # Each claim carries its record, so the list of all its parts must not come along.
        brief = record._replace(entry=record.entry and Entry(record.entry.stamp, record.entry.version))
        for id, key, values in parts:
            claim, shape = Claim(brief, signature, id, key, values, closed), SHAPES.get(id)
            if isinstance(shape, EdgeShape):
                ends = ends_of(shape, record.name, key)
                self._scratch.add("edge_claims", shape.type, *ends, signature if shape.signed else "", claim)
            elif isinstance(shape, NodeShape):
                self._scratch.add("node_claims", record.name if key is None else name_of(shape.kind, key), claim)
            elif shape is not None:
                for column, value in zip(shape.columns, values, strict=True):
                    if value is not None:
                        self._scratch.add("givers", name_of(shape.kind, key), column.name, value_hash(value), brief)


def _predates_reject(owner: str, entry: Entry, winner: Change | None, withheld: bool, ranks: dict[str, int]) -> bool:
    """Whether the graph rightly holds a version from before a reject, which the topics can no longer show."""
    if winner is None:
        return True
    if entry.withheld.get(winner.owner, (0, None))[0] == winner.stamp:
        return True
    return withheld and not settle([(owner, entry)], [winner], ranks).winner


def _lists(entry: Entry, content: Content) -> bool:
    listed = {id: set(map(frozen, keys)) for id, keys in entry.parts.items() if keys}
    if pack(sorted(entry.shared.items())) != pack(sorted(shared_in(content).items())):
        return False
    return entry.shape == content.shape and listed == {id: set(keys) for id, keys in content.parts.items() if keys}
