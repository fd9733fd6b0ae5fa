"""Carries out one batch's plan in one transaction."""

from collections import defaultdict

from graphfeed.graph.backends.neo4j import edges
from graphfeed.graph.backends.neo4j.connection import Conflict
from graphfeed.graph.backends.neo4j.store import NodeStore
from graphfeed.graph.model.changes import Changes
from graphfeed.graph.model.nodes import marker_key
from graphfeed.graph.model.provenance import BLANK, NodeState
from graphfeed.graph.model.schema import MARKER, NodeType
from graphfeed.graph.plan.planner import Plan


class Write:
    """Reads without locks, then writes so that any change in between raises Conflict or breaks a key's constraint."""

    def __init__(self, store: NodeStore, changes: Changes, presume_new: bool = False) -> None:
        """The transaction must hold a lane, so that no shared property is retracted while this relies on it."""
        self._store = store
        self.plan = plan = Plan(changes, self._store, presume_new)
        self._counts = plan.outcome.by_type
        self._added = edges.edges_in(plan, plan.added)
        self._ends = edges.ends_of(self._added)
        self._held = [
            node
            for nodes in plan.nodes.by_node_type.values()
            for node in nodes.values()
            if node.dirty and (node.is_held() or node in plan.orphan_candidates)
        ]
        """The nodes that records hold, or have just let go of."""

    def catch_up(self) -> bool:
        """Take in the key-only nodes that other writers have made since the plan's read. Returns whether any have."""
        found = False
        by_node_type: defaultdict[NodeType, list[NodeState]] = defaultdict(list)
        for node in self._held:
            if node.id is None:
                by_node_type[node.node_type].append(node)
        for node_type, absent in by_node_type.items():
            for index, id, stored in self._store.find(node_type, [node.key for node in absent]):
                if stored != BLANK:
                    raise Conflict
                absent[index].id, absent[index].stored, found = id, stored, True
        return found

    def carry_out(self, in_turn: bool = False) -> None:
        """Nodes that other writers may want too come last, to be locked for the shortest time, unless `in_turn`."""
        plan, store = self.plan, self._store
        store.update([node for node in self._held if node.id is not None])
        store.create([node for node in self._held if node.id is None])
        self._check_markers()
        orphan_candidates = plan.orphan_candidates | self._unlink()
        later = self._added if in_turn else edges.link(store, self._added, self._ends)
        ends = self._ends if in_turn else edges.ends_of(later)
        self._merge_shared(ends)
        store.update([node for node in plan.shared.settings if node.dirty and node.id is not None])
        edges.link(store, later, ends)
        for each in self._added:
            self._counts[each.element.type, "created"] += len(each.sources)
        for each in edges.edges_in(plan, plan.kept):
            edges.relink(store, each)
        if orphan_candidates:
            # A node that gains an edge is no orphan.
            roots = set(plan.roots)
            deleted = store.release(plan.nodes, [node for node in orphan_candidates if node not in self._ends])
            self._counts.update(
                (node.node_type.label, "deleted")
                for node in deleted
                if node.node_type is not MARKER and node not in roots
            )

    def _check_markers(self) -> None:
        """Now that the records' nodes are locked, no marker of theirs can change any more."""
        markers = self.plan.nodes.by_node_type[MARKER]
        for scope, keys in self.plan.unplaced if self._held else ():
            if keys and self._store.may_have_markers(scope):
                names = [marker_key(scope, key) for key in keys]
                for index, _, stored in self._store.find(MARKER, names):
                    if names[index] not in markers or stored != markers[names[index]].stored:
                        raise Conflict

    def _unlink(self) -> dict[NodeState, None]:
        """Returns the nodes that have lost an edge, but for the records' own."""
        orphan_candidates: dict[NodeState, None] = {}
        for each in edges.edges_in(self.plan, self.plan.removed, values=False):
            self._counts[each.element.type, "deleted"] += edges.unlink(self._store, each)
            for side, ends in ("source", each.sources), ("target", each.targets):
                if side != each.element.root:
                    orphan_candidates |= dict.fromkeys(ends)
        return orphan_candidates

    def _merge_shared(self, ends: dict[NodeState, None]) -> None:
        plan = self.plan
        missing = [node for node in ends if node.id is None]
        missing += [node for node in plan.shared.settings if node.dirty and node.id is None and node not in ends]
        others = self._store.merge(missing)
        for node in others:
            if node in plan.shared.settings:
                plan.shared.assign(node, plan.shared.settings[node])
        self._counts.update([(node.node_type.label, "created") for node in missing])
        self._counts.subtract([(node.node_type.label, "created") for node in others])
