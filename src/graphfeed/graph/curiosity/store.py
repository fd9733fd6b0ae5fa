"""Reads nodes from a workspace, with what graphfeed has noted on them."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from graphfeed.errors import GraphfeedError
from graphfeed.graph import shapes
from graphfeed.graph.books import Node, frozen, read_book
from graphfeed.graph.curiosity.client import Client, Emitted, Ref
from graphfeed.graph.curiosity.names import ACCOUNT, ACCOUNTS, CONSUMER, STATE, key_field, key_text
from graphfeed.graph.nodes import LinkedRecords
from graphfeed.graph.shapes import BOOK, MARKER, SHAPES, EdgeShape, Key, Kind, Owner, Shape, kinds_in

Reader = tuple[str, str]
"""An account's type and uid."""


class State(msgspec.Struct, omit_defaults=True):
    """A workspace holds an edge once, however many records give it. So the records are counted here."""

    label: str
    key: Any
    arcs: dict[str, int] = {}
    """By the hash of an arc. Either end may count an arc, and it stands while one does."""
    grants: dict[str, int] = {}
    """By an account's type and uid, with a space between."""
    public: bool = False
    owners: list[Reader] = []
    """The owners that graphfeed has linked."""
    uid: str | None = None
    """For a user or team: its account."""
    profile: dict[str, Any] = {}
    """For a user or team: its properties."""


_read_state = msgspec.json.Decoder(State).decode


def holder(kind: Kind, key: Key) -> tuple[Ref, str]:
    """The node that keeps the book of a key, and the name of its key field."""
    if kind in ACCOUNTS:
        return Ref(ACCOUNT, f"{kind.label} {key}"), "id"
    return Ref(kind.label, key_text(kind, key)), key_field(kind)


class Store:
    """What one commit has read. It holds because nobody else writes."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._states: dict[tuple[Kind, Key], State] = {}
        self._learnt: set[Shape] = set()

    def find(self, kind: Kind, keys: list[Key]) -> Iterable[tuple[int, Any, str]]:
        refs, field = [holder(kind, key)[0] for key in keys], holder(kind, keys[0])[1]
        places = {ref.key: index for index, ref in enumerate(refs)}
        for found in self._client.read(refs, (field, BOOK, STATE)):
            index = places.get(found.content.get(field))
            if index is None:
                cure = f'give the type {refs[0].type} the key field "{field}", as `graphfeed schema` prints it'
                raise GraphfeedError(f"Curiosity returned a node under another key than was asked for; {cure}")
            if text := found.content.get(STATE):
                self._states[kind, keys[index]] = _read_state(text)
            yield index, found.uid, found.content.get(BOOK) or ""

    def may_have_markers(self, scope: str) -> bool:
        return True

    def learn(self) -> None:
        for consumer in self._client.scan(CONSUMER, ["shapes"]):
            self._learnt.update(map(shapes.learn, msgspec.json.decode(consumer.content["shapes"])))

    def exclude_other_writers(self) -> None:
        """A workspace has only one."""

    def linked_records(self, nodes: list[Node], skip: int, limit: int) -> Iterator[tuple[Node, LinkedRecords]]:
        """A workspace returns all of a node's edges at once, and an edge does not name its record."""
        untraced = set(ACCOUNTS)
        for shape in self._learnt:
            # The book of a user or a team is not on the account that its edges lead to.
            if isinstance(shape, EdgeShape) and (shape.names_record or getattr(shape, shape.home, None) in ACCOUNTS):
                untraced.update(kinds_in(shape))
        by_id = {node.id: node for node in nodes}
        for found in self._client.read([holder(node.kind, node.key)[0] for node in nodes], edges=True):
            node, targets = by_id[found.uid], sorted({edge.target for edge in found.edges})
            page = [Ref("", uid=uid) for uid in targets[skip : skip + limit]]
            homes = list(_homes(self._client.read(page, (BOOK, STATE))))
            yield node, LinkedRecords(homes, len(targets) > skip + limit, node.kind in untraced)

    def records_mentioning(self, texts: list[str]) -> Iterator[list[Node]]:
        owners = [shape for shape in self._learnt if isinstance(shape, Owner)]
        kinds = {owner.kind if owner.has_node else MARKER for owner in owners}
        for type in sorted({ACCOUNT if kind in ACCOUNTS else kind.label for kind in kinds}):
            for home in _homes(self._client.scan(type, [BOOK, STATE])):
                if any(text in home.stored for text in texts):
                    yield [home]

    def state(self, node: Node) -> State:
        if (node.kind, node.key) not in self._states:
            self._states[node.kind, node.key] = State(node.kind.label, node.key)
        return self._states[node.kind, node.key]

    def written(self, kind: Kind) -> Iterator[Node]:
        """Every node of a kind that graphfeed has written to."""
        for found in self._client.scan(ACCOUNT if kind in ACCOUNTS else kind.label, [BOOK, STATE]):
            if (text := found.content.get(STATE)) and (state := _read_state(text)).label == kind.label:
                key = frozen(state.key)
                if (len(key) if type(key) is tuple else 1) == len(kind.key):
                    yield Node(kind, key, found.uid, found.content.get(BOOK) or "")


def _homes(found: Iterable[Emitted]) -> Iterator[Node]:
    """Those of the nodes that hold a record."""
    for each in found:
        stored = each.content.get(BOOK)
        if stored and (records := read_book(stored).records):
            state = _read_state(each.content[STATE])
            kind = MARKER if state.label == MARKER.label else SHAPES[next(iter(records))].kind
            yield Node(kind, frozen(state.key), each.uid, stored)
