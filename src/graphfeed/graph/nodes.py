"""The nodes that one batch touches, and the properties that follow from their books."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from itertools import filterfalse, repeat
from typing import Any, Protocol

import msgspec

from graphfeed.graph.books import ERASE, Node, digest, frozen, to_json
from graphfeed.graph.shapes import MARKER, SHAPES, Column, EdgeShape, Key, Kind, NodeShape, Owner


class Reader(Protocol):
    """What working out a batch needs to ask of a graph."""

    def find(self, kind: Kind, keys: list[Key]) -> Iterable[tuple[int, Any, str]]:
        """For each key that has a node: its index in `keys`, the node's id, and its book or ""."""

    def may_have_markers(self, scope: str) -> bool:
        """False if no marker's key starts with `scope`, as in most sources."""

    def learn(self) -> None:
        """Take in the shapes that the graph has stored."""


class Nodes:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self.by_kind: defaultdict[Kind, dict[Key, Node]] = defaultdict(dict)

    def __iter__(self) -> Iterator[Node]:
        for nodes in self.by_kind.values():
            yield from nodes.values()

    def load(self, kind: Kind, keys: Iterable[Key], ask: bool = True) -> dict[Key, Node]:
        """All nodes of `kind` met so far, after reading those of `keys` that are new. Absent ones have no id.

        Without `ask`, the new ones are taken to be absent.
        """
        nodes = self.by_kind[kind]
        if wanted := list(filterfalse(nodes.__contains__, dict.fromkeys(keys))):
            made = list(map(Node, repeat(kind), wanted))
            nodes.update(zip(wanted, made, strict=True))
            for index, id, stored in self._reader.find(kind, wanted) if ask else ():
                node = made[index]
                node.id, node.stored = id, stored
        return nodes

    def markers(self, scope: str, keys: list[Key]) -> dict[Key, Node]:
        """The markers that exist for some of the records with these keys."""
        if not keys or not self._reader.may_have_markers(scope):
            return {}
        names = [marker_key(scope, key) for key in keys]
        nodes = self.load(MARKER, names)
        return {key: nodes[name] for key, name in zip(keys, names, strict=True) if nodes[name].id is not None}

    def shape(self, id: str) -> Any:
        """A shape that a book names. Another mapping may have written it."""
        if id not in SHAPES:
            self._reader.learn()
        return SHAPES[id]

    def ends(self, shape: EdgeShape, home: Node, key: Key) -> tuple[Node, Node]:
        if not shape.home:
            return self.by_kind[shape.source][key[0]], self.by_kind[shape.target][key[1]]
        other = self.by_kind[shape.other][key]
        return (home, other) if shape.home == "source" else (other, home)

    def held(self, node: Node) -> tuple[frozenset[str], frozenset[str]]:
        """The properties and labels that records hold on `node`."""
        ids = tuple(node.open().shapes())
        for id in ids:
            self.shape(id)
        return _names_in(ids)

    def erase_released(self, node: Node) -> None:
        """Erase what records have let go of, unless another still holds it."""
        names, labels = self.held(node)
        for id in node.released:
            shape = self.shape(id)
            columns = tuple(column for column in shape.columns if column.name not in names)
            lost = tuple(label for label in shape.labels if label not in labels)
            if columns or lost:
                node.write(_erasing(node.kind, columns, lost), ())
        node.released = ()

    def take_back(self, node: Node, names: Iterable[str]) -> None:
        """Erase the named gifts."""
        given = node.open().gifts
        if columns := tuple(Column(name) for name in list(names) if given.pop(name, None)):
            node.write(_erasing(node.kind, columns, ()), ())


def ends_named(shape: EdgeShape, keys: Collection[Key]) -> list[tuple[Kind, Iterable[Key]]]:
    """The nodes, other than the record's own, that edges with these keys touch."""
    if shape.home:
        return [(shape.other, keys)]
    return [(shape.source, [source for source, _ in keys]), (shape.target, [target for _, target in keys])]


def signature(home: Node) -> str:
    """Stands for the record whose node or marker is `home`."""
    return f"{digest((home.kind.label, home.key)):x}"


def marker_scope(owner: Owner) -> str:
    """Starts the key of each of the owner's markers. Owners of one kind share markers, as they share nodes."""
    return plain_shape(owner.kind, ())


def marker_key(scope: str, key: Key) -> str:
    return f"{scope} {to_json(key).decode()}"


def marked_keys(owner: Owner, markers: Iterable[Node]) -> list[Key]:
    """The keys of the owner's records among `markers`."""
    texts = [node.key.removeprefix(marker_scope(owner)) for node in markers if owner.id in node.open().records]
    return [frozen(msgspec.json.decode(text)) for text in texts]


@lru_cache(4096)
def plain_shape(kind: Kind, columns: tuple[Column, ...]) -> str:
    return NodeShape(kind, columns).id


@lru_cache(4096)
def _erasing(kind: Kind, columns: tuple[Column, ...], labels: tuple[str, ...]) -> str:
    return ERASE + NodeShape(kind, columns, labels).id


@lru_cache(4096)
def _names_in(ids: tuple[str, ...]) -> tuple[frozenset[str], frozenset[str]]:
    shapes = [SHAPES[id] for id in ids]
    names = frozenset(column.name for shape in shapes for column in shape.columns)
    return names, frozenset(label for shape in shapes for label in shape.labels)
