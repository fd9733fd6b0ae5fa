"""What `verify`, `trace`, `search`, `export` and `query` need from a back end."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from graphfeed.graph.model.changes import Changes
from graphfeed.graph.model.chunks import Vector
from graphfeed.graph.model.consumer_state import ConsumerState
from graphfeed.graph.model.nodes import NodeReader
from graphfeed.graph.model.progress import Partition, Progress
from graphfeed.graph.model.provenance import NodeState, Provenance
from graphfeed.graph.model.schema import Key, NodeType

QueryResult = tuple[list[str], Iterator[dict[str, Any]]]
"""The names of the columns, and the rows."""


class StoredNode(NamedTuple):
    name: str
    """See names.py."""
    labels: list[str]
    properties: dict[str, Any]
    """Times and dates are Python's own. The provenance is left out."""
    provenance: Provenance | None
    """None if the node has none, or if it cannot be decoded."""
    orphan: bool
    """graphfeed made the node, and nothing owns it or refers to it."""


class StoredEdge(NamedTuple):
    id: str
    type: str
    source: str
    target: str
    signature: str
    """The signature of the record that wrote it, or "" for an edge that carries none."""
    properties: dict[str, Any]


class Neighbour(NamedTuple):
    """An edge at some node, and the node at its other end."""

    edge_id: str
    edge_type: str
    edge_properties: dict[str, Any]
    outgoing: bool
    labels: list[str]
    properties: dict[str, Any]


class EmbeddedLabel(NamedTuple):
    label: str
    chunk_label: str
    public: tuple[str, ...]
    """The labels that can be public, among its own and those that it inherits from."""


class SearchScope(NamedTuple):
    indexed: Mapping[str, list[str]]
    """The properties to search by words, by label."""
    embedded: list[EmbeddedLabel]
    restricted: set[str]
    shared: Mapping[str, NodeType]
    """The labels whose nodes can come from another node's record, or can have properties from one."""
    vectors: set[tuple[str, str]]
    """The labels and names of the properties that hold a source's own vectors."""


class Query(NamedTuple):
    text: str
    login: str | None
    limit: int
    vector: Vector | None = None
    model: str = ""
    """The id of the model that gave `vector`. Only the chunks that it has embedded are compared."""


class Match(NamedTuple):
    label: str
    properties: dict[str, Any]
    text_score: float
    closeness: float | None = None
    """How near the nearest of the record's chunks is to the query, from 0 to 1. None if it has no vector."""
    passage: str | None = None


class LoadStatus(NamedTuple):
    """How far the consumers of all projects are."""

    progress: dict[str, dict[Partition, Progress]]
    states: object
    """It compares equal for as long as no consumer's state has changed."""


class Grant(NamedTuple):
    """One way in which a user may read a node. Each node on the way is given as its labels and properties."""

    readers: list[tuple[list[str], dict[str, Any]]]
    """The user, and then the teams up to the one that has the grant. It is empty if the holder is public."""
    heirs: list[tuple[list[str], dict[str, Any]]]
    """The node that the grant is on, and then those that inherit it, down to the node in question."""


class NodeEditor(NodeReader, Protocol):
    """The writes of `verify --repair`. Each may raise Conflict."""

    def update(self, nodes: Iterable[NodeState]) -> None: ...

    def delete_orphans(self, candidates: Iterable[NodeState]) -> list[NodeState]: ...

    def delete_edge(self, edge: StoredEdge) -> None: ...

    def apply(self, changes: Changes) -> None: ...


class Inspector(Protocol):
    """One project's view of a graph. It is made with a SchemaTable, and with the scope of the project's teams.

    `rows`, `search` and `query` give times, dates and durations as ISO 8601 text.
    """

    def consumer_states(self) -> dict[str, ConsumerState]:
        """By group. This also loads the schemas."""

    def load_schemas(self) -> None:
        """Add all schema elements that the graph has stored to the table."""

    def progress(self, group: str) -> dict[Partition, Progress]: ...

    def nodes(self, node_type: NodeType, key: Key | None = None) -> Iterator[StoredNode]:
        """The node with this key, or else all nodes of the type that have a whole key."""

    def edges(self, type: str, source: NodeType, target: NodeType) -> Iterator[StoredEdge]:
        """All such edges. Those at other projects' teams are left out, unless they are grants."""

    def neighbours(
        self, node_type: NodeType, key: Key, signature: str | None = None, limit: int | None = None
    ) -> list[Neighbour]:
        """The edges at one node, or only those of them that carry a record's signature."""

    def labels(self) -> list[str]:
        """All labels in the graph, whoever wrote them."""

    def property_names(self, label: str) -> list[str]:
        """The names of all properties that the nodes with a label have, sorted."""

    def rows(self, label: str, names: Sequence[str], order_by: str | None = None) -> Iterator[list[Any]]:
        """These properties of each node with a label."""

    def load_status(self) -> LoadStatus: ...

    def search(self, scope: SearchScope, query: Query) -> list[Match]:
        """For each label: the best matches by words and by meaning that the user may read. Any thread may call it."""

    def grants(self, node_type: NodeType, key: Key, login: str) -> list[Grant]:
        """The grants through which a user may read a node whose label has `access`."""

    def ancestors(self, node_type: NodeType, key: Key) -> list[tuple[list[str], dict[str, Any], Provenance]]:
        """The labels, properties and provenance of a node and of those that it inherits from, up to a hundred."""

    def query(self, statement: str, write: bool, **parameters: Any) -> AbstractContextManager[QueryResult]:
        """Run a statement that a user wrote in the graph's own language."""

    def reading(self) -> AbstractContextManager[NodeReader]: ...

    def editing(self) -> AbstractContextManager[NodeEditor]:
        """A transaction during which no consumer writes. It commits when the block ends without an error."""

    def close(self) -> None: ...
