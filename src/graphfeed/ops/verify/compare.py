"""Compares the graph's nodes and edges with the records' expectations.

What no record expects is taken to be a user's, and is left alone, unless it gives access.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from graphfeed.graph.model.inspection import StoredEdge, StoredNode
from graphfeed.graph.model.names import type_id_in
from graphfeed.graph.model.provenance import Provenance
from graphfeed.graph.model.schema import PUBLIC, Column, is_grant, node_type_id
from graphfeed.graph.model.values import digest, from_native, to_native, value_hash
from graphfeed.ops.verify.differences import Difference, Fault
from graphfeed.ops.verify.names import NodeNames, show_value
from graphfeed.ops.verify.records import Expectation
from graphfeed.ops.verify.scratch import Scratch
from graphfeed.ops.verify.topics import TopicCopy

_SETTERS = "SELECT property, hash, required FROM setters WHERE name = ?"
_NOT_IN_SOURCE = "the source does not give it"


class GraphComparison:
    def __init__(self, topics: TopicCopy, scratch: Scratch, is_set: Callable[[str, str, int], bool]) -> None:
        """`is_set` asks the graph whether any record sets a node's property to the value with a given hash."""
        self._scratch, self._is_set = scratch, is_set
        self._schemas, self._names = topics.schemas, NodeNames(topics.schemas)
        self._elements = {element.id for element in topics.all_elements()}
        self._type_ids = {node_type_id(self._schemas.record_type(id).node_type) for id in topics.peers}
        self._granting_ends: dict[tuple[str, str, str], str] = {}
        """For each type of grant and the types of its ends: the end whose record decides on such grants."""
        self._restricted: set[str] = set()
        for edge in filter(is_grant, topics.edge_elements()):
            self._granting_ends[edge.type, node_type_id(edge.source), node_type_id(edge.target)] = edge.root or "target"
            if edge.is_from_access:
                self._restricted.add(node_type_id(edge.protected))

    def differences(self) -> Iterator[Difference]:
        for (name,), expected, found in self._scratch.pairs("name", "expected_nodes", "nodes"):
            if found:
                yield from self._owned_properties(found[0], expected)
                yield from self._parents(found[0], expected)
                yield from self._shared_properties(found[0])
                continue
            for each in expected:
                if each.values is not None:
                    detail = f"a child of {self._names.show(each.record.name)} is gone"
                    yield Difference("missing node", self._names.show(name), detail, each.record)
        for ends, expected, edges in self._scratch.pairs("type, source, target, signature", "expected_edges", "edges"):
            yield from self._edges(ends[0], ends[1], ends[2], expected, edges)

    def _on_node(self, fault: Fault, node: StoredNode, detail: str, **repair: Any) -> Difference:
        return Difference(fault, self._names.show(node.name), detail, node=node.name, **repair)

    def _owned_properties(self, node: StoredNode, expected: list[Expectation]) -> Iterator[Difference]:
        """Where several records own one child, the value of any of them is right, unless it is a null."""
        options: defaultdict[str, list[tuple[Column, Any, Expectation]]] = defaultdict(list)
        unknown = self._schemas.property_names(self._elements_of_other_parents(node, expected))
        for each in expected:
            element = self._schemas.node(each.element)
            if each.values is None:
                unknown.update(name for name in element.names if not (each.quarantined and name == PUBLIC))
                continue
            for column, value in zip(element.columns, each.values, strict=True):
                options[column.name].append((column, value, each))
            for label in sorted(set(element.labels) - set(node.labels)):
                yield Difference("label", self._names.show(node.name), f"it lacks the label {label}", each.record)

        is_public = PUBLIC in node.properties and type_id_in(node.name) in self._restricted and _is_ours(node)
        if is_public and PUBLIC not in unknown and not any(value for _, value, _ in options.get(PUBLIC, ())):
            options.pop(PUBLIC, None)
            yield self._on_node("extra grant", node, f"it has {PUBLIC}, but {_NOT_IN_SOURCE}", properties=(PUBLIC,))
        for name, all_options in options.items():
            right = [option for option in all_options if option[1] is not None] or all_options
            if name not in unknown and not any(_same(node.properties.get(name), value) for _, value, _ in right):
                column, value, each = right[-1]
                detail = _mismatch(node.properties, column, value)
                yield self._on_node("property", node, detail, record=each.record, stale=(name,))

    def _elements_of_other_parents(self, node: StoredNode, expected: list[Expectation]) -> list[str]:
        """The schema ids that parents outside the comparison have written on a child."""
        if node.provenance is None:
            return []
        signatures, counted = {each.signature for each in expected}, self._further_parents(node.provenance, expected)
        ids = [id for parent, id in node.provenance.parents.items() if parent.partition(" ")[0] not in signatures]
        return ids + [name.partition(" ")[2] for name in node.provenance.more_parents if name not in counted]

    def _parents(self, node: StoredNode, expected: list[Expectation]) -> Iterator[Difference]:
        if node.provenance is None:
            return
        if node.orphan:
            yield self._on_node("orphan", node, "nothing refers to this shared node")
            return
        listings = {f"{each.signature} {each.element}" for each in expected}
        for parent, element in node.provenance.parents.items():
            if parent not in listings and element in self._elements and self._is_compared(parent.split()[0]):
                yield self._on_node("orphan", node, "its record no longer has this child", parent=parent)
        counted = self._further_parents(node.provenance, expected)
        for name in sorted(counted.keys() | node.provenance.more_parents.keys()):
            type_id, _, element = name.partition(" ")
            stored = node.provenance.more_parents.get(name, 0)
            if stored != counted[name] and element in self._elements and type_id in self._type_ids:
                detail = f"its bookkeeping counts {stored:,} further parents, but it has {counted[name]:,}"
                yield self._on_node("out of date", node, detail, recount=(name, stored, counted[name]))

    def _further_parents(self, provenance: Provenance, expected: list[Expectation]) -> Counter[str]:
        """What a child's `more_parents` should be: the expected parents that its provenance does not name."""
        counted: Counter[str] = Counter()
        if provenance.more_parents or len(expected) > len(provenance.parents):
            listings = {f"{each.signature} {each.element}": each for each in expected if each.key is not None}
            for listing, each in listings.items():
                if listing not in provenance.parents:
                    counted[f"{type_id_in(each.record.name)} {each.element}"] += 1
        return counted

    def _shared_properties(self, node: StoredNode) -> Iterator[Difference]:
        """A shared property must have the value of a record that sets it. It may be absent only if none does."""
        provenance = node.provenance or Provenance()
        hashes: defaultdict[str, set[int]] = defaultdict(set)
        required = set()
        for name, hashed, is_required in self._scratch.execute(_SETTERS, (node.name,)):
            hashes[name].add(hashed)
            if is_required:
                required.add(name)
        owned = self._schemas.property_names(provenance.owner_elements()) if hashes or provenance.setters else set()
        for name in sorted((hashes.keys() | provenance.setters.keys()) - owned):
            found = node.properties.get(name)
            if found is None:
                is_right = name not in required
            else:
                hashed = value_hash(from_native(found))
                is_right = hashed in hashes[name] or self._is_set(node.name, name, hashed)
            if not is_right:
                statement = "SELECT data FROM setters WHERE name = ? AND property = ? AND required LIMIT 1"
                setter = next(self._scratch.objects(statement, node.name, name), None)
                detail = f"{name} is {show_value(found)}, which is not what a record sets"
                yield self._on_node("property", node, detail, record=setter, properties=(name,))

    def _edges(
        self, type: str, source: str, target: str, expected: list[Expectation], edges: list[StoredEdge]
    ) -> Iterator[Difference]:
        """Compare the parallel edges that have one type and one signature."""

        def difference(fault: Fault, detail: str, **repair: Any) -> Difference:
            subject = f"{self._names.show(source)}-[:{type}]->{self._names.show(target)}"
            return Difference(fault, subject, detail, **repair)

        required = [each for each in expected if each.values is not None]
        # The edges that a user has put properties on are matched first, so they are the ones that stay.
        spare = sorted(edges, key=lambda edge: (-len(edge.properties), edge.id))
        unmatched = []
        for each in required:
            if match := next((edge for edge in spare if not self._edge_mismatches(each, edge)), None):
                spare.remove(match)
            else:
                unmatched.append(each)
        for each in unmatched:
            if spare:
                yield difference("property", "; ".join(self._edge_mismatches(each, spare.pop(0))), record=each.record)
            else:
                detail = f"{self._names.show(each.record.name)} gives it"
                yield difference("missing edge", detail, record=each.record, missing_edge=(each.element, each.key))
        if not edges or not (spare or len(edges) > len(expected)):
            return

        signature, is_our_grant = edges[0].signature, self._is_our_grant(edges[0])
        ours = []
        if is_our_grant or (signature and self._is_compared(signature)):
            ours = spare
        elif required and not signature:
            # Beside an unsigned edge of ours, one with properties is a user's, and one without is a duplicate.
            ours = [edge for edge in edges if not edge.properties][len(required) :]
        if not self._may_be_of_skipped_record(signature, source, target):
            for edge in ours[len(expected) - len(required) :]:
                fault: Fault = "extra grant" if is_our_grant and not expected else "extra edge"
                yield difference(fault, "it is doubled" if expected else _NOT_IN_SOURCE, edge=edge)

    def _edge_mismatches(self, expected: Expectation, edge: StoredEdge) -> list[str]:
        found = []
        for column, value in zip(self._schemas.edge(expected.element).columns, expected.values or (), strict=True):
            if not _same(edge.properties.get(column.name), value):
                found.append(_mismatch(edge.properties, column, value))
        return found

    def _is_our_grant(self, edge: StoredEdge) -> bool:
        """Whether the edge gives access to a node whose readers only the source may decide."""
        end = self._granting_ends.get((edge.type, type_id_in(edge.source), type_id_in(edge.target)))
        node = self._scratch.node(getattr(edge, end)) if end else None
        if not (node and node.provenance and _is_ours(node)):
            return False
        is_listed = any(parent.split()[0] == edge.signature for parent in node.provenance.parents)
        if is_listed or (node.provenance.more_parents and edge.signature):
            # One of the child's parents may have written the grant, and only a compared record can tell.
            return self._is_compared(edge.signature)
        return True

    def _is_compared(self, signature: str) -> bool:
        """Whether the signature is that of a record whose nodes and edges are compared."""
        statement = "SELECT min(compared) FROM records WHERE signature = ?"
        return bool(self._scratch.execute(statement, (signature,)).fetchone()[0])

    def _may_be_of_skipped_record(self, signature: str, source: str, target: str) -> bool:
        """Whether an edge may belong to a record that changed during the comparison, or that differs as a whole."""
        statement = "SELECT 1 FROM records WHERE (signature = ? OR name IN (?, ?)) AND NOT compared"
        return self._scratch.execute(statement, (signature, source, target)).fetchone() is not None


def _is_ours(node: StoredNode) -> bool:
    return node.provenance is not None and (node.provenance.is_owned() or not node.provenance.foreign)


def _same(found: Any, wanted: Any) -> bool:
    """Unlike ==, hashes tell 1 from true and from 1.0, and take NaN to equal itself."""
    return digest(from_native(found)) == digest(wanted)


def _mismatch(properties: dict[str, Any], column: Column, wanted: Any) -> str:
    found = show_value(properties.get(column.name))
    return f"{column.name} is {found}, should be {show_value(to_native(column.type, wanted))}"
