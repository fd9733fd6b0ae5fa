"""Turns one plan into the operations of one commit."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from typing import Any

from graphfeed.graph.backends.curiosity import accounts
from graphfeed.graph.backends.curiosity.client import LINK, UNLINK, Arc, Client, Operation, Ref, delete, upsert
from graphfeed.graph.backends.curiosity.names import (
    ACCOUNTS,
    OWNED_BY,
    OWNS,
    STATE,
    edge_names,
    grants_reading,
    key_fields,
    to_workspace,
)
from graphfeed.graph.backends.curiosity.store import Store, storage_ref
from graphfeed.graph.model.nodes import NodeCache, erase_shared
from graphfeed.graph.model.provenance import NodeState
from graphfeed.graph.model.schema import MARKER, PROVENANCE, PUBLIC, EdgeSchema, NodeType
from graphfeed.graph.model.values import digest, to_json
from graphfeed.graph.plan.plan import Plan


def ownership(node: Ref, owner: Ref, flag: int = LINK) -> list[Operation]:
    return [Arc(node, OWNED_BY, owner).operation(flag), Arc(owner, OWNS, node).operation(flag)]


class Commit:
    """A node, its provenance, its edges and its owners always share a commit, so a crash cannot separate them."""

    def __init__(self, client: Client, store: Store, nodes: NodeCache, nobody: Ref, restricted: Container[str]) -> None:
        self._client, self._store, self._nodes = client, store, nodes
        self._nobody, self._restricted = nobody, restricted
        self._touched: dict[NodeState, None] = {}
        """The nodes to write."""
        self._values: dict[NodeState, dict[str, Any]] = {}
        self._accounts: dict[NodeState, Ref] = {}
        self._linked: dict[Arc, None] = {}
        self._unlinked: dict[Arc, tuple[NodeState, NodeState]] = {}
        self._deleted: dict[NodeState, None] = {}
        self._relink = False

    def follow(self, plan: Plan, rewrite: bool) -> None:
        """With `rewrite`, owners are linked again even where the state says that they are."""
        self._relink, counts = rewrite, plan.outcome.by_type
        orphan_candidates = dict(plan.orphan_candidates)
        removed = [edge for delta in plan.deltas for edge in plan.edges(delta.root, delta.removed)]
        added = [edge for delta in plan.deltas for edge in plan.edges(delta.root, delta.added)]
        for element, source, target, _, _ in removed:
            self._unlink(element, source, target)
            orphan_candidates |= {source: None, target: None}
            counts[element.type, "deleted"] += 1
        for element, source, target, root, _ in added:
            self._link(element, source, target, root)
            orphan_candidates.pop(source, None)
            orphan_candidates.pop(target, None)
            counts[element.type, "created"] += 1
        self._unlinked = {arc: ends for arc, ends in self._unlinked.items() if not self._counting(arc, ends)}
        self._delete_orphans(orphan_candidates)
        self._count_shared({delta.root for delta in plan.deltas}, counts)

    def touch(self, nodes: Iterable[NodeState]) -> None:
        """Write these nodes too, with the owners that they should have now."""
        self._touched.update(dict.fromkeys(nodes))

    def operations(self) -> list[Operation]:
        """Nodes are written before their edges and deleted after them, and a node gains owners before it loses any."""
        for node in self._nodes:
            if node.dirty and (node.id is not None or node.writes or node.provenance.records):
                self._touched[node] = None
                if node.node_type in ACCOUNTS:
                    self._ref(node)
        written = [node for node in self._touched if node not in self._deleted]
        self._read_unchanged(written)
        first, last = [], []
        for node in written:
            ref, field = storage_ref(node.node_type, node.key)
            gained, lost = self._change_owners(node)
            first.append(upsert(ref, {field: ref.key} | self._content(node)))
            first += [operation for owner in gained for operation in ownership(ref, owner)]
            last += [operation for owner in lost for operation in ownership(ref, owner, UNLINK)]
        for node in self._deleted:
            ref, owners = storage_ref(node.node_type, node.key)[0], self._store.state(node).owners
            # A node without owners is public, so its own arcs to its owners are only deleted together with it.
            last += [Arc(Ref(type, uid=uid), OWNS, ref).operation(UNLINK) for type, uid in owners]
            last.append(delete(ref))
        edges = [arc.operation(UNLINK) for arc in self._unlinked] + [arc.operation(LINK) for arc in self._linked]
        return first + edges + last

    def _ref(self, node: NodeState) -> Ref:
        """Returns the node as the end of an edge. For a user or team, that is its account, which this creates."""
        if node.node_type not in ACCOUNTS:
            return storage_ref(node.node_type, node.key)[0]
        if node not in self._accounts:
            state = self._store.state(node)
            known, profile = state.uid, state.profile | self._new_values(node)
            state.profile = {name: value for name, value in profile.items() if value is not None}
            accounts.provide(self._client, node, state)
            self._accounts[node] = Ref(ACCOUNTS[node.node_type], uid=state.uid)
            if known is None:
                self._touched[node] = None
        return self._accounts[node]

    def _arcs(
        self, element: EdgeSchema, source: NodeState, target: NodeState
    ) -> dict[Arc, tuple[NodeState, NodeState]]:
        (forwards, backwards), start, end = edge_names(element), self._ref(source), self._ref(target)
        return {Arc(start, forwards, end): (source, target), Arc(end, backwards, start): (target, source)}

    def _counting(self, arc: Arc, ends: Iterable[NodeState]) -> NodeState | None:
        """Returns the end that counts the arc, if one does."""
        name = _name(arc)
        return next((end for end in ends if name in self._store.state(end).arcs), None)

    def _link(self, element: EdgeSchema, source: NodeState, target: NodeState, root: NodeState) -> None:
        self.touch(end for end in (source, target) if end.id is None)
        if grants_reading(element):
            self._count_grant(source, target, 1)
            return
        # The count goes on the record's own node if possible, and else not on a user's node or on one with many counts.
        state = self._store.state
        keeper = min(source, target, key=lambda end: (end is not root, end.provenance.foreign, len(state(end).arcs)))
        for arc in self._arcs(element, source, target):
            _add(self._store.state(keeper).arcs, _name(arc), 1)
            self._linked[arc] = self._touched[keeper] = None

    def _unlink(self, element: EdgeSchema, source: NodeState, target: NodeState) -> None:
        if grants_reading(element):
            if target.id is not None:
                self._count_grant(source, target, -1)
            return
        for arc, ends in self._arcs(element, source, target).items():
            if keeper := self._counting(arc, ends):
                _add(self._store.state(keeper).arcs, _name(arc), -1)
                self._touched[keeper] = None
            if all(end.id is not None or end.node_type in ACCOUNTS for end in ends):
                self._unlinked[arc] = ends

    def _count_grant(self, reader: NodeState, node: NodeState, step: int) -> None:
        account = self._ref(reader)
        _add(self._store.state(node).grants, f"{account.type} {account.uid}", step)
        self._touched[node] = None

    def _delete_orphans(self, orphan_candidates: Iterable[NodeState]) -> None:
        """Delete the nodes that have no owner and no edge. A user's node only loses its shared values."""
        unowned = {}
        for node in orphan_candidates:
            provenance, state = node.provenance, self._store.state(node)
            if node.id is None or node.node_type in ACCOUNTS or provenance.is_owned() or state.arcs or state.grants:
                continue
            if node.node_type == MARKER:
                self._deleted[node] = None
            else:
                unowned[node.id] = node
        going = {(source.id, arc.type, arc.target.uid or target.id) for arc, (source, target) in self._unlinked.items()}
        going |= {(id, OWNED_BY, uid) for id, node in unowned.items() for _, uid in self._store.state(node).owners}
        for found in self._client.read([self._ref(node) for node in unowned.values()], edges=True):
            node = unowned[found.uid]
            if all((found.uid, edge.type, edge.target) in going for edge in found.edges):
                if node.provenance.foreign:
                    erase_shared(node)
                else:
                    self._deleted[node] = None

    def _count_shared(self, roots: set[NodeState], counts: Counter[tuple[str, str]]) -> None:
        """The plan has counted the records' own nodes and their new children."""
        created = [node for node in self._touched if node.id is None and not node.provenance.parent_count()]
        for event, nodes in ("created", created), ("deleted", self._deleted):
            for node in nodes:
                if node not in roots and node.node_type != MARKER:
                    counts[node.node_type.label, event] += 1

    def _new_values(self, node: NodeState) -> dict[str, Any]:
        if node not in self._values:
            self._values[node] = {name: to_workspace(*written) for name, written in node.new_properties().items()}
        return self._values[node]

    def _read_unchanged(self, nodes: list[NodeState]) -> None:
        """An upsert may replace a node, so it repeats the fields of ours that this commit does not change."""
        groups: defaultdict[tuple[NodeType, frozenset[str]], dict[str, NodeState]] = defaultdict(dict)
        for node in nodes:
            if node.id is not None and node.node_type not in ACCOUNTS:
                ours = frozenset(self._nodes.owned_properties(node)).union(node.provenance.setters)
                if names := ours.difference(self._new_values(node), [PUBLIC]):
                    groups[node.node_type, names][node.id] = node
        for (_, names), by_id in groups.items():
            for found in self._client.read([self._ref(node) for node in by_id.values()], names):
                self._values[by_id[found.uid]] |= {name: found.content.get(name) for name in names}

    def _change_owners(self, node: NodeState) -> tuple[list[Ref], list[Ref]]:
        """Note the owners that the node should have, and return those to link and those to unlink."""
        state = self._store.state(node)
        state.public = self._new_values(node).pop(PUBLIC, state.public) is True
        protected = node.node_type == MARKER or node.node_type in ACCOUNTS or node.node_type.label in self._restricted
        owners = []
        if (protected or state.grants) and not state.public:
            names = [f"{self._nobody.type} {self._nobody.uid}", *state.grants]
            owners = [(type, uid) for type, _, uid in (name.partition(" ") for name in names)]
        before, after, state.owners = set(state.owners), set(owners), owners
        gained = [Ref(type, uid=uid) for type, uid in owners if self._relink or (type, uid) not in before]
        return gained, [Ref(type, uid=uid) for type, uid in sorted(before - after)]

    def _content(self, node: NodeState) -> dict[str, Any]:
        values = {} if node.node_type in ACCOUNTS else key_fields(node.node_type, node.key) | self._new_values(node)
        if node.id is None:
            values = {name: value for name, value in values.items() if value is not None}
        return values | {PROVENANCE: node.provenance_text(), STATE: to_json(self._store.state(node)).decode()}


def _name(arc: Arc) -> str:
    return f"{digest(arc):x}"


def _add(counts: dict[str, int], name: str, step: int) -> None:
    if (count := counts.pop(name, 0) + step) > 0:
        counts[name] = count
