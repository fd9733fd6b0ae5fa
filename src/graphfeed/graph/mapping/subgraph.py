"""What a Python mapping is given: one record's part of the graph, to fill in."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from graphfeed.errors import BadRecord
from graphfeed.graph.mapping.labels import Label, Labels
from graphfeed.graph.model.schema import Key

Readers = str | int | Iterable[str | int | None] | None

_BAD_READERS = "readers are named by text or a number, or a list of those"


class Node:
    """A node that a mapping has named. If its key is null or blank, it is left out, and so are its links."""

    __slots__ = ("extra_labels", "key", "key_label", "owned", "properties")

    def __init__(self, key_label: Label | None, key: Key, owned: bool) -> None:
        self.key_label, self.key, self.owned = key_label, key, owned
        self.properties: dict[str, Any] = {}
        self.extra_labels: tuple[str, ...] = ()

    def set(self, properties: Mapping[str, Any] | None = None, /, **named: Any) -> Self:
        """Set properties. None stands for no value."""
        if properties:
            self.properties.update(properties)
        self.properties.update(named)
        return self

    def label(self, *labels: str) -> Self:
        """Add labels beside the one that the node is keyed by."""
        if not self.owned:
            raise BadRecord("only a record's own node and its children take more labels; use child()")
        own_label = self.key_label.node_type.label if self.key_label else None
        self.extra_labels = tuple(sorted(name for name in {*self.extra_labels, *labels} if name != own_label))
        return self


Link = tuple[Node, str, Node, dict[str, Any] | None, str | None]


class Subgraph:
    """All that one record puts into the graph. Its next version replaces it, and its delete removes it."""

    __slots__ = ("children", "inherits", "labels", "links", "own", "parents", "public", "restricted", "teams", "users")

    def __init__(self, labels: Labels, own: Node | None, restricted: bool) -> None:
        self.labels, self.own, self.restricted = labels, own, restricted
        self.children: dict[tuple[Label, Key], Node] = {}
        self.links: list[Link] = []
        self.users: list[str] = []
        self.teams: list[str] = []
        self.public = False
        self.parents: list[Node] = []
        """The nodes whose readers may read the record."""
        self.inherits = False
        """The record may have parents, also through the YAML keys."""

    @property
    def node(self) -> Node:
        """The record's own node, which has the label in `node:` and the record's key."""
        if self.own is None:
            raise BadRecord("the record has no node of its own; name its label with `node:` beside `python:`")
        return self.own

    def shared(self, label: str, /, **key: Any) -> Node:
        """A node that the record refers to, such as a tag or another record's. It lasts while something links to it."""
        return Node(*self.labels.find(label, key), False)

    def child(self, label: str, /, **key: Any) -> Node:
        """A node that lives and dies with the record, and has its grants. Its key counts across the whole graph."""
        node, own = self.shared(label, **key), self.own
        node.owned = True
        if own is not None and own.key_label is node.key_label and own.key == node.key:
            return own
        if node.key_label is None:
            return node
        return self.children.setdefault((node.key_label, node.key), node)

    def link(
        self,
        source: Node,
        type: str,
        target: Node,
        properties: Mapping[str, Any] | None = None,
        *,
        reverse: str | None = None,
    ) -> None:
        """An edge from `source` to `target`. `reverse` is its name backwards, for Curiosity."""
        if source.key_label is not None and target.key_label is not None:
            self.links.append((source, type, target, dict(properties) if properties else None, reverse))

    def grant(
        self, *, users: Readers = None, teams: Readers = None, public: bool | None = False, inherit: Node | None = None
    ) -> None:
        """Let these read the record's node and its children, as well as whoever reads the shared node `inherit`."""
        if not self.restricted:
            raise BadRecord("grants need the label to be restricted; add `access: {}` beside `python:`")
        if public is not None and type(public) is not bool:
            raise BadRecord("`public` must be True, False or None")
        if users is not None:
            self.users += _names(users)
        if teams is not None:
            self.teams += _names(teams)
        if inherit is not None:
            if not isinstance(inherit, Node) or inherit.owned or self.own is None:
                raise BadRecord("`inherit` takes a node from shared(), and needs `node:` beside `python:`")
            if inherit.key_label is not None:
                self.parents.append(inherit)
                self.inherits = True
        self.public = self.public or public is True

    def inherit_through(self, types: list[str]) -> None:
        """Apply `access: {inherit: ...}` to the links that the function has made."""
        self.inherits = True
        for source, type, target, _, _ in self.links:
            if type in types and source is self.own:
                self.grant(inherit=target)
            elif type in types and target is self.own and not source.owned:
                hint = "name the parent with grant(inherit=node), and drop `inherit` from `access`"
                raise BadRecord(f"a {type} link ends at the record, so it may not come from a parent; {hint}")


def _names(readers: Any) -> list[str]:
    if isinstance(readers, Mapping | bytes):
        raise BadRecord(_BAD_READERS)
    names = []
    for reader in (readers,) if isinstance(readers, str | int) else readers:
        if isinstance(reader, str):
            if reader:
                # This gives a plain str for a subclass, such as the member of an enum.
                names.append(str.__str__(reader))
        elif type(reader) is int:
            names.append(str(reader))
        elif reader is not None:
            raise BadRecord(_BAD_READERS)
    return names
