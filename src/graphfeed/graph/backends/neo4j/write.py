"""Carries out one batch's plan in one transaction."""

from collections import defaultdict
from itertools import chain

from graphfeed.graph.backends.neo4j import edges
from graphfeed.graph.backends.neo4j.store import NodeStore
from graphfeed.graph.model.changes import Changes
from graphfeed.graph.model.names import prefixed_key
from graphfeed.graph.model.protocols import Conflict
from graphfeed.graph.model.provenance import BLANK, NodeState
from graphfeed.graph.model.schema import MARKER, NodeType
from graphfeed.graph.plan.planner import plan_batch


class PlannedWrite:
    """The constructor plans, without locks. Any change until `carry_out` raises Conflict or breaks a constraint.

    Call `NodeStore.take_shared_lock` first, so that no other batch retracts a value that the plan relies on.
    """

    def __init__(self, store: NodeStore, changes: Changes) -> None:
        self._store = store
        self.plan = plan = plan_batch(changes, store)
        self._counts = plan.outcome.by_type
        self._added = edges.edges_in(plan, plan.by_element.added)
        self._ends = dict.fromkeys(chain(*[ends for each in self._added for ends in (each.sources, each.targets)]))
        dirty = [node for node in plan.nodes if node.dirty]
        self._owned = [node for node in dirty if node.is_owned() or node in plan.orphan_candidates]
        """The records' own nodes, markers and children, and the nodes that have just ceased to be such."""

    def carry_out(self) -> None:
        """The records' own nodes are written before the shared nodes, whose locks other writers may wait for."""
        plan, store = self.plan, self._store
        store.update([node for node in self._owned if node.id is not None])
        store.create([node for node in self._owned if node.id is None])
        self._check_markers()
        unlinked = self.delete_stale_edges()

        self._merge_shared_nodes()
        store.update([node for node in plan.shared.settings if node.dirty and node.id is not None])
        edges.create(store, self._added, self._ends)
        for each in self._added:
            self._counts[each.element.type, "created"] += len(each.sources)
        for each in edges.edges_in(plan, plan.by_element.kept):
            edges.update(store, each)

        self._delete_orphans([node for node in plan.orphan_candidates | unlinked if node not in self._ends])

    def catch_up(self) -> bool:
        """Take over the key-only nodes that other writers have created since the read. Returns whether any have."""
        found = False
        absent: defaultdict[NodeType, list[NodeState]] = defaultdict(list)
        for node in self._owned:
            if node.id is None:
                absent[node.node_type].append(node)
        for node_type, nodes in absent.items():
            for index, id, stored in self._store.find(node_type, [node.key for node in nodes]):
                if stored != BLANK:
                    raise Conflict
                nodes[index].id, nodes[index].stored, found = id, stored, True
        return found

    def delete_stale_edges(self) -> dict[NodeState, None]:
        """Returns the nodes that have lost an edge, except for the records' own."""
        unlinked: dict[NodeState, None] = {}
        for each in edges.edges_in(self.plan, self.plan.by_element.removed, with_values=False):
            self._counts[each.element.type, "deleted"] += edges.delete(self._store, each)
            if each.element.root != "source":
                unlinked |= dict.fromkeys(each.sources)
            if each.element.root != "target":
                unlinked |= dict.fromkeys(each.targets)
        return unlinked

    def _check_markers(self) -> None:
        """Now that the records' nodes are locked, their markers cannot change. They must still be as they were read."""
        if not self._owned:
            return
        markers = self.plan.nodes.by_type[MARKER]
        for type_id, keys in self.plan.marker_reads.items():
            if self._store.may_have_markers(type_id):
                names = [prefixed_key(type_id, key) for key in keys]
                for index, _, stored in self._store.find(MARKER, names):
                    if names[index] not in markers or stored != markers[names[index]].stored:
                        raise Conflict

    def _merge_shared_nodes(self) -> None:
        shared, ends = self.plan.shared, self._ends
        missing = [node for node in ends if node.id is None]
        missing += [node for node in shared.settings if node.dirty and node.id is None and node not in ends]
        self._counts.update([(node.node_type.label, "created") for node in missing])
        for node in self._store.merge(missing):
            # Another writer has created the node first, so this batch's values are compared with that writer's.
            self._counts[node.node_type.label, "created"] -= 1
            if node in shared.settings:
                shared.assign(node, shared.settings[node])

    def _delete_orphans(self, candidates: list[NodeState]) -> None:
        if deleted := self._store.delete_orphans(candidates):
            # The plan has counted the records' own nodes.
            roots = set(self.plan.roots)
            for node in deleted:
                if node.node_type != MARKER and node not in roots:
                    self._counts[node.node_type.label, "deleted"] += 1
