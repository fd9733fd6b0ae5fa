"""Decides what one user may see of shared nodes and shared children.

A shared node is visible to those who may read a record that links to it. A shared property is visible to those who may
read a record that sets its present value.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from graphfeed.graph.backends.neo4j.access import READERS, WITH_READERS, readable
from graphfeed.graph.backends.neo4j.cypher import SIGNATURE
from graphfeed.graph.backends.neo4j.store import NodeStore
from graphfeed.graph.backends.neo4j.values import key_in_properties, to_python
from graphfeed.graph.model.names import signature
from graphfeed.graph.model.nodes import NodeCache
from graphfeed.graph.model.provenance import NO_VALUE, UNKNOWN_VALUE, NodeState, RecordState
from graphfeed.graph.model.schema import GRANT, MARKER, PROVENANCE, PUBLIC, NodeType
from graphfeed.graph.model.values import from_native, value_hash
from graphfeed.graph.plan.references import Reference, references

_READABLE = f"{WITH_READERS} UNWIND $ids AS i MATCH (n) WHERE id(n) = i AND {readable('n')} RETURN collect(i)"
_SIGNATURES = f"CALL {{ {READERS} }} MATCH (_reader)-[grant:{GRANT}]->() RETURN collect(DISTINCT grant.{SIGNATURE})"


@dataclass
class _Hidden:
    """What stays hidden of one node until a readable record is found behind it."""

    node: bool
    properties: dict[str, int]
    """The hash of each value, by name."""


class Visibility:
    def __init__(self, store: NodeStore, restricted: list[str], login: str | None) -> None:
        self._store, self._restricted, self._login = store, restricted, login

    def visible(self, node_type: NodeType, found: dict[int, dict[str, Any]]) -> dict[int, dict[str, Any]]:
        """Returns those of the nodes that the user may see, by id, with the properties that the user may read.

        The nodes must have passed the condition `readable`.
        """
        nodes, hidden = NodeCache(self._store), {}
        for id, properties in found.items():
            node = NodeState(node_type, key_in_properties(node_type, properties), id, properties.get(PROVENANCE, ""))
            hidden[node] = self._hidden(nodes, node, properties)

        def hides_something(node: NodeState) -> bool:
            return hidden[node].node or bool(hidden[node].properties)

        for node, page in references(nodes, list(filter(hides_something, hidden)), hides_something):
            for reference in self.readable_among(page):
                hidden[node].node = False
                for column, value in reference.properties():
                    if hidden[node].properties.get(column.name) == value_hash(value):
                        del hidden[node].properties[column.name]
        shown = {}
        for node, left in hidden.items():
            if not left.node:
                names = [name for name in found[node.id] if name[0] != "_" and name not in left.properties]
                shown[node.id] = {name: found[node.id][name] for name in names}
        return shown

    def readable_among(self, found: list[Reference]) -> list[Reference]:
        ids = list({reference.root.id for reference in found if reference.root.node_type != MARKER})
        user = {"restricted": self._restricted, "login": self._login}
        allowed = set(self._store.run(_READABLE, ids=ids, **user)[0]) if ids else set()
        return [each for each in found if each.root.id in allowed or self._reads_without_node(each)]

    def _hidden(self, nodes: NodeCache, node: NodeState, properties: dict[str, Any]) -> _Hidden:
        provenance, of_owners = node.provenance, nodes.owned_properties(node)
        if provenance.parent_count() > 1:
            shared = (provenance.setters.keys() | of_owners) - nodes.record_properties(node)
        else:
            # When an only owner writes a property, its hash is dropped. So a value that has a hash is another record's.
            shared = set()
            for name, (_, hashed) in provenance.setters.items():
                if name not in of_owners or hashed not in (UNKNOWN_VALUE, NO_VALUE):
                    shared.add(name)
        names = (shared & properties.keys()) - {PUBLIC}
        hashes = {name: value_hash(from_native(to_python(properties[name]))) for name in names}
        # A node with a restricted label has already passed on its own grants.
        is_visible = provenance.is_owned() or provenance.foreign or node.node_type.label in self._restricted
        return _Hidden(not is_visible, hashes)

    def _reads_without_node(self, reference: Reference) -> bool:
        """A record that has no node gives its readers to its children, in grants that carry its signature."""
        root = reference.root
        if root.node_type != MARKER:
            return False
        if self._store.schemas.record_type(reference.record_type).node_type.label not in self._restricted:
            return True
        return self._has_public_child(reference.state) or signature(root.node_type, root.key) in self._signatures

    @cached_property
    def _signatures(self) -> set[str]:
        """The signatures on the user's grants."""
        return set(self._store.run(_SIGNATURES, login=self._login)[0])

    def _has_public_child(self, state: RecordState) -> bool:
        for id, pairs in state.shared.items():
            names = self._store.schemas.properties(id).names
            if PUBLIC in names and any(values[names.index(PUBLIC)] for _, values in pairs):
                return True
        return False
