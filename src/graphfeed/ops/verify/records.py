"""Compares each record's messages with its state in the graph, and lists the nodes and edges that it should have."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from graphfeed.graph.model.changes import DELETED, Change, Content, shared_values
from graphfeed.graph.model.filters import without_grants
from graphfeed.graph.model.names import node_name
from graphfeed.graph.model.provenance import RecordState
from graphfeed.graph.model.schema import PUBLIC, EdgeSchema, Key, NodeSchema, is_grant, of_class
from graphfeed.graph.model.values import key_from_json, pack, value_hash
from graphfeed.graph.plan.versions import newest_state, resolve_version
from graphfeed.ops.verify.differences import ComparedRecord, Difference, Fault
from graphfeed.ops.verify.names import NodeNames, signature_of
from graphfeed.ops.verify.scratch import Scratch
from graphfeed.ops.verify.topics import MessagePosition, TopicCopy

Phase = Literal["loaded", "waiting", "moving"]
"""A message is "moving" if it was sent or loaded while the graph was being copied."""

_Messages = list[tuple[Change, MessagePosition]]


class Expectation(NamedTuple):
    """A node or an edge that one record accounts for."""

    record: ComparedRecord
    signature: str
    element: str
    key: Key
    values: Sequence[Any] | None
    """None if the topics cannot tell what should be there. The node or edge is then allowed, but not required."""
    quarantined: bool = False


class RecordComparison:
    def __init__(self, topics: TopicCopy, scratch: Scratch, phase: Callable[[MessagePosition], Phase]) -> None:
        self._topics, self._scratch, self._phase = topics, scratch, phase
        self._schemas, self._names = topics.schemas, NodeNames(topics.schemas)
        self.records = self.moving = 0

    def differences(self) -> Iterator[Difference]:
        """Yields the records that differ as a whole. The expectations of all records go into the scratch file."""
        for (source, name), messages, states in self._scratch.pairs("source, name", "messages", "states"):
            is_compared = source in self._topics.peers
            is_moving = any(self._phase(position) == "moving" for _, position in messages)
            if is_moving or not is_compared:
                for record_type, state in states:
                    self._allow(ComparedRecord(name, record_type, state))
            if not is_compared:
                continue
            # A node that was restored by hand can have a state beside its record's marker. The newer one counts.
            newest = dict(sorted(states, key=lambda pair: pair[1].sequence))
            difference = None if is_moving else self._compare(source, name, messages, newest)
            signature = signature_of(self._schemas.record_type(source), name)
            row = source, name, signature, not (is_moving or difference)
            self._scratch.execute("INSERT INTO records VALUES (?, ?, ?, ?)", row)
            self.records += bool(messages or difference)
            self.moving += is_moving
            if difference:
                yield difference

    def _compare(
        self, source: str, name: str, messages: _Messages, states: dict[str, RecordState]
    ) -> Difference | None:
        ranks = self._topics.peers[source]
        record_type, state = newest_state(states, ranks) if states else (source, None)
        if not messages:
            if state is None or not state.is_live():
                return None
            return self._differs(ComparedRecord(name, record_type, state), "in no topic", "no topic has this record")

        resolution = resolve_version({}, [change for change, _ in messages], ranks)
        winner, quarantine = resolution.winner, resolution.quarantine
        positions = {(each.record_type, each.sequence, each.content is None): at for each, at in messages}
        rejects = tuple(positions[peer, sequence, True] for peer, (sequence, _) in quarantine.items())
        winner_at = positions[winner.record_type, winner.sequence, False] if winner else None
        record = ComparedRecord(name, record_type, state, rejects, winner_at)
        if state and state.quarantine and _predates_reject(record_type, state, winner, bool(quarantine), ranks):
            self._allow(record, quarantined=True)
            return None

        # What comes back from the scratch file is a copy, so DELETED is compared by value here.
        content = DELETED
        if winner and winner.content and winner.content != DELETED:
            content = without_grants(winner.content, self._schemas) if quarantine else winner.content
        if state is None:
            return self._explain(record, content) if winner else None
        is_newest = winner is None or (winner.record_type, winner.sequence) == (record_type, state.sequence)
        if not (is_newest and self._lists(state, content) and bool(state.quarantine) == bool(quarantine)):
            return self._explain(record, content)
        self._require(record, content)
        return self._revived(source, record) if winner and content is DELETED else None

    def _lists(self, state: RecordState, content: Content) -> bool:
        """Whether the state lists exactly the node, edges, children and shared values of the content."""
        if pack(sorted(state.shared.items())) != pack(sorted(shared_values(content, self._schemas).items())):
            return False
        listed = {id: set(map(key_from_json, keys)) for id, keys in state.parts.items() if keys}
        wanted = {id: set(items) for id, items in content.parts.items() if items}
        return state.element == content.element and listed == wanted

    def _explain(self, record: ComparedRecord, content: Content) -> Difference:
        """Says why the graph's state is not what the record's newest messages make."""
        self._expect_shared(record, content, required=False)
        if any(position and self._phase(position) == "waiting" for position in (record.winner, *record.rejects)):
            return self._differs(record, "not loaded", "its newest message is not loaded yet")
        if content is DELETED and record.state and record.state.is_live():
            return self._differs(record, "revived", "the record is deleted, but the graph holds it")
        if content.element and self._scratch.node(record.name) is None:
            return self._differs(record, "missing node", "the record's node is gone")
        return self._differs(record, "out of date", "the graph's bookkeeping is not that of its newest message")

    def _differs(self, record: ComparedRecord, fault: Fault, detail: str) -> Difference:
        """The record is reported once as a whole, so its nodes and edges are not reported too."""
        self._allow(record)
        return Difference(fault, self._names.show(record.name), detail, record)

    def _revived(self, source: str, record: ComparedRecord) -> Difference | None:
        """A deleted record's node may stay, but not with mapped properties that no other record accounts for."""
        node = self._scratch.node(record.name)
        if node is None:
            return None
        names: set[str] = set()
        for element in of_class(NodeSchema, self._schemas.each(self._topics.elements[source])):
            if element.node_type == self._schemas.record_type(source).node_type:
                names.update(name for name in element.names if name in node.properties and name != PUBLIC)
        if node.provenance:
            names -= {*node.provenance.setters, *self._schemas.property_names(node.provenance.owner_elements())}
        if not names:
            return None
        detail = f"the record is deleted, but its node has {', '.join(sorted(names))}"
        return Difference("revived", self._names.show(node.name), detail, node=node.name, properties=(*sorted(names),))

    def _allow(self, record: ComparedRecord, quarantined: bool = False) -> None:
        """Allow whatever the record's state lists. A quarantined record is allowed no grants."""
        if record.state is None or record.record_type not in self._schemas:
            return
        parts: list[tuple[str | None, Key, Any]] = [(record.state.element, None, None)]
        for id, keys in record.state.parts.items():
            if not (quarantined and is_grant(self._schemas[id])):
                parts += [(id, key_from_json(key), None) for key in keys]
        self._expect(record, parts, quarantined)

    def _require(self, record: ComparedRecord, content: Content) -> None:
        parts: list[tuple[str | None, Key, Any]] = [(content.element, None, content.values)]
        for id, items in content.parts.items():
            parts += [(id, key, values) for key, values in items.items()]
        self._expect(record, parts, False)
        self._expect_shared(record, content, required=True)

    def _expect_shared(self, record: ComparedRecord, content: Content, required: bool) -> None:
        """A shared node may have these values. If they are `required`, it must not lack the properties."""
        for id, items in content.shared.items():
            element = self._schemas.properties(id)
            for key, values in items.items():
                for name, value in zip(element.names, values, strict=True):
                    if value is not None:
                        row = node_name(element.node_type, key), name, value_hash(value), required
                        self._scratch.add("setters", *row, _without_parts(record))

    def _expect(self, record: ComparedRecord, parts: list[tuple[str | None, Key, Any]], quarantined: bool) -> None:
        """Each part is a schema id, a key and values. The record's own node has the key None."""
        signature = signature_of(self._schemas.record_type(record.record_type), record.name)
        brief = _without_parts(record)
        for id, key, values in parts:
            if id is None or id not in self._schemas:
                continue
            element, expectation = self._schemas[id], Expectation(brief, signature, id, key, values, quarantined)
            if isinstance(element, EdgeSchema):
                ends = element.ends(record.name, key, node_name)
                self._scratch.add(
                    "expected_edges", element.type, *ends, signature if element.signed else "", expectation
                )
            elif isinstance(element, NodeSchema):
                name = record.name if key is None else node_name(element.node_type, key)
                self._scratch.add("expected_nodes", name, expectation)


def _without_parts(record: ComparedRecord) -> ComparedRecord:
    """Each expectation stores its record, so the list of all that record's parts is left out."""
    return record._replace(state=record.state and RecordState(record.state.sequence, record.state.version))


def _predates_reject(
    record_type: str, state: RecordState, winner: Change | None, has_reject: bool, ranks: dict[str, int]
) -> bool:
    """Whether the graph rightly holds a version from before a reject, which the topics can no longer show.

    Compaction removes the last good message once a consumer has rejected a later one, and a dead letter can be cleared.
    """
    if winner is None or state.quarantine.get(winner.record_type, (0, None))[0] == winner.sequence:
        return True
    return has_reject and not resolve_version({record_type: state}, [winner], ranks).winner
