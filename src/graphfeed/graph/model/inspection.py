"""What `verify`, `trace`, `search`, `export` and `query` need from a back end."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from graphfeed.graph.model.changes import Changes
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


class SearchScope(NamedTuple):
    indexed: Mapping[str, list[str]]
    """The properties to search, by label."""
    restricted: set[str]
    shared: Mapping[str, NodeType]
    """The labels whose nodes can come from another node's record, or can have properties from one."""


class Hit(NamedTuple):
    score: float
    label: str
    properties: dict[str, Any]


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

    def search(self, scope: SearchScope, text: str, login: str | None, limit: int) -> list[Hit]:
        """The best matches that the user may read."""

    def query(self, statement: str, write: bool, **parameters: Any) -> AbstractContextManager[QueryResult]:
        """Run a statement that a user wrote in the graph's own language."""

    def reading(self) -> AbstractContextManager[NodeReader]: ...

    def editing(self) -> AbstractContextManager[NodeEditor]:
        """A transaction during which no consumer writes. It commits when the block ends without an error."""

    def close(self) -> None: ...
