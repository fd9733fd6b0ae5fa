"""Decides what one user may see of shared nodes and shared children.

A shared node is visible to those who may read a record that links to it. A shared property is visible to those who may
read a record that sets its present value.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from neo4j import Transaction

from graphfeed.graph.backends.neo4j.linked import key_of, plain
from graphfeed.graph.backends.neo4j.store import NodeStore
from graphfeed.graph.model.nodes import Nodes, signature
from graphfeed.graph.model.provenance import NO_VALUE, UNKNOWN_VALUE, NodeState, RecordState
from graphfeed.graph.model.schema import ELEMENTS, GRANT, MARKER, MEMBERSHIP, PROVENANCE, PUBLIC, NodeType
from graphfeed.graph.plan.references import Reference, references
from graphfeed.graph.plan.shared_properties import value_hash


def readable(node: str) -> str:
    """The Cypher condition that the user $login may read a node, given the $restricted labels."""
    return f"""(
      none(label IN labels({node}) WHERE label IN $restricted) OR {node}.{PUBLIC} = true
      OR EXISTS {{ ({node})<-[:{GRANT}]-(:User {{login: $login}}) }}
      OR EXISTS {{ ({node})<-[:{GRANT}]-(:Team)<-[:{MEMBERSHIP}]-(:User {{login: $login}}) }}
    )"""


_READABLE = f"UNWIND $ids AS i MATCH (n) WHERE id(n) = i AND {readable('n')} RETURN collect(i)"


@dataclass
class _Doubt:
    """What is not yet known to be visible of one node."""

    node: bool
    properties: dict[str, int]
    """The hash of each value, by name."""


class Visibility:
    def __init__(self, transaction: Transaction, restricted: list[str], login: str | None) -> None:
        self._store, self._restricted, self._login = NodeStore(transaction), restricted, login

    def visible(self, node_type: NodeType, found: dict[int, dict[str, Any]]) -> dict[int, dict[str, Any]]:
        """Of these nodes, by id: those that the user may see, with the properties that the user may read.

        The nodes must have passed the condition `readable`.
        """
        nodes, doubts = Nodes(self._store), {}
        for id, properties in found.items():
            node = NodeState(node_type, key_of(node_type, properties), id, properties.get(PROVENANCE, ""))
            doubts[node] = self._doubt(nodes, node, properties)

        def in_doubt(node: NodeState) -> bool:
            return doubts[node].node or bool(doubts[node].properties)

        for node, its_references in references(nodes, list(filter(in_doubt, doubts)), in_doubt):
            doubt = doubts[node]
            for reference in self._readable(its_references):
                doubt.node = False
                for column, value in reference.properties():
                    if doubt.properties.get(column.name) == value_hash(value):
                        del doubt.properties[column.name]
        shown = {}
        for node, doubt in doubts.items():
            if not doubt.node:
                names = [name for name in found[node.id] if name[0] != "_" and name not in doubt.properties]
                shown[node.id] = {name: found[node.id][name] for name in names}
        return shown

    def _doubt(self, nodes: Nodes, node: NodeState, properties: dict[str, Any]) -> _Doubt:
        provenance = node.open()
        of_records, of_owners = nodes.owned_names(node)
        if provenance.parent_count() > 1:
            shared = (provenance.gifts.keys() | of_owners) - of_records
        else:
            # An only parent has not written a value whose hash the book still has.
            hashed = {name for name, (_, value) in provenance.gifts.items() if value not in (UNKNOWN_VALUE, NO_VALUE)}
            shared = (provenance.gifts.keys() - of_owners) | hashed
        hashes = {name: value_hash(plain(properties[name])) for name in shared - {PUBLIC} if name in properties}
        # A node of a restricted label has passed on its own grants.
        return _Doubt(
            not (provenance.is_held() or provenance.foreign or node.node_type.label in self._restricted), hashes
        )

    def _readable(self, found: list[Reference]) -> list[Reference]:
        ids = list({reference.root.id for reference in found if reference.root.node_type != MARKER})
        user = {"restricted": self._restricted, "login": self._login}
        allowed = set(self._store.run(_READABLE, ids=ids, **user)[0]) if ids else set()
        return [each for each in found if each.root.id in allowed or self._reads_without_node(each)]

    def _reads_without_node(self, reference: Reference) -> bool:
        """A record that has no node gives its readers to its children, in grants that carry its signature."""
        if reference.root.node_type != MARKER:
            return False
        if ELEMENTS[reference.record_type].node_type.label not in self._restricted:
            return True
        return _is_public(reference.entry) or signature(reference.root) in self._signatures

    @cached_property
    def _signatures(self) -> set[str]:
        """Those of the signed grants that the user has."""
        return set(self._store.run(_SIGNATURES, login=self._login)[0])


_SIGNATURES = f"""
MATCH (:User {{login: $login}})-[:{MEMBERSHIP}*0..1]->(reader:User|Team)-[grant:{GRANT}]->()
WHERE reader.login = $login OR reader:Team
RETURN collect(DISTINCT grant._by)
"""


def _is_public(entry: RecordState) -> bool:
    for id, pairs in entry.shared.items():
        for _, values in pairs:
            if any(column.name == PUBLIC and value for column, value in zip(ELEMENTS[id].columns, values, strict=True)):
                return True
    return False
