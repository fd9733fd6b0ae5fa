"""Works out the least that a graph must write so that each record's part of it is its newest version."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain, count
from typing import Any

import msgspec
from msgspec.structs import replace

from graphfeed.graph.model.changes import (
    FORGET,
    NO_ITEMS,
    NOTHING,
    Change,
    Changes,
    Content,
    Outcome,
    Parts,
    by_element,
    shared_in,
)
from graphfeed.graph.model.filters import (
    can_be_public,
    filtered,
    includes,
    is_grant,
    shared_without_grants,
    without_grants,
)
from graphfeed.graph.model.nodes import GraphReader, Nodes, ends_named, marker_key, marker_scope, signature
from graphfeed.graph.model.provenance import (
    BLANK,
    UNCONFIRMED,
    NodeState,
    Quarantine,
    RecordState,
    digest,
    frozen,
    pack,
    sole_provenance,
)
from graphfeed.graph.model.schema import (
    ELEMENTS,
    MARKER,
    EdgeSchema,
    Key,
    NodeSchema,
    NodeType,
    RecordType,
    SharedSchema,
)
from graphfeed.graph.plan.children import Children, set_public
from graphfeed.graph.plan.shared_properties import SharedProperties, gather
from graphfeed.graph.plan.versions import resolve_version

_NO_PARTS: Parts = {}
_NOT_REMOVED: dict[str, list[Key]] = {}
_Held = list[tuple[str, RecordState]]
_NOT_HELD: _Held = []


class Delta(msgspec.Struct, gc=False):
    """How one record's edges and children change."""

    root: NodeState
    """The record's node, or its marker if it never has one."""
    added: Parts
    kept: Parts
    """Those that stay and have properties, which may have changed."""
    removed: dict[str, list[Key]]
    gifts: Parts


class Plan:
    """The writes for one batch. It holds only if no node changes between `reader`'s answer and the commit."""

    def __init__(self, changes: Changes, reader: GraphReader, presume_new: bool = False) -> None:
        """With `presume_new`, the graph is not asked about the records' own nodes and markers: it must refuse twins."""
        self.nodes = Nodes(reader)
        self.deltas: list[Delta] = []
        self.orphan_candidates: dict[NodeState, None] = {}
        """Nodes that have lost a record, a parent or an edge. Each goes if nothing else holds it."""
        self.unplaced: list[tuple[str, list[Key]]] = []
        """By scope, the records whose markers, or lack of them, the writes rely on. No lock covered that reading."""
        self.all_new = True
        """None of the records had a node or a marker."""
        self.outcome = Outcome()
        self._changes, self._ask = changes, not presume_new
        self._unfiled: list[tuple[str, str, RecordState]] = []
        self._closing: list[tuple[NodeState, NodeSchema, list[Key]]] = []
        self._retracted: list[tuple[NodeState, SharedSchema, list[Key]]] = []
        """A record's home, and the nodes on which it no longer sets the values that it did."""
        self.shared = SharedProperties(self.nodes)

        for peers, records in _by_source(changes).items():
            self._settle_source(changes.peers[peers], records)
        markers = self.nodes.load(MARKER, [key for key, _, _ in self._unfiled])
        for key, record_type, entry in self._unfiled:
            markers[key].open().records[record_type] = entry
            markers[key].dirty = True
        self.roots = [delta.root for delta in self.deltas]
        self.added = by_element([delta.added for delta in self.deltas])
        """With `kept` and `removed`: the deltas again, as a column for each shape, in the order of `roots`."""
        self.kept = by_element([delta.kept for delta in self.deltas])
        self.removed = by_element([delta.removed for delta in self.deltas])
        given = by_element([delta.gifts for delta in self.deltas])
        self._load_parts(given)
        self._retract_shared()
        self._write_children()
        self._erase_released()
        for node, settings in gather(self.nodes, self.roots, given).items():
            self.shared.assign(node, settings)
        self.shared.resolve()

    def _settle_source(self, ranks: dict[str, int], records: dict[Key, list[Change]]) -> None:
        record_type: RecordType = ELEMENTS[next(iter(ranks))]
        scope, seed = marker_scope(record_type), digest(sorted(ranks)) if len(ranks) > 1 else 0
        names = list(records) if record_type.has_node else [marker_key(scope, key) for key in records]
        roots = list(
            map(
                self.nodes.load(
                    record_type.node_type if record_type.has_node else MARKER, names, self._ask
                ).__getitem__,
                names,
            )
        )
        unplaced: dict[Key, NodeState] = {}
        planned = len(self.deltas)
        for (key, changes), root in zip(records.items(), roots, strict=True):
            if len(root.stored) > len(BLANK) and (found := _held(root, ranks)):
                if entry := self._revise(root, found, changes, ranks, seed):
                    self._file(root, None if record_type.has_node else root, found, *entry, (scope, key))
                root.close()
            else:
                unplaced[key] = root
        new = self._settle_unplaced(record_type, unplaced, records, ranks, seed)
        if unplaced and new < len(roots):
            # Of two records that give a node a value, the later message wins.
            place = dict(zip(roots, count()))
            self.deltas[planned:] = sorted(self.deltas[planned:], key=lambda delta: place[delta.root])
        self.all_new &= new == len(roots) and all(root.id is None for root in roots)

    def _settle_unplaced(
        self,
        record_type: RecordType,
        unplaced: dict[Key, NodeState],
        records: dict[Key, list[Change]],
        ranks: dict[str, int],
        seed: int,
    ) -> int:
        """Records that their homes do not list, though a marker may. Returns how many were simply added."""
        scope, markers = marker_scope(record_type), unplaced
        if record_type.has_node:
            keys = list(unplaced)
            markers = self.nodes.markers(scope, keys) if self._ask else {}
            self.unplaced.append((scope, keys))
        firsts, whole = [], self._changes.load_filter is None
        for key, root in unplaced.items():
            changes, marker, found = records[key], markers.get(key), _NOT_HELD
            if marker is not None and marker.stored:
                found = _held(marker, ranks)
            elif (
                root.provenance is None
                and (root.id is None or root.stored == BLANK)
                and not root.serialized
                and whole
                and not changes[0].restarted
                and len(changes) == 1
                and (content := changes[0].content) is not None
                and content is not NOTHING
            ):
                firsts.append((root, changes[0], content))
                continue
            if marker is None:
                # The version is weighed against no marker, so one that has appeared since must not be written over.
                self.nodes.load(MARKER, [marker_key(scope, key)], ask=False)
            if entry := self._revise(root, found, changes, ranks, seed):
                self._file(root, marker, found, *entry, (scope, key))
        self._add(firsts, seed)
        return len(firsts)

    def _add(self, firsts: list[tuple[NodeState, Change, Content]], seed: int) -> None:
        """Records whose nodes hold nothing yet, in one version each: there is nothing to weigh, remove or keep."""
        mappings, deltas = self._changes.mappings, self.deltas
        for root, change, content in firsts:
            record_type, element, parts = change.record_type, content.element, content.parts
            keys = {id: [*items] for id, items in parts.items()}
            hashed, mapping = digest(content, seed), mappings.get(record_type, "")
            entry = RecordState(change.sequence, change.version, hashed, element, keys, {}, mapping, shared_in(content))
            root.serialized, root.dirty = sole_provenance(record_type, entry), True
            if element:
                root.writes, root.values = (element,), content.values
            deltas.append(Delta(root, parts, _NO_PARTS, _NOT_REMOVED, content.gifts))
        self.outcome.records.update(["created"] * len(firsts))
        for id, made in Counter([content.element for _, _, content in firsts]).items():
            if id:
                self.outcome.by_type[ELEMENTS[id].node_type.label, "created"] += made

    def _revise(
        self, root: NodeState, held: _Held, changes: list[Change], ranks: dict[str, int], seed: int
    ) -> tuple[str, RecordState] | None:
        """Plan one record's writes. Returns its new entry and the owner of that, or None if nothing changes."""
        if self._changes.unconfirm:
            return self._unconfirm(held, changes[0])
        counts = self.outcome.records
        resolution = resolve_version(held, changes, ranks)
        record_type, old, winner, quarantine = (
            resolution.record_type,
            resolution.entry,
            resolution.winner,
            resolution.quarantine,
        )
        floors = resolution.floors
        if floors != old.floors:
            self.outcome.restarted += [change for change in changes if change.restarted]
        if old.quarantine or len(changes) > 1 or changes[0].content is None:
            self._note_superseded(changes, old.quarantine, quarantine)
        if winner is None or winner.content is None:
            if quarantine != old.quarantine or not self._changes.retired.isdisjoint(old.parts):
                return record_type, replace(self._withdraw(root, old, quarantine), floors=floors)
            counts["unchanged"] += changes[0].content is not None
            return None if floors == old.floors else (record_type, replace(old, floors=floors))

        content = winner.content
        hashed = 0 if quarantine else digest(content, seed)
        mapping = self._changes.mappings.get(winner.record_type, "") if hashed else ""
        complete = len(held) == 1 and bool(old.shared or not shared_in(content))
        if hashed and hashed == old.digest and complete and not self._changes.rewrite:
            counts["unchanged"] += 1
            if (winner.record_type, winner.sequence) == (record_type, old.sequence) and floors == old.floors:
                return None
            same = replace(
                old, sequence=winner.sequence, version=winner.version, quarantine={}, mapping=mapping, floors=floors
            )
            return winner.record_type, same
        existed = bool(old.element or old.parts)
        happened = (
            ("deleted" if existed else "unchanged") if content is NOTHING else "updated" if existed else "created"
        )
        counts[happened] += 1
        entry = RecordState(
            winner.sequence, winner.version, hashed, content.element, {}, quarantine, mapping, {}, floors
        )
        self._replace(root, held, without_grants(content) if quarantine else content, entry)
        if element := entry.element or old.element:
            self.outcome.by_type[
                ELEMENTS[element].node_type.label if element in ELEMENTS else root.node_type.label, happened
            ] += 1
        return winner.record_type, entry

    def _unconfirm(self, held: _Held, change: Change) -> tuple[str, RecordState] | None:
        """Lower the stamps that came from a lost topic. The clock that gave them may have been ahead."""
        if len(held) != 1 or held[0][1].sequence != change.sequence:
            return None
        record_type, old = held[0]
        entry = replace(old, floors={})
        if record_type == change.record_type:
            entry.sequence = min(old.sequence, UNCONFIRMED)
        if change.record_type in old.quarantine:
            sequence, version = old.quarantine[change.record_type]
            entry.quarantine = old.quarantine | {change.record_type: (UNCONFIRMED, version)}
            self.outcome.superseded.append((change.record_type, change.key, sequence))
        return None if entry == old else (record_type, entry)

    def _replace(self, root: NodeState, held: _Held, content: Content, entry: RecordState) -> None:
        """Plan the step from what `held` wrote to `content`, and list the result in `entry`."""
        load_filter, writes_root = self._changes.load_filter, True
        before: dict[str, list[Key]] = {} if not held else held[0][1].parts if len(held) == 1 else _joined(held)
        if load_filter:
            entry.digest, entry.mapping, content = 0, "", filtered(content, load_filter)
            entry.parts = {id: keys for id, keys in before.items() if not includes(load_filter, self.nodes.element(id))}
            before = {id: keys for id, keys in before.items() if id not in entry.parts}
            if not (writes_root := load_filter.labels is None or root.node_type.label in load_filter.labels):
                entry.element = held[0][1].element if held else None
        entry.shared = shared_in(content)
        for _, old in held:
            self._compare_shared(root, old, entry)
        if content.element and writes_root:
            root.write(content.element, content.values)
        for _, old in held:
            if old.element and old.element != entry.element:
                root.released += (old.element,)
        for id, items in content.parts.items():
            entry.parts[id] = [*items]
        delta = Delta(root, dict(content.parts), {}, {}, content.gifts)
        for id, keys in before.items():
            items = content.parts.get(id, NO_ITEMS)
            if len(held) > 1 or not items:
                kept, stale = NO_ITEMS, list(map(frozen, keys))
            elif keys == entry.parts[id]:
                kept, stale = delta.added.pop(id), []
            else:
                was = list(map(frozen, keys)) if keys and type(keys[0]) is list else keys
                delta.added[id] = added = dict(items)
                kept = {key: added.pop(key) for key in was if key in added}
                stale = [key for key in was if key not in kept]
            if stale:
                delta.removed[id] = stale
            if kept and self._writes_again(ELEMENTS[id]):
                delta.kept[id] = kept
        self.deltas.append(delta)

    def _writes_again(self, element: NodeSchema | EdgeSchema) -> bool:
        """Whether the children or edges of this shape that a record keeps have anything that may have changed."""
        return (
            isinstance(element, NodeSchema) or bool(element.columns) or (self._changes.rewrite and element.names_record)
        )

    def _compare_shared(self, root: NodeState, old: RecordState, entry: RecordState) -> None:
        """Note the values that `old` set on shared nodes and `entry` does not. A filtered load leaves some alone."""
        load_filter = self._changes.load_filter
        for id, pairs in old.shared.items():
            element = self.nodes.element(id)
            if load_filter and not includes(load_filter, element):
                entry.shared[id] = pairs
            elif isinstance(element, SharedSchema) and pack(pairs) != pack(entry.shared.get(id)):
                still = set(map(pack, entry.shared.get(id, ())))
                self._retracted.append((root, element, [frozen(pair[0]) for pair in pairs if pack(pair) not in still]))

    def _withdraw(self, root: NodeState, old: RecordState, quarantine: Quarantine) -> RecordState:
        """Take away a record's retired parts and, if it is withheld, its readers. The rest stays as it is."""
        elements = {id: self.nodes.element(id) for id in old.parts}
        lost = [
            id for id, element in elements.items() if id in self._changes.retired or (quarantine and is_grant(element))
        ]
        removed = {id: list(map(frozen, old.parts[id])) for id in lost}
        self.deltas.append(Delta(root, _NO_PARTS, _NO_PARTS, removed, _NO_PARTS))
        parts = {id: keys for id, keys in old.parts.items() if id not in removed}
        shared = {}
        for id, pairs in old.shared.items():
            element = self.nodes.element(id)
            if id not in self._changes.retired:
                shared[id] = pairs
            elif isinstance(element, SharedSchema):
                self._retracted.append((root, element, [frozen(key) for key, _ in pairs]))
        if quarantine:
            shared = shared_without_grants(shared)
            self._closing += [(root, elements[id], keys) for id, keys in parts.items() if can_be_public(elements[id])]
            if old.element and can_be_public(self.nodes.element(old.element)):
                set_public(root, False)
        return RecordState(old.sequence, old.version, 0, old.element, parts, quarantine, "", shared)

    def _file(
        self,
        root: NodeState,
        marker: NodeState | None,
        held: _Held,
        record_type: str,
        entry: RecordState,
        name: tuple[str, Key],
    ) -> None:
        """An entry lies on the record's node, or else on its marker. The node is written anyway, for its lock."""
        root.dirty = True
        if held:
            source = root if marker is None else marker
            for former, _ in held:
                del source.open().records[former]
            source.dirty = True
        if entry.element:
            provenance = root.open()
            provenance.records[record_type] = entry
            if held and marker is not None:
                self.orphan_candidates[marker] = None
            if provenance.gifts:
                self.shared.overwritten(root, self.nodes.owned_names(root)[0])
            return
        if marker is not root:
            self.orphan_candidates[root] = None
        if entry.sequence == FORGET:
            self.orphan_candidates[marker or root] = None
        else:
            self._unfiled.append((marker_key(*name), record_type, entry))

    def _note_superseded(self, changes: list[Change], before: Quarantine, after: Quarantine) -> None:
        rejects = [(record_type, sequence) for record_type, (sequence, _) in before.items()]
        rejects += [(change.record_type, change.sequence) for change in changes if change.content is None]
        for record_type, sequence in rejects:
            if after.get(record_type, (0, None))[0] != sequence:
                self.outcome.superseded.append((record_type, changes[0].key, sequence))

    def _load_parts(self, given: dict[str, list[Any]]) -> None:
        """Read every node that an edge, a child or a gift names, with one question for each kind."""
        wanted: defaultdict[NodeType, list[Key]] = defaultdict(list)
        for columns in self.added, self.kept, self.removed, given:
            for id, column in columns.items():
                element, keys = self.nodes.element(id), list(chain.from_iterable(column))
                for node_type, some in (
                    ends_named(element, keys) if isinstance(element, EdgeSchema) else [(element.node_type, keys)]
                ):
                    wanted[node_type] += some
        for _, child_element, keys in self._closing:
            wanted[child_element.node_type] += map(frozen, keys)
        for _, gift_element, keys in self._retracted:
            wanted[gift_element.node_type] += keys
        for node_type, keys in wanted.items():
            self.nodes.load(node_type, keys)

    def _retract_shared(self) -> None:
        for root, element, keys in self._retracted:
            names = [column.name for column in element.columns]
            for node in self._nodes_of(element.id, keys):
                self.shared.retract(node, names, root)

    def _write_children(self) -> None:
        children = Children(self.nodes, self.shared)
        for root, element, keys in self._closing:
            for child in self._nodes_of(element.id, map(frozen, keys)):
                if child.id is not None:
                    children.close(child, root)
        counts = self.outcome.by_type
        elements = {id for id in (*self.added, *self.kept, *self.removed) if isinstance(ELEMENTS[id], NodeSchema)}
        for delta in self.deltas if elements else ():
            root, parent = delta.root, signature(delta.root)
            listings = _listings(root, elements)
            for id in elements.intersection(delta.removed):
                for child in self._nodes_of(id, delta.removed[id]):
                    if child.id is not None and not listings[id, child.key]:
                        children.disown(child, root, parent, id)
                        self.orphan_candidates[child] = None
            for parts, new in (delta.added, True), (delta.kept, False):
                for id in filter(elements.__contains__, parts):
                    for child, values in zip(self._nodes_of(id, parts[id]), parts[id].values(), strict=True):
                        counts[
                            child.node_type.label, "created" if child.id is None and not child.dirty else "updated"
                        ] += 1
                        children.adopt(child, root, parent, id, values, new and listings[id, child.key] < 2)
        children.write()

    def _erase_released(self) -> None:
        """Where an owner lets go of a property, a value that another record sets takes its place."""
        for node in [node for node in self.nodes if node.released]:
            erased = self.nodes.erase_released(node)
            self.shared.overwritten(node, erased)
            self.shared.retract(node, erased)

    def _nodes_of(self, id: str, keys: Iterable[Key]) -> list[NodeState]:
        nodes = self.nodes.by_node_type[ELEMENTS[id].node_type]
        return [nodes[key] for key in keys]


def _listings(root: NodeState, elements: set[str]) -> Counter[tuple[str, Key]]:
    """How many of the entries on `root` list each child now, if another producer's entry may be among them.

    A child counts `root` as one parent however many do, as they all do after a producer was renamed.
    """
    if len(root.stored) <= len(BLANK):
        return Counter()
    entries = root.open().records.values()
    return Counter(
        (id, frozen(key)) for entry in entries for id in elements & entry.parts.keys() for key in entry.parts[id]
    )


def _by_source(changes: Changes) -> dict[str, dict[Key, list[Change]]]:
    """The changes by the first owner of their source, and by key, in the order of each key's last change."""
    first = {record_type: min(peers) for record_type, peers in changes.peers.items()}
    sources: defaultdict[str, dict[Key, list[Change]]] = defaultdict(dict)
    for change in changes.items:
        records = sources[first[change.record_type]]
        records[change.key] = earlier = records.pop(change.key, [])
        earlier.append(change)
    return sources


def _held(node: NodeState, ranks: dict[str, int]) -> _Held:
    return [item for item in node.open().records.items() if item[0] in ranks]


def _joined(held: _Held) -> dict[str, list[Key]]:
    """What several owners wrote before they came to count as one source."""
    parts: dict[str, list[Key]] = {}
    for _, entry in held:
        for id, keys in entry.parts.items():
            parts.setdefault(id, []).extend(keys)
    return parts
