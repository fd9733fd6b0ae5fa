"""Reads nodes from a workspace, with what graphfeed has noted on them."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from graphfeed.errors import GraphfeedError
from graphfeed.graph import shapes
from graphfeed.graph.books import Node, frozen
from graphfeed.graph.curiosity.client import Client, Ref
from graphfeed.graph.curiosity.names import ACCOUNT, ACCOUNTS, CONSUMER, STATE, key_field, key_text
from graphfeed.graph.shapes import BOOK, Key, Kind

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
            for text in msgspec.json.decode(consumer.content["shapes"]):
                shapes.learn(text)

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
