"""Reads nodes from a workspace, with what graphfeed has noted on them."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from graphfeed.errors import GraphfeedError
from graphfeed.graph.backends.curiosity.client import Client, Emitted, Ref
from graphfeed.graph.backends.curiosity.names import ACCOUNT, ACCOUNTS, CONSUMER, STATE, key_field, key_text
from graphfeed.graph.model.nodes import LinkedRecords
from graphfeed.graph.model.provenance import NodeState, read_provenance
from graphfeed.graph.model.schema import (
    MARKER,
    PROVENANCE,
    EdgeSchema,
    Key,
    NodeType,
    RecordType,
    SchemaElement,
    of_class,
)
from graphfeed.graph.model.schema_table import SchemaTable
from graphfeed.graph.model.values import key_from_json

Account = tuple[str, str]
"""An account's type and uid."""


class LinkCounts(msgspec.Struct, omit_defaults=True):
    """A workspace holds an edge once, however many records write it. So each node counts those records here."""

    label: str
    key: Any
    arcs: dict[str, int] = {}
    """Counts by the hash of an arc. Either end may count an arc, and the arc stays while one of them does."""
    grants: dict[str, int] = {}
    """Counts by an account's type and uid, with a space between them."""
    public: bool = False
    owners: list[Account] = []
    """The owners that graphfeed has linked."""
    uid: str | None = None
    """For a user or team: its account."""
    profile: dict[str, Any] = {}
    """For a user or team: its properties."""


_read_state = msgspec.json.Decoder(LinkCounts).decode


def storage_ref(node_type: NodeType, key: Key) -> tuple[Ref, str]:
    """Returns the node that stores the provenance for a key, and the name of that node's key field."""
    if node_type in ACCOUNTS:
        return Ref(ACCOUNT, f"{node_type.label} {key}"), "id"
    return Ref(node_type.label, key_text(node_type, key)), key_field(node_type)


class Store:
    """The planner's NodeReader for one commit. What it has read stays true, because nobody else writes."""

    def __init__(self, client: Client, schemas: SchemaTable) -> None:
        self._client, self.schemas = client, schemas.reloading(self.load_schemas)
        self._states: dict[tuple[NodeType, Key], LinkCounts] = {}
        self._stored: set[SchemaElement] = set()

    def find(self, node_type: NodeType, keys: list[Key]) -> Iterable[tuple[int, Any, str]]:
        refs, field = [storage_ref(node_type, key)[0] for key in keys], storage_ref(node_type, keys[0])[1]
        places = {ref.key: index for index, ref in enumerate(refs)}
        for found in self._client.read(refs, (field, PROVENANCE, STATE)):
            index = places.get(found.content.get(field))
            if index is None:
                hint = f'give the type {refs[0].type} the key field "{field}", as `graphfeed schema` prints it'
                raise GraphfeedError(f"Curiosity returned a node under another key than was asked for; {hint}")
            if text := found.content.get(STATE):
                self._states[node_type, keys[index]] = _read_state(text)
            yield index, found.uid, found.content.get(PROVENANCE) or ""

    def may_have_markers(self, type_id: str) -> bool:
        return True

    def load_schemas(self) -> None:
        for consumer in self._client.scan(CONSUMER, ["shapes"]):
            self._stored.update(map(self.schemas.add_stored, msgspec.json.decode(consumer.content["shapes"])))

    def exclude_other_writers(self) -> None:
        """A workspace has only one."""

    def linked_records(
        self, nodes: list[NodeState], skip: int, limit: int
    ) -> Iterator[tuple[NodeState, LinkedRecords]]:
        """A workspace returns all of a node's edges at once, and an edge does not name its record."""
        incomplete = set(ACCOUNTS)
        for edge in of_class(EdgeSchema, self._stored):
            # The provenance of a user or a team is not on the account that its edges lead to.
            if edge.names_record or getattr(edge, edge.root, None) in ACCOUNTS:
                incomplete.update(edge.node_types)
        by_id = {node.id: node for node in nodes}
        for found in self._client.read([storage_ref(node.node_type, node.key)[0] for node in nodes], edges=True):
            node, targets = by_id[found.uid], sorted({edge.target for edge in found.edges})
            page = [Ref("", uid=uid) for uid in targets[skip : skip + limit]]
            roots = list(self._roots(self._client.read(page, (PROVENANCE, STATE))))
            yield node, LinkedRecords(roots, len(targets) > skip + limit, node.node_type in incomplete)

    def records_mentioning(self, texts: list[str]) -> Iterator[list[NodeState]]:
        node_types = {record_type.root_type for record_type in of_class(RecordType, self._stored)}
        for type in sorted({ACCOUNT if node_type in ACCOUNTS else node_type.label for node_type in node_types}):
            for root in self._roots(self._client.scan(type, [PROVENANCE, STATE])):
                if any(text in root.stored for text in texts):
                    yield [root]

    def state(self, node: NodeState) -> LinkCounts:
        if (node.node_type, node.key) not in self._states:
            self._states[node.node_type, node.key] = LinkCounts(node.node_type.label, node.key)
        return self._states[node.node_type, node.key]

    def scan(self, node_type: NodeType) -> Iterator[NodeState]:
        """Every node of a type that graphfeed has written to."""
        for found in self._client.scan(ACCOUNT if node_type in ACCOUNTS else node_type.label, [PROVENANCE, STATE]):
            if (text := found.content.get(STATE)) and (state := _read_state(text)).label == node_type.label:
                key = key_from_json(state.key)
                if (len(key) if type(key) is tuple else 1) == len(node_type.key):
                    yield NodeState(node_type, key, found.uid, found.content.get(PROVENANCE) or "")

    def _roots(self, found: Iterable[Emitted]) -> Iterator[NodeState]:
        """Those of the nodes that hold a record's state."""
        for each in found:
            stored = each.content.get(PROVENANCE)
            if stored and (records := read_provenance(stored).records):
                state, node_type = _read_state(each.content[STATE]), MARKER
                if state.label != MARKER.label:
                    node_type = self.schemas.record_type(next(iter(records))).node_type
                yield NodeState(node_type, key_from_json(state.key), each.uid, stored)
