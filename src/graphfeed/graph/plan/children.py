"""Owned children: nodes that live and die with their records, which are their parents.

A child whose key counts across the whole graph can have any number of parents. Its provenance keeps track of them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from graphfeed.graph.model.changes import Parts
from graphfeed.graph.model.names import record_name, signature, type_id_in
from graphfeed.graph.model.provenance import BLANK, NodeState, Provenance
from graphfeed.graph.model.schema import PUBLIC, Column, Key, NodeSchema, PropertyWrite, of_class
from graphfeed.graph.model.values import key_from_json
from graphfeed.graph.plan.plan import Delta, Keys, Plan
from graphfeed.graph.plan.shared_properties import Setting

LISTED_PARENTS = 8
"""A child's provenance names this many parents and only counts the others, so that it stays small."""

_PUBLIC = PropertyWrite((Column(PUBLIC),))


def erase_public(node: NodeState) -> None:
    node.write(_PUBLIC, (None,))


class Children:
    """One batch's changes to children. Pass each delta to `follow`, and then call `write`."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._shared = plan, plan.shared
        ids = {id for by_element in plan.by_element for id in by_element}
        self.elements = {element.id: element for element in of_class(NodeSchema, plan.nodes.schemas.each(ids))}
        """The schemas of all children in the batch, by id."""
        self._parents_before: dict[NodeState, int] = {}
        self._settings: defaultdict[NodeState, list[Setting]] = defaultdict(list)
        self._made_private: list[tuple[NodeState, NodeState]] = []
        self._disowned: list[tuple[NodeState, NodeState, NodeSchema]] = []

    def follow(self, delta: Delta) -> None:
        """Bring the parents of one record's children up to date, and note what the record sets on them."""
        root, parent = delta.root, signature(delta.root.node_type, delta.root.key)
        listings = self._listings(root)
        for _, child in self._children_in(delta.made_private):
            if child.id is not None:
                self._touch(child)
                self._made_private.append((child, root))
        for element, child in self._children_in(delta.removed):
            if child.id is not None and not listings[element.id, child.key]:
                self._remove_parent(child, root, parent, element)
        for parts in delta.added, delta.kept:
            for element, child in self._children_in(parts):
                event = "created" if child.id is None and not child.dirty else "updated"
                self._plan.outcome.by_type[child.node_type.label, event] += 1
                is_new = parts is delta.added and listings[element.id, child.key] < 2
                self._add_parent(child, root, parent, element, is_new)
                self._settings[child].append((element, parts[element.id][child.key], root))

    def write(self) -> None:
        """An only parent decides all properties of its child. Those of several parents are shared properties."""
        for child, before in self._parents_before.items():
            if before > 1 or (before == 1 and child.provenance.parent_count() > 1):
                self._shared.track(child, self._plan.nodes.owned_properties(child))
        for child, root in self._made_private:
            if PUBLIC in child.provenance.setters:
                self._shared.retract(child, [PUBLIC], root)
            else:
                erase_public(child)
        for child, root, element in self._disowned:
            self._shared.retract(child, element.names, root)
        for child, settings in self._settings.items():
            if child.provenance.parent_count() == 1:
                self._write_for_only_parent(child, settings[-1])
            else:
                self._write_for_several_parents(child, settings)

    def _children_in(self, parts: Parts | Keys) -> Iterator[tuple[NodeSchema, NodeState]]:
        for id, keys in parts.items():
            if element := self.elements.get(id):
                nodes = self._plan.nodes.by_type[element.node_type]
                for key in keys:
                    yield element, nodes[key]

    def _listings(self, root: NodeState) -> Counter[tuple[str, Key]]:
        """Counts how many record states on `root` list each child now.

        There are several after a producer was renamed. A child still counts `root` as one parent.
        """
        listings: Counter[tuple[str, Key]] = Counter()
        if len(root.stored) > len(BLANK):
            for state in root.provenance.records.values():
                for id in self.elements.keys() & state.parts.keys():
                    listings.update((id, key_from_json(key)) for key in state.parts[id])
        return listings

    def _add_parent(self, child: NodeState, root: NodeState, parent: str, element: NodeSchema, is_new: bool) -> None:
        """`parent` is the signature of the record at `root`. The child `is_new` unless that record had it before."""
        provenance, listing = self._touch(child), f"{parent} {element.id}"
        if listing in provenance.parents or (not is_new and _counter(root, element) in provenance.more_parents):
            return
        if len(provenance.parents) < LISTED_PARENTS:
            provenance.parents[listing] = element.id
        else:
            counter = _counter(root, element)
            provenance.more_parents[counter] = provenance.more_parents.get(counter, 0) + 1

    def _remove_parent(self, child: NodeState, root: NodeState, parent: str, element: NodeSchema) -> None:
        provenance = self._touch(child)
        if not provenance.parents.pop(f"{parent} {element.id}", None):
            counter = _counter(root, element)
            left = provenance.more_parents.pop(counter, 0) - 1
            if left > 0:
                provenance.more_parents[counter] = left
        if element.id not in child.released:
            child.released += (element.id,)
        self._disowned.append((child, root, element))
        self._plan.orphan_candidates[child] = None

    def _touch(self, child: NodeState) -> Provenance:
        child.dirty = True
        if child not in self._parents_before:
            self._parents_before[child] = child.provenance.parent_count()
        return child.provenance

    def _write_for_only_parent(self, child: NodeState, setting: Setting) -> None:
        element, values, _ = setting
        child.write(self.elements[element.id].write, values)
        if child.provenance.setters:
            self._shared.overwritten(child, element.names)

    def _write_for_several_parents(self, child: NodeState, settings: list[Setting]) -> None:
        labels: set[str] = set()
        for element, values, root in settings:
            labels.update(self.elements[element.id].labels)
            if None in values:
                nulls = [name for name, value in zip(element.names, values, strict=True) if value is None]
                self._shared.retract(child, nulls, root)
        self._shared.assign(child, settings)
        if labels:
            child.write(PropertyWrite((), tuple(sorted(labels))))


def _counter(root: NodeState, element: NodeSchema) -> str:
    """The key in `Provenance.more_parents` under which this record is counted."""
    return f"{type_id_in(record_name(root.node_type, root.key))} {element.id}"
