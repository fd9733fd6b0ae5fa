"""Weighs each record's messages against its entry in the graph, and lists the nodes and edges that it accounts for."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from graphfeed.graph.model.changes import NOTHING, Change, Content, shared_in
from graphfeed.graph.model.filters import is_grant, without_grants
from graphfeed.graph.model.provenance import RecordState, frozen, pack
from graphfeed.graph.model.schema import ELEMENTS, PUBLIC, EdgeSchema, Key, NodeSchema, RecordType
from graphfeed.graph.plan.shared_properties import value_hash
from graphfeed.graph.plan.versions import resolve_version
from graphfeed.ops.verify.differences import ComparedRecord, Difference, Fault
from graphfeed.ops.verify.expected import Expected, MessagePosition
from graphfeed.ops.verify.names import ends_of, name_of, show_node, signature_of
from graphfeed.ops.verify.scratch import Scratch

Phase = Literal["loaded", "waiting", "moving"]


class Expectation(NamedTuple):
    """A record's word on a node, an edge or a gift."""

    record: ComparedRecord
    signature: str
    element: str
    key: Key
    values: Sequence[Any] | None
    """None if the topics cannot tell what should be there. Such a claim allows, but demands nothing."""
    closed: bool = False
    """The record's grants are withheld."""


class Expectations:
    def __init__(self, said: Expected, scratch: Scratch, phase: Callable[[MessagePosition], Phase]) -> None:
        self._said, self._scratch, self._phase = said, scratch, phase
        self.records = self.moving = 0

    def weigh(self) -> Iterator[Difference]:
        """Yields the records that differ as a whole. The claims of all are left in the scratch file."""
        for (source, name), messages, held in self._scratch.pairs("source, name", "messages", "entries"):
            moving = any(self._phase(spot) == "moving" for _, spot in messages)
            if moving or source not in self._said.ranks:
                for record_type, entry in held:
                    self._allow(ComparedRecord(name, record_type, entry))
            if source not in self._said.ranks:
                continue
            difference = None if moving else self._weigh(source, name, messages, held)
            row = source, name, signature_of(ELEMENTS[source], name), not (moving or difference)
            self._scratch.run("INSERT INTO records VALUES (?, ?, ?, ?)", row)
            self.records += bool(messages or difference)
            self.moving += moving
            if difference:
                yield difference

    def _weigh(
        self,
        source: str,
        name: str,
        messages: list[tuple[Change, MessagePosition]],
        held: list[tuple[str, RecordState]],
    ) -> Difference | None:
        ranks = self._said.ranks[source]
        stored = resolve_version(held, [], ranks) if held else None
        record_type, entry = (stored.record_type, stored.entry) if stored else (source, None)
        if not messages:
            if entry is None or not (entry.element or entry.parts):
                return None
            return self._whole(ComparedRecord(name, record_type, entry), "in no topic", "no topic has this record")

        resolution = resolve_version([], [change for change, _ in messages], ranks)
        winner, quarantine = resolution.winner, resolution.quarantine
        spots = {(change.record_type, change.sequence, change.content is None): spot for change, spot in messages}
        rejects = tuple(spots[by, sequence, True] for by, (sequence, _) in quarantine.items())
        record = ComparedRecord(
            name, record_type, entry, rejects, spots[winner.record_type, winner.sequence, False] if winner else None
        )
        # Compaction takes the last good message once a consumer has rejected a later one, and a letter can be cleared.
        if entry and entry.quarantine and _predates_reject(record_type, entry, winner, bool(quarantine), ranks):
            self._allow(record, closed=True)
            return None
        # What comes back from the scratch file is a copy, and NOTHING is known by its identity.
        content = winner.content if winner and winner.content and winner.content != NOTHING else NOTHING
        content = without_grants(content) if quarantine and content is not NOTHING else content
        if entry is None and winner is None:
            return None
        current = entry and (winner is None or (winner.record_type, winner.sequence) == (record_type, entry.sequence))
        if not (entry and current and _lists(entry, content) and bool(entry.quarantine) == bool(quarantine)):
            return self._explain(record, content)
        self._demand(record, content)
        return self._revived(source, record) if winner and content is NOTHING else None

    def _explain(self, record: ComparedRecord, content: Content) -> Difference:
        """Why the graph's entry is not what the record's newest messages make."""
        if any(spot and self._phase(spot) == "waiting" for spot in (record.winner, *record.rejects)):
            return self._whole(record, "not loaded", "its newest message is not loaded yet")
        if content is NOTHING and record.entry and (record.entry.element or record.entry.parts):
            return self._whole(record, "revived", "the record is deleted, but the graph holds it")
        if content.element and self._scratch.node(record.name) is None:
            return self._whole(record, "missing node", "the record's node is gone")
        return self._whole(record, "out of date", "the graph's bookkeeping is not that of its newest message")

    def _whole(self, record: ComparedRecord, fault: Fault, detail: str) -> Difference:
        self._allow(record)
        return Difference(fault, show_node(record.name), detail, record)

    def _revived(self, source: str, record: ComparedRecord) -> Difference | None:
        """A deleted record's node may stay, but not with mapped properties that no other record accounts for."""
        node = self._scratch.node(record.name)
        if node is None:
            return None
        elements = [ELEMENTS[id] for id in self._said.elements[source]]
        own = [
            element
            for element in elements
            if isinstance(element, NodeSchema) and element.node_type == ELEMENTS[source].node_type
        ]
        names = {column.name for element in own for column in element.columns} & node.properties.keys() - {PUBLIC}
        if node.provenance:
            names -= {
                *node.provenance.gifts,
                *(column.name for id in node.provenance.elements() for column in ELEMENTS[id].columns),
            }
        if not names:
            return None
        detail = f"the record is deleted, but its node has {', '.join(sorted(names))}"
        return Difference("revived", show_node(node.name), detail, node=node.name, properties=tuple(sorted(names)))

    def _allow(self, record: ComparedRecord, closed: bool = False) -> None:
        """Take the books' word for what the record has written."""
        if (entry := record.entry) and record.record_type in ELEMENTS:
            parts = [(id, frozen(key), None) for id, keys in entry.parts.items() for key in keys]
            allowed = [part for part in parts if not (closed and is_grant(ELEMENTS[part[0]]))]
            self._claim(record, [(entry.element, None, None), *allowed], closed)

    def _demand(self, record: ComparedRecord, content: Content) -> None:
        given = (*content.parts.items(), *content.gifts.items())
        parts = [(id, key, values) for id, items in given for key, values in items.items()]
        self._claim(record, [(content.element, None, content.values), *parts], False)

    def _claim(self, record: ComparedRecord, parts: list[tuple[Any, Key, Any]], closed: bool) -> None:
        record_type: RecordType = ELEMENTS[record.record_type]
        signature = signature_of(record_type, record.name)
        # Each claim carries its record, so the list of all its parts must not come along.
        brief = record._replace(entry=record.entry and RecordState(record.entry.sequence, record.entry.version))
        for id, key, values in parts:
            claim, element = Expectation(brief, signature, id, key, values, closed), ELEMENTS.get(id)
            if isinstance(element, EdgeSchema):
                ends = ends_of(element, record.name, key)
                self._scratch.add("edge_claims", element.type, *ends, signature if element.signed else "", claim)
            elif isinstance(element, NodeSchema):
                self._scratch.add("node_claims", record.name if key is None else name_of(element.node_type, key), claim)
            elif element is not None:
                for column, value in zip(element.columns, values, strict=True):
                    if value is not None:
                        self._scratch.add(
                            "givers", name_of(element.node_type, key), column.name, value_hash(value), brief
                        )


def _predates_reject(
    record_type: str, entry: RecordState, winner: Change | None, quarantine: bool, ranks: dict[str, int]
) -> bool:
    """Whether the graph rightly holds a version from before a reject, which the topics can no longer show."""
    if winner is None:
        return True
    if entry.quarantine.get(winner.record_type, (0, None))[0] == winner.sequence:
        return True
    return quarantine and not resolve_version([(record_type, entry)], [winner], ranks).winner


def _lists(entry: RecordState, content: Content) -> bool:
    listed = {id: set(map(frozen, keys)) for id, keys in entry.parts.items() if keys}
    if pack(sorted(entry.shared.items())) != pack(sorted(shared_in(content).items())):
        return False
    return entry.element == content.element and listed == {id: set(keys) for id, keys in content.parts.items() if keys}
