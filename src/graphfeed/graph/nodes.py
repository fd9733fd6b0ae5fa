"""The nodes that one batch touches, and the properties that follow from their books."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from itertools import filterfalse, repeat
from typing import Any, NamedTuple, Protocol

import msgspec

from graphfeed.graph.books import ERASE, Entry, Node, digest, frozen, to_json
from graphfeed.graph.shapes import MARKER, SHAPES, Column, EdgeShape, Key, Kind, NodeShape, Owner

_JSON_KEY_BYTES = 8100
"""Neo4j indexes a text of about this size."""
_RAW = "'"


class LinkedRecords(NamedTuple):
    """The records behind one page of a node's edges."""

    homes: list[Node]
    """Their nodes or markers, each with its id and its book."""
    full: bool
    """The node may have more edges."""
    untraced: bool
    """An edge may belong to a record that cannot be found through it."""


class Reader(Protocol):
    """What working out a batch needs to ask of a graph."""

    def find(self, kind: Kind, keys: list[Key]) -> Iterable[tuple[int, Any, str]]:
        """For each key that has a node: its index in `keys`, the node's id, and its book or ""."""

    def may_have_markers(self, scope: str) -> bool:
        """False if no marker's key starts with `scope`, as in most sources."""

    def learn(self) -> None:
        """Take in the shapes that the graph has stored."""

    def exclude_other_writers(self) -> None:
        """Wait for the batches that are being written, and let no other start until this one has ended."""

    def linked_records(self, nodes: list[Node], skip: int, limit: int) -> Iterable[tuple[Node, LinkedRecords]]:
        """For each node: the records behind `limit` of its edges, after the first `skip`."""

    def records_mentioning(self, texts: list[str]) -> Iterator[list[Node]]:
        """Scan for the nodes and markers of records whose books hold one of the texts. Others may be among them."""


class Nodes:
    def __init__(self, reader: Reader) -> None:
        self.reader = reader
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
            for index, id, stored in self.reader.find(kind, wanted) if ask else ():
                node = made[index]
                node.id, node.stored = id, stored
        return nodes

    def markers(self, scope: str, keys: list[Key]) -> dict[Key, Node]:
        """The markers that exist for some of the records with these keys."""
        if not keys or not self.reader.may_have_markers(scope):
            return {}
        names = [marker_key(scope, key) for key in keys]
        nodes = self.load(MARKER, names)
        return {key: nodes[name] for key, name in zip(keys, names, strict=True) if nodes[name].id is not None}

    def shape(self, id: str) -> Any:
        """A shape that a book names. Another mapping may have written it."""
        if id not in SHAPES:
            self.reader.learn()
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

    def owned_names(self, node: Node) -> tuple[frozenset[str], frozenset[str]]:
        """The properties that the node's own records hold, and those that they or its parents hold."""
        book = node.open()
        if not book.is_held():
            return frozenset(), frozenset()
        of_owners = self.held(node)[0]
        return _names_in(tuple(entry.shape for entry in book.records.values() if entry.shape))[0], of_owners

    def erase_released(self, node: Node) -> list[str]:
        """Erase what records have let go of, unless another still holds it. Returns the erased properties."""
        names, labels = self.held(node)
        erased = []
        for id in node.released:
            shape = self.shape(id)
            columns = tuple(column for column in shape.columns if column.name not in names)
            lost = tuple(label for label in shape.labels if label not in labels)
            if columns or lost:
                node.write(_erasing(node.kind, columns, lost), ())
                erased += [column.name for column in columns]
        node.released = ()
        return erased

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


def scope_of(home: Node) -> str:
    """The marker scope of the record whose node or marker is `home`."""
    return home.key.partition(" ")[0] if home.kind == MARKER else plain_shape(home.kind, ())


def record_name(home: Node) -> str:
    """The key that the marker of the record at `home` has, or would have."""
    return str(home.key) if home.kind == MARKER else marker_key(plain_shape(home.kind, ()), home.key)


def marker_key(scope: str, key: Key) -> str:
    """JSON spells a control character in six bytes, so a text that would grow too long to index is left as it is."""
    text = to_json(key)
    if len(text) > _JSON_KEY_BYTES and type(key) is str:
        return f"{scope} {_RAW}{key}"
    return f"{scope} {text.decode()}"


def key_in(name: str) -> Key:
    """The reverse of `marker_key`."""
    text = name.partition(" ")[2]
    return text[1:] if text.startswith(_RAW) else frozen(msgspec.json.decode(text))


def entries_in(owner: Owner, nodes: Iterable[Node]) -> dict[Key, Entry]:
    """The owner's entries on these nodes or markers, by the key of their records."""
    entries = {}
    for node in nodes:
        if entry := node.open().records.get(owner.id):
            entries[key_in(node.key) if node.kind == MARKER else node.key] = entry
    return entries


@lru_cache(4096)
def plain_shape(kind: Kind, columns: tuple[Column, ...]) -> str:
    return NodeShape(kind, columns).id


@lru_cache(4096)
def labelling(kind: Kind, labels: tuple[str, ...]) -> str:
    return NodeShape(kind, (), labels).id


@lru_cache(4096)
def _erasing(kind: Kind, columns: tuple[Column, ...], labels: tuple[str, ...]) -> str:
    return ERASE + NodeShape(kind, columns, labels).id


@lru_cache(4096)
def _names_in(ids: tuple[str, ...]) -> tuple[frozenset[str], frozenset[str]]:
    shapes = [SHAPES[id] for id in ids]
    names = frozenset(column.name for shape in shapes for column in shape.columns)
    return names, frozenset(label for shape in shapes for label in shape.labels)
