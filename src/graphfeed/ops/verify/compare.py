"""Holds the real nodes and edges against the records' claims. What no record claims is the user's, unless it grants."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from graphfeed.graph.model.nodes import marker_scope
from graphfeed.graph.model.provenance import Provenance, digest
from graphfeed.graph.model.schema import (
    ELEMENTS,
    GRANT,
    PUBLIC,
    TEAM,
    USER,
    Column,
    EdgeSchema,
    NodeType,
    node_types_in,
)
from graphfeed.graph.plan.shared_properties import value_hash
from graphfeed.ops.verify.actual import ActualEdge, ActualNode
from graphfeed.ops.verify.differences import Difference
from graphfeed.ops.verify.expectations import Expectation
from graphfeed.ops.verify.expected import Expected
from graphfeed.ops.verify.names import named, native, plain, show_edge, show_node, show_value
from graphfeed.ops.verify.scratch import Scratch

_NEVER_GIVEN = "the source does not give it"


def edge_elements(said: Expected) -> list[EdgeSchema]:
    """The edges that the mappings write, and every grant that would open one of their restricted labels."""
    elements = said.all_elements()
    restricted = {label for model in said.models.values() for label in model.layout.restricted}
    node_types = {
        node_type for element in elements for node_type in node_types_in(element) if node_type.label in restricted
    }
    grants = [
        EdgeSchema(GRANT, reader, node_type, "target") for node_type in sorted(node_types) for reader in (USER, TEAM)
    ]
    return [element for element in elements if isinstance(element, EdgeSchema)] + grants


class Comparison:
    def __init__(self, said: Expected, scratch: Scratch, is_set: Callable[[str, str, int], bool]) -> None:
        """`is_set` asks the graph whether any record sets a property of a node to the value with a hash."""
        self._said, self._scratch, self._is_set = said, scratch, is_set
        self._elements = {element.id for element in said.all_elements()}
        self._scopes = {marker_scope(ELEMENTS[record_type]) for record_type in said.ranks}
        grants = [element for element in edge_elements(said) if element.grants]
        self._guards = {(element.type, element.source, element.target): element.root or "target" for element in grants}
        self._restricted: set[NodeType] = {element.target for element in grants if element.type == GRANT}

    def differences(self) -> Iterator[Difference]:
        for (name,), claims, found in self._scratch.pairs("name", "node_claims", "nodes"):
            if found:
                yield from self._properties(found[0], claims)
                yield from self._leftovers(found[0], claims)
                yield from self._shared(found[0])
            else:
                demanding = [claim for claim in claims if claim.values is not None]
                for claim in demanding:
                    detail = f"a child of {show_node(claim.record.name)} is gone"
                    yield Difference("missing node", show_node(name), detail, claim.record)
        for ends, claims, edges in self._scratch.pairs("type, source, target, signature", "edge_claims", "edges"):
            yield from self._edges((ends[0], ends[1], ends[2]), claims, edges)

    def _properties(self, node: ActualNode, claims: list[Expectation]) -> Iterator[Difference]:
        """Where several records own one child, the value of any that sets one is right."""
        wanted: defaultdict[str, list[tuple[Column, Any, Expectation]]] = defaultdict(list)
        unknown: set[str] = set()
        for claim in claims:
            element = ELEMENTS[claim.element]
            if claim.values is None:
                unknown.update(
                    column.name for column in element.columns if not (claim.closed and column.name == PUBLIC)
                )
                continue
            for column, value in zip(element.columns, claim.values, strict=True):
                wanted[column.name].append((column, value, claim))
            for label in sorted(set(element.labels) - set(node.labels)):
                yield Difference("label", show_node(node.name), f"it lacks the label {label}", claim.record)
        if node.provenance:
            signatures = {claim.signature for claim in claims}
            others = [
                id for parent, id in node.provenance.parents.items() if parent.partition(" ")[0] not in signatures
            ]
            counted = _unlisted_parents(node.provenance, claims)
            others += [name.partition(" ")[2] for name in node.provenance.more_parents if name not in counted]
            unknown.update(column.name for id in others for column in ELEMENTS[id].columns)
        for name, options in wanted.items():
            wanted[name] = [option for option in options if option[1] is not None] or options
        opened = any(value for _, value, _ in wanted.get(PUBLIC, ()))
        if not opened and self._opened(node) and PUBLIC not in unknown:
            wanted.pop(PUBLIC, None)
            detail = f"it has {PUBLIC}, but {_NEVER_GIVEN}"
            yield Difference("extra grant", show_node(node.name), detail, node=node.name, properties=(PUBLIC,))
        for name, options in wanted.items():
            if name not in unknown and not any(_same(node.properties.get(name), value) for _, value, _ in options):
                column, value, claim = options[-1]
                detail = _unlike(node.properties, column, value)
                yield Difference("property", show_node(node.name), detail, claim.record, node=node.name, stale=(name,))

    def _leftovers(self, node: ActualNode, claims: list[Expectation]) -> Iterator[Difference]:
        if node.provenance is None:
            return
        if node.orphan:
            yield Difference("orphan", show_node(node.name), "nothing refers to this shared node", node=node.name)
            return
        claimed = {f"{claim.signature} {claim.element}" for claim in claims}
        for parent, element in node.provenance.parents.items():
            if parent not in claimed and element in self._elements and self._settled(parent.split()[0]):
                detail = "its record no longer has this child"
                yield Difference("orphan", show_node(node.name), detail, node=node.name, parent=parent)
        counted = _unlisted_parents(node.provenance, claims)
        for name in sorted(counted.keys() | node.provenance.more_parents.keys()):
            scope, _, element = name.partition(" ")
            stored = node.provenance.more_parents.get(name, 0)
            if stored != counted[name] and element in self._elements and scope in self._scopes:
                detail = f"its bookkeeping counts {stored:,} further parents, but it has {counted[name]:,}"
                recount = name, stored, counted[name]
                yield Difference("out of date", show_node(node.name), detail, node=node.name, recount=recount)

    def _shared(self, node: ActualNode) -> Iterator[Difference]:
        """A shared property has the value of a record that sets it. It is absent only if none does."""
        provenance = node.provenance or Provenance()
        givers: defaultdict[str, set[int]] = defaultdict(set)
        for name, hashed in self._scratch.run("SELECT property, hash FROM givers WHERE name = ?", (node.name,)):
            givers[name].add(hashed)
        if not (givers or provenance.gifts):
            return
        owned = {column.name for id in provenance.elements() for column in ELEMENTS[id].columns}
        for name in sorted((givers.keys() | provenance.gifts.keys()) - owned):
            found = node.properties.get(name)
            if found is None and not givers[name]:
                continue
            hashed = value_hash(plain(found))
            if found is None or not (hashed in givers[name] or self._is_set(node.name, name, hashed)):
                detail = f"{name} is {show_value(found)}, which is not what a record sets"
                statement = "SELECT data FROM givers WHERE name = ? AND property = ? LIMIT 1"
                giver = next(self._scratch.objects(statement, node.name, name), None)
                yield Difference("property", show_node(node.name), detail, giver, node=node.name, properties=(name,))

    def _edges(
        self, ends: tuple[str, str, str], claims: list[Expectation], edges: list[ActualEdge]
    ) -> Iterator[Difference]:
        """Parallel edges of one type and signature."""
        demanding = [claim for claim in claims if claim.values is not None]
        # The edges that a user has put properties on come first, so they are the ones that stay.
        spare = sorted(edges, key=lambda edge: (-len(edge.properties), edge.id))
        unmet = []
        for claim in demanding:
            match = next((edge for edge in spare if not _mismatches(claim, edge)), None)
            spare.remove(match) if match else unmet.append(claim)
        for claim in unmet:
            if spare:
                yield Difference(
                    "property", show_edge(*ends), "; ".join(_mismatches(claim, spare.pop(0))), claim.record
                )
            else:
                detail = f"{show_node(claim.record.name)} gives it"
                yield Difference("missing edge", show_edge(*ends), detail, claim.record, (claim.element, claim.key))
        if not edges or not (spare or len(edges) > len(claims)):
            return
        signature, grants = edges[0].signature, self._guarded(edges[0])
        if grants or (signature and self._settled(signature)):
            ours = spare
        else:
            # Beside an unsigned edge of ours, one with properties is the user's, and a bare one is a double.
            bare = [edge for edge in edges if not edge.properties] if demanding and not signature else []
            ours = bare[len(demanding) :]
        if self._unsettled(signature, *ends[1:]):
            return
        for edge in ours[len(claims) - len(demanding) :]:
            detail = "it is doubled" if claims else _NEVER_GIVEN
            yield Difference(
                "extra grant" if grants and not claims else "extra edge", show_edge(*ends), detail, edge=edge
            )

    def _opened(self, node: ActualNode) -> bool:
        return PUBLIC in node.properties and named(node.name)[0] in self._restricted and self._ours(node)

    def _guarded(self, edge: ActualEdge) -> bool:
        """Whether the edge grants something on a node whose grants are the source's to give."""
        end = self._guards.get((edge.type, named(edge.source)[0], named(edge.target)[0]))
        node = end and self._scratch.node(getattr(edge, end))
        if not (node and self._ours(node)):
            return False
        listed = any(parent.split()[0] == edge.signature for parent in node.provenance.parents)
        signed_by_parent = listed or bool(node.provenance.more_parents and edge.signature)
        return not signed_by_parent or self._settled(edge.signature)

    @staticmethod
    def _ours(node: ActualNode) -> bool:
        return node.provenance is not None and (node.provenance.is_held() or not node.provenance.foreign)

    def _settled(self, signature: str) -> bool:
        """Whether the signature is that of a record that was read, and is compared in detail."""
        return bool(
            self._scratch.run("SELECT min(settled) FROM records WHERE signature = ?", (signature,)).fetchone()[0]
        )

    def _unsettled(self, signature: str, source: str, target: str) -> bool:
        """Whether the edge may belong to a record that has moved on, or differs as a whole."""
        statement = "SELECT 1 FROM records WHERE (signature = ? OR name IN (?, ?)) AND NOT settled"
        return self._scratch.run(statement, (signature, source, target)).fetchone() is not None


def _unlisted_parents(provenance: Provenance, claims: list[Expectation]) -> Counter[str]:
    """The parents that a child's book should count, since it does not name them."""
    counted: Counter[str] = Counter()
    if provenance.more_parents or len(claims) > len(provenance.parents):
        listings = {f"{claim.signature} {claim.element}": claim for claim in claims if claim.key is not None}
        for listing, claim in listings.items():
            if listing not in provenance.parents:
                counted[f"{marker_scope(ELEMENTS[claim.record.record_type])} {claim.element}"] += 1
    return counted


def _same(found: Any, wanted: Any) -> bool:
    """Hashes tell 1 from true and from 1.0, and take NaN for itself."""
    return digest(plain(found)) == digest(wanted)


def _unlike(properties: dict[str, Any], column: Column, wanted: Any) -> str:
    return f"{column.name} is {show_value(properties.get(column.name))}, should be {show_value(native(column, wanted))}"


def _mismatches(claim: Expectation, edge: ActualEdge) -> list[str]:
    pairs = zip(ELEMENTS[claim.element].columns, claim.values or (), strict=True)
    return [
        _unlike(edge.properties, column, value)
        for column, value in pairs
        if not _same(edge.properties.get(column.name), value)
    ]
