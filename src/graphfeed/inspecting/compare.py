"""Holds the real nodes and edges against the records' claims. What no record claims is the user's, unless it grants."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from graphfeed.graph.books import Book, digest
from graphfeed.graph.nodes import marker_scope
from graphfeed.graph.shapes import GRANT, PUBLIC, SHAPES, TEAM, USER, Column, EdgeShape, Kind, kinds_in
from graphfeed.graph.shared import value_hash
from graphfeed.inspecting.claims import Claim
from graphfeed.inspecting.differences import Difference
from graphfeed.inspecting.held import HeldEdge, HeldNode
from graphfeed.inspecting.names import named, native, plain, show_edge, show_node, show_value
from graphfeed.inspecting.said import Said
from graphfeed.inspecting.scratch import Scratch

_NEVER_GIVEN = "the source does not give it"


def edge_shapes(said: Said) -> list[EdgeShape]:
    """The edges that the mappings write, and every grant that would open one of their restricted labels."""
    shapes = said.all_shapes()
    restricted = {label for model in said.models.values() for label in model.layout.restricted}
    kinds = {kind for shape in shapes for kind in kinds_in(shape) if kind.label in restricted}
    grants = [EdgeShape(GRANT, reader, kind, "target") for kind in sorted(kinds) for reader in (USER, TEAM)]
    return [shape for shape in shapes if isinstance(shape, EdgeShape)] + grants


class Comparison:
    def __init__(self, said: Said, scratch: Scratch, is_set: Callable[[str, str, int], bool]) -> None:
        """`is_set` asks the graph whether any record sets a property of a node to the value with a hash."""
        self._said, self._scratch, self._is_set = said, scratch, is_set
        self._shapes = {shape.id for shape in said.all_shapes()}
        self._scopes = {marker_scope(SHAPES[owner]) for owner in said.ranks}
        grants = [shape for shape in edge_shapes(said) if shape.grants]
        self._guards = {(shape.type, shape.source, shape.target): shape.home or "target" for shape in grants}
        self._restricted: set[Kind] = {shape.target for shape in grants if shape.type == GRANT}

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

    def _properties(self, node: HeldNode, claims: list[Claim]) -> Iterator[Difference]:
        """Where several records own one child, the value of any that sets one is right."""
        wanted: defaultdict[str, list[tuple[Column, Any, Claim]]] = defaultdict(list)
        unknown: set[str] = set()
        for claim in claims:
            shape = SHAPES[claim.shape]
            if claim.values is None:
                unknown.update(column.name for column in shape.columns if not (claim.closed and column.name == PUBLIC))
                continue
            for column, value in zip(shape.columns, claim.values, strict=True):
                wanted[column.name].append((column, value, claim))
            for label in sorted(set(shape.labels) - set(node.labels)):
                yield Difference("label", show_node(node.name), f"it lacks the label {label}", claim.record)
        if node.book:
            signatures = {claim.signature for claim in claims}
            others = [id for parent, id in node.book.parents.items() if parent.partition(" ")[0] not in signatures]
            counted = _unlisted_parents(node.book, claims)
            others += [name.partition(" ")[2] for name in node.book.more_parents if name not in counted]
            unknown.update(column.name for id in others for column in SHAPES[id].columns)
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

    def _leftovers(self, node: HeldNode, claims: list[Claim]) -> Iterator[Difference]:
        if node.book is None:
            return
        if node.orphan:
            yield Difference("orphan", show_node(node.name), "nothing refers to this shared node", node=node.name)
            return
        claimed = {f"{claim.signature} {claim.shape}" for claim in claims}
        for parent, shape in node.book.parents.items():
            if parent not in claimed and shape in self._shapes and self._settled(parent.split()[0]):
                detail = "its record no longer has this child"
                yield Difference("orphan", show_node(node.name), detail, node=node.name, parent=parent)
        counted = _unlisted_parents(node.book, claims)
        for name in sorted(counted.keys() | node.book.more_parents.keys()):
            scope, _, shape = name.partition(" ")
            stored = node.book.more_parents.get(name, 0)
            if stored != counted[name] and shape in self._shapes and scope in self._scopes:
                detail = f"its bookkeeping counts {stored:,} further parents, but it has {counted[name]:,}"
                recount = name, stored, counted[name]
                yield Difference("out of date", show_node(node.name), detail, node=node.name, recount=recount)

    def _shared(self, node: HeldNode) -> Iterator[Difference]:
        """A shared property has the value of a record that sets it. It is absent only if none does."""
        book = node.book or Book()
        givers: defaultdict[str, set[int]] = defaultdict(set)
        for name, hashed in self._scratch.run("SELECT property, hash FROM givers WHERE name = ?", (node.name,)):
            givers[name].add(hashed)
        if not (givers or book.gifts):
            return
        owned = {column.name for id in book.shapes() for column in SHAPES[id].columns}
        for name in sorted((givers.keys() | book.gifts.keys()) - owned):
            found = node.properties.get(name)
            if found is None and not givers[name]:
                continue
            hashed = value_hash(plain(found))
            if found is None or not (hashed in givers[name] or self._is_set(node.name, name, hashed)):
                detail = f"{name} is {show_value(found)}, which is not what a record sets"
                statement = "SELECT data FROM givers WHERE name = ? AND property = ? LIMIT 1"
                giver = next(self._scratch.objects(statement, node.name, name), None)
                yield Difference("property", show_node(node.name), detail, giver, node=node.name, properties=(name,))

    def _edges(self, ends: tuple[str, str, str], claims: list[Claim], edges: list[HeldEdge]) -> Iterator[Difference]:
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
                yield Difference("missing edge", show_edge(*ends), detail, claim.record, (claim.shape, claim.key))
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

    def _opened(self, node: HeldNode) -> bool:
        return PUBLIC in node.properties and named(node.name)[0] in self._restricted and self._ours(node)

    def _guarded(self, edge: HeldEdge) -> bool:
        """Whether the edge grants something on a node whose grants are the source's to give."""
        end = self._guards.get((edge.type, named(edge.source)[0], named(edge.target)[0]))
        node = end and self._scratch.node(getattr(edge, end))
        if not (node and self._ours(node)):
            return False
        listed = any(parent.split()[0] == edge.signature for parent in node.book.parents)
        signed_by_parent = listed or bool(node.book.more_parents and edge.signature)
        return not signed_by_parent or self._settled(edge.signature)

    @staticmethod
    def _ours(node: HeldNode) -> bool:
        return node.book is not None and (node.book.is_held() or not node.book.foreign)

    def _settled(self, signature: str) -> bool:
        """Whether the signature is that of a record that was read, and is compared in detail."""
        return bool(
            self._scratch.run("SELECT min(settled) FROM records WHERE signature = ?", (signature,)).fetchone()[0]
        )

    def _unsettled(self, signature: str, source: str, target: str) -> bool:
        """Whether the edge may belong to a record that has moved on, or differs as a whole."""
        statement = "SELECT 1 FROM records WHERE (signature = ? OR name IN (?, ?)) AND NOT settled"
        return self._scratch.run(statement, (signature, source, target)).fetchone() is not None


def _unlisted_parents(book: Book, claims: list[Claim]) -> Counter[str]:
    """The parents that a child's book should count, since it does not name them."""
    counted: Counter[str] = Counter()
    if book.more_parents or len(claims) > len(book.parents):
        listings = {f"{claim.signature} {claim.shape}": claim for claim in claims if claim.key is not None}
        for listing, claim in listings.items():
            if listing not in book.parents:
                counted[f"{marker_scope(SHAPES[claim.record.owner])} {claim.shape}"] += 1
    return counted


def _same(found: Any, wanted: Any) -> bool:
    """Hashes tell 1 from true and from 1.0, and take NaN for itself."""
    return digest(plain(found)) == digest(wanted)


def _unlike(properties: dict[str, Any], column: Column, wanted: Any) -> str:
    return f"{column.name} is {show_value(properties.get(column.name))}, should be {show_value(native(column, wanted))}"


def _mismatches(claim: Claim, edge: HeldEdge) -> list[str]:
    pairs = zip(SHAPES[claim.shape].columns, claim.values or (), strict=True)
    return [
        _unlike(edge.properties, column, value)
        for column, value in pairs
        if not _same(edge.properties.get(column.name), value)
    ]
