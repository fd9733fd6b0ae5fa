"""The nodes that one batch touches, and the properties that follow from their books."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from itertools import filterfalse, repeat
from typing import Any, NamedTuple, Protocol

import msgspec

from graphfeed.graph.model.provenance import ERASE, NodeState, RecordState, digest, frozen, to_json
from graphfeed.graph.model.schema import ELEMENTS, MARKER, Column, EdgeSchema, Key, NodeSchema, NodeType, RecordType

_JSON_KEY_BYTES = 8100
"""Neo4j indexes a text of about this size."""
_RAW = "'"


class LinkedRecords(NamedTuple):
    """The records behind one page of a node's edges."""

    roots: list[NodeState]
    """Their nodes or markers, each with its id and its book."""
    full: bool
    """The node may have more edges."""
    untraced: bool
    """An edge may belong to a record that cannot be found through it."""


class GraphReader(Protocol):
    """What working out a batch needs to ask of a graph."""

    def find(self, node_type: NodeType, keys: list[Key]) -> Iterable[tuple[int, Any, str]]:
        """For each key that has a node: its index in `keys`, the node's id, and its book or ""."""

    def may_have_markers(self, scope: str) -> bool:
        """False if no marker's key starts with `scope`, as in most sources."""

    def learn(self) -> None:
        """Take in the shapes that the graph has stored."""

    def exclude_other_writers(self) -> None:
        """Wait for the batches that are being written, and let no other start until this one has ended."""

    def linked_records(
        self, nodes: list[NodeState], skip: int, limit: int
    ) -> Iterable[tuple[NodeState, LinkedRecords]]:
        """For each node: the records behind `limit` of its edges, after the first `skip`."""

    def records_mentioning(self, texts: list[str]) -> Iterator[list[NodeState]]:
        """Scan for the nodes and markers of records whose books hold one of the texts. Others may be among them."""


class Nodes:
    def __init__(self, reader: GraphReader) -> None:
        self.reader = reader
        self.by_node_type: defaultdict[NodeType, dict[Key, NodeState]] = defaultdict(dict)

    def __iter__(self) -> Iterator[NodeState]:
        for nodes in self.by_node_type.values():
            yield from nodes.values()

    def load(self, node_type: NodeType, keys: Iterable[Key], ask: bool = True) -> dict[Key, NodeState]:
        """All nodes of `node_type` met so far, after reading those of `keys` that are new. Absent ones have no id.

        Without `ask`, the new ones are taken to be absent.
        """
        nodes = self.by_node_type[node_type]
        if wanted := list(filterfalse(nodes.__contains__, dict.fromkeys(keys))):
            made = list(map(NodeState, repeat(node_type), wanted))
            nodes.update(zip(wanted, made, strict=True))
            for index, id, stored in self.reader.find(node_type, wanted) if ask else ():
                node = made[index]
                node.id, node.stored = id, stored
        return nodes

    def markers(self, scope: str, keys: list[Key]) -> dict[Key, NodeState]:
        """The markers that exist for some of the records with these keys."""
        if not keys or not self.reader.may_have_markers(scope):
            return {}
        names = [marker_key(scope, key) for key in keys]
        nodes = self.load(MARKER, names)
        return {key: nodes[name] for key, name in zip(keys, names, strict=True) if nodes[name].id is not None}

    def element(self, id: str) -> Any:
        """A shape that a book names. Another mapping may have written it."""
        if id not in ELEMENTS:
            self.reader.learn()
        return ELEMENTS[id]

    def ends(self, element: EdgeSchema, root: NodeState, key: Key) -> tuple[NodeState, NodeState]:
        if not element.root:
            return self.by_node_type[element.source][key[0]], self.by_node_type[element.target][key[1]]
        other = self.by_node_type[element.other][key]
        return (root, other) if element.root == "source" else (other, root)

    def held(self, node: NodeState) -> tuple[frozenset[str], frozenset[str]]:
        """The properties and labels that records hold on `node`."""
        ids = tuple(node.open().elements())
        for id in ids:
            self.element(id)
        return _names_in(ids)

    def owned_names(self, node: NodeState) -> tuple[frozenset[str], frozenset[str]]:
        """The properties that the node's own records hold, and those that they or its parents hold."""
        provenance = node.open()
        if not provenance.is_held():
            return frozenset(), frozenset()
        of_owners = self.held(node)[0]
        return _names_in(tuple(entry.element for entry in provenance.records.values() if entry.element))[0], of_owners

    def erase_released(self, node: NodeState) -> list[str]:
        """Erase what records have let go of, unless another still holds it. Returns the erased properties."""
        names, labels = self.held(node)
        erased = []
        for id in node.released:
            element = self.element(id)
            columns = tuple(column for column in element.columns if column.name not in names)
            lost = tuple(label for label in element.labels if label not in labels)
            if columns or lost:
                node.write(_erasing(node.node_type, columns, lost), ())
                erased += [column.name for column in columns]
        node.released = ()
        return erased

    def take_back(self, node: NodeState, names: Iterable[str]) -> None:
        """Erase the named gifts."""
        given = node.open().gifts
        if columns := tuple(Column(name) for name in list(names) if given.pop(name, None)):
            node.write(_erasing(node.node_type, columns, ()), ())


def ends_named(element: EdgeSchema, keys: Collection[Key]) -> list[tuple[NodeType, Iterable[Key]]]:
    """The nodes, other than the record's own, that edges with these keys touch."""
    if element.root:
        return [(element.other, keys)]
    return [(element.source, [source for source, _ in keys]), (element.target, [target for _, target in keys])]


def signature(root: NodeState) -> str:
    """Stands for the record whose node or marker is `root`."""
    return f"{digest((root.node_type.label, root.key)):x}"


def marker_scope(record_type: RecordType) -> str:
    """Starts the key of each of the owner's markers. Owners of one kind share markers, as they share nodes."""
    return plain_element(record_type.node_type, ())


def scope_of(root: NodeState) -> str:
    """The marker scope of the record whose node or marker is `root`."""
    return root.key.partition(" ")[0] if root.node_type == MARKER else plain_element(root.node_type, ())


def record_name(root: NodeState) -> str:
    """The key that the marker of the record at `root` has, or would have."""
    return str(root.key) if root.node_type == MARKER else marker_key(plain_element(root.node_type, ()), root.key)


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


def entries_in(record_type: RecordType, nodes: Iterable[NodeState]) -> dict[Key, RecordState]:
    """The owner's entries on these nodes or markers, by the key of their records."""
    entries = {}
    for node in nodes:
        if entry := node.open().records.get(record_type.id):
            entries[key_in(node.key) if node.node_type == MARKER else node.key] = entry
    return entries


@lru_cache(4096)
def plain_element(node_type: NodeType, columns: tuple[Column, ...]) -> str:
    return NodeSchema(node_type, columns).id


@lru_cache(4096)
def labelling(node_type: NodeType, labels: tuple[str, ...]) -> str:
    return NodeSchema(node_type, (), labels).id


@lru_cache(4096)
def _erasing(node_type: NodeType, columns: tuple[Column, ...], labels: tuple[str, ...]) -> str:
    return ERASE + NodeSchema(node_type, columns, labels).id


@lru_cache(4096)
def _names_in(ids: tuple[str, ...]) -> tuple[frozenset[str], frozenset[str]]:
    elements = [ELEMENTS[id] for id in ids]
    names = frozenset(column.name for element in elements for column in element.columns)
    return names, frozenset(label for element in elements for label in element.labels)
