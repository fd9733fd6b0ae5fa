"""Works out the least that a graph must write so that each record's part of it is its newest version."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain, count
from typing import Any

import msgspec
from msgspec.structs import replace

from graphfeed.graph.books import BLANK, UNCONFIRMED, Entry, Node, Withheld, digest, frozen, pack, sole_book
from graphfeed.graph.changes import (
    FORGET,
    NO_ITEMS,
    NOTHING,
    Change,
    Changes,
    Content,
    Outcome,
    Parts,
    by_shape,
    shared_in,
)
from graphfeed.graph.children import Children, set_public
from graphfeed.graph.nodes import Nodes, Reader, ends_named, marker_key, marker_scope, signature
from graphfeed.graph.order import settle
from graphfeed.graph.shapes import MARKER, SHAPES, EdgeShape, GiftShape, Key, Kind, NodeShape, Owner
from graphfeed.graph.shared import SharedProperties, gather
from graphfeed.graph.trim import can_be_public, filtered, includes, is_grant, shared_without_grants, without_grants

_NO_PARTS: Parts = {}
_NOT_REMOVED: dict[str, list[Key]] = {}
_Held = list[tuple[str, Entry]]
_NOT_HELD: _Held = []


class Delta(msgspec.Struct, gc=False):
    """How one record's edges and children change."""

    home: Node
    """The record's node, or its marker if it never has one."""
    added: Parts
    kept: Parts
    """Those that stay and have properties, which may have changed."""
    removed: dict[str, list[Key]]
    gifts: Parts


class Plan:
    """The writes for one batch. It holds only if no node changes between `reader`'s answer and the commit."""

    def __init__(self, changes: Changes, reader: Reader, presume_new: bool = False) -> None:
        """With `presume_new`, the graph is not asked about the records' own nodes and markers: it must refuse twins."""
        self.nodes = Nodes(reader)
        self.deltas: list[Delta] = []
        self.loose: dict[Node, None] = {}
        """Nodes that have lost a record, a parent or an edge. Each goes if nothing else holds it."""
        self.unplaced: list[tuple[str, list[Key]]] = []
        """By scope, the records whose markers, or lack of them, the writes rely on. No lock covered that reading."""
        self.all_new = True
        """None of the records had a node or a marker."""
        self.outcome = Outcome()
        self._changes, self._ask = changes, not presume_new
        self._unfiled: list[tuple[str, str, Entry]] = []
        self._closing: list[tuple[Node, NodeShape, list[Key]]] = []
        self._retracted: list[tuple[Node, GiftShape, list[Key]]] = []
        """A record's home, and the nodes on which it no longer sets the values that it did."""
        self.shared = SharedProperties(self.nodes)

        for peers, records in _by_source(changes).items():
            self._settle_source(changes.peers[peers], records)
        markers = self.nodes.load(MARKER, [key for key, _, _ in self._unfiled])
        for key, owner, entry in self._unfiled:
            markers[key].open().records[owner] = entry
            markers[key].dirty = True
        self.homes = [delta.home for delta in self.deltas]
        self.added = by_shape([delta.added for delta in self.deltas])
        """With `kept` and `removed`: the deltas again, as a column for each shape, in the order of `homes`."""
        self.kept = by_shape([delta.kept for delta in self.deltas])
        self.removed = by_shape([delta.removed for delta in self.deltas])
        given = by_shape([delta.gifts for delta in self.deltas])
        self._load_parts(given)
        self._retract_shared()
        self._write_children()
        self._erase_released()
        for node, settings in gather(self.nodes, self.homes, given).items():
            self.shared.assign(node, settings)
        self.shared.resolve()

    def _settle_source(self, ranks: dict[str, int], records: dict[Key, list[Change]]) -> None:
        owner: Owner = SHAPES[next(iter(ranks))]
        scope, seed = marker_scope(owner), digest(sorted(ranks)) if len(ranks) > 1 else 0
        names = list(records) if owner.has_node else [marker_key(scope, key) for key in records]
        homes = list(
            map(self.nodes.load(owner.kind if owner.has_node else MARKER, names, self._ask).__getitem__, names)
        )
        unplaced: dict[Key, Node] = {}
        planned = len(self.deltas)
        for (key, changes), home in zip(records.items(), homes, strict=True):
            if len(home.stored) > len(BLANK) and (found := _held(home, ranks)):
                if entry := self._revise(home, found, changes, ranks, seed):
                    self._file(home, None if owner.has_node else home, found, *entry, (scope, key))
                home.close()
            else:
                unplaced[key] = home
        new = self._settle_unplaced(owner, unplaced, records, ranks, seed)
        if unplaced and new < len(homes):
            # Of two records that give a node a value, the later message wins.
            place = dict(zip(homes, count()))
            self.deltas[planned:] = sorted(self.deltas[planned:], key=lambda delta: place[delta.home])
        self.all_new &= new == len(homes) and all(home.id is None for home in homes)

    def _settle_unplaced(
        self,
        owner: Owner,
        unplaced: dict[Key, Node],
        records: dict[Key, list[Change]],
        ranks: dict[str, int],
        seed: int,
    ) -> int:
        """Records that their homes do not list, though a marker may. Returns how many were simply added."""
        scope, markers = marker_scope(owner), unplaced
        if owner.has_node:
            keys = list(unplaced)
            markers = self.nodes.markers(scope, keys) if self._ask else {}
            self.unplaced.append((scope, keys))
        firsts, whole = [], self._changes.only is None
        for key, home in unplaced.items():
            changes, marker, found = records[key], markers.get(key), _NOT_HELD
            if marker is not None and marker.stored:
                found = _held(marker, ranks)
            elif (
                home.book is None
                and (home.id is None or home.stored == BLANK)
                and not home.filed
                and whole
                and not changes[0].restarted
                and len(changes) == 1
                and (content := changes[0].content) is not None
                and content is not NOTHING
            ):
                firsts.append((home, changes[0], content))
                continue
            if marker is None:
                # The version is weighed against no marker, so one that has appeared since must not be written over.
                self.nodes.load(MARKER, [marker_key(scope, key)], ask=False)
            if entry := self._revise(home, found, changes, ranks, seed):
                self._file(home, marker, found, *entry, (scope, key))
        self._add(firsts, seed)
        return len(firsts)

    def _add(self, firsts: list[tuple[Node, Change, Content]], seed: int) -> None:
        """Records whose nodes hold nothing yet, in one version each: there is nothing to weigh, remove or keep."""
        mappings, deltas = self._changes.mappings, self.deltas
        for home, change, content in firsts:
            owner, shape, parts = change.owner, content.shape, content.parts
            keys = {id: [*items] for id, items in parts.items()}
            hashed, mapping = digest(content, seed), mappings.get(owner, "")
            entry = Entry(change.stamp, change.version, hashed, shape, keys, {}, mapping, shared_in(content))
            home.filed, home.dirty = sole_book(owner, entry), True
            if shape:
                home.writes, home.values = (shape,), content.values
            deltas.append(Delta(home, parts, _NO_PARTS, _NOT_REMOVED, content.gifts))
        self.outcome.records.update(["created"] * len(firsts))
        for id, made in Counter([content.shape for _, _, content in firsts]).items():
            if id:
                self.outcome.by_type[SHAPES[id].kind.label, "created"] += made

    def _revise(
        self, home: Node, held: _Held, changes: list[Change], ranks: dict[str, int], seed: int
    ) -> tuple[str, Entry] | None:
        """Plan one record's writes. Returns its new entry and the owner of that, or None if nothing changes."""
        if self._changes.unconfirm:
            return self._unconfirm(held, changes[0])
        counts = self.outcome.records
        standing = settle(held, changes, ranks)
        owner, old, winner, withheld = standing.owner, standing.entry, standing.winner, standing.withheld
        floors = standing.floors
        if floors != old.floors:
            self.outcome.restarted += [change for change in changes if change.restarted]
        if old.withheld or len(changes) > 1 or changes[0].content is None:
            self._note_superseded(changes, old.withheld, withheld)
        if winner is None or winner.content is None:
            if withheld != old.withheld or not self._changes.retired.isdisjoint(old.parts):
                return owner, replace(self._withdraw(home, old, withheld), floors=floors)
            counts["unchanged"] += changes[0].content is not None
            return None if floors == old.floors else (owner, replace(old, floors=floors))

        content = winner.content
        hashed = 0 if withheld else digest(content, seed)
        mapping = self._changes.mappings.get(winner.owner, "") if hashed else ""
        complete = len(held) == 1 and bool(old.shared or not shared_in(content))
        if hashed and hashed == old.digest and complete and not self._changes.rewrite:
            counts["unchanged"] += 1
            if (winner.owner, winner.stamp) == (owner, old.stamp) and floors == old.floors:
                return None
            same = replace(old, stamp=winner.stamp, version=winner.version, withheld={}, mapping=mapping, floors=floors)
            return winner.owner, same
        existed = bool(old.shape or old.parts)
        happened = (
            ("deleted" if existed else "unchanged") if content is NOTHING else "updated" if existed else "created"
        )
        counts[happened] += 1
        entry = Entry(winner.stamp, winner.version, hashed, content.shape, {}, withheld, mapping, {}, floors)
        self._replace(home, held, without_grants(content) if withheld else content, entry)
        if shape := entry.shape or old.shape:
            self.outcome.by_type[SHAPES[shape].kind.label if shape in SHAPES else home.kind.label, happened] += 1
        return winner.owner, entry

    def _unconfirm(self, held: _Held, change: Change) -> tuple[str, Entry] | None:
        """Lower the stamps that came from a lost topic. The clock that gave them may have been ahead."""
        if len(held) != 1 or held[0][1].stamp != change.stamp:
            return None
        owner, old = held[0]
        entry = replace(old, floors={})
        if owner == change.owner:
            entry.stamp = min(old.stamp, UNCONFIRMED)
        if change.owner in old.withheld:
            stamp, version = old.withheld[change.owner]
            entry.withheld = old.withheld | {change.owner: (UNCONFIRMED, version)}
            self.outcome.superseded.append((change.owner, change.key, stamp))
        return None if entry == old else (owner, entry)

    def _replace(self, home: Node, held: _Held, content: Content, entry: Entry) -> None:
        """Plan the step from what `held` wrote to `content`, and list the result in `entry`."""
        only, writes_home = self._changes.only, True
        before: dict[str, list[Key]] = {} if not held else held[0][1].parts if len(held) == 1 else _joined(held)
        if only:
            entry.digest, entry.mapping, content = 0, "", filtered(content, only)
            entry.parts = {id: keys for id, keys in before.items() if not includes(only, self.nodes.shape(id))}
            before = {id: keys for id, keys in before.items() if id not in entry.parts}
            if not (writes_home := only.labels is None or home.kind.label in only.labels):
                entry.shape = held[0][1].shape if held else None
        entry.shared = shared_in(content)
        for _, old in held:
            self._compare_shared(home, old, entry)
        if content.shape and writes_home:
            home.write(content.shape, content.values)
        for _, old in held:
            if old.shape and old.shape != entry.shape:
                home.released += (old.shape,)
        for id, items in content.parts.items():
            entry.parts[id] = [*items]
        delta = Delta(home, dict(content.parts), {}, {}, content.gifts)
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
            if kept and self._writes_again(SHAPES[id]):
                delta.kept[id] = kept
        self.deltas.append(delta)

    def _writes_again(self, shape: NodeShape | EdgeShape) -> bool:
        """Whether the children or edges of this shape that a record keeps have anything that may have changed."""
        return isinstance(shape, NodeShape) or bool(shape.columns) or (self._changes.rewrite and shape.names_record)

    def _compare_shared(self, home: Node, old: Entry, entry: Entry) -> None:
        """Note the values that `old` set on shared nodes and `entry` does not. A filtered load leaves some alone."""
        only = self._changes.only
        for id, pairs in old.shared.items():
            shape = self.nodes.shape(id)
            if only and not includes(only, shape):
                entry.shared[id] = pairs
            elif isinstance(shape, GiftShape) and pack(pairs) != pack(entry.shared.get(id)):
                still = set(map(pack, entry.shared.get(id, ())))
                self._retracted.append((home, shape, [frozen(pair[0]) for pair in pairs if pack(pair) not in still]))

    def _withdraw(self, home: Node, old: Entry, withheld: Withheld) -> Entry:
        """Take away a record's retired parts and, if it is withheld, its readers. The rest stays as it is."""
        shapes = {id: self.nodes.shape(id) for id in old.parts}
        lost = [id for id, shape in shapes.items() if id in self._changes.retired or (withheld and is_grant(shape))]
        removed = {id: list(map(frozen, old.parts[id])) for id in lost}
        self.deltas.append(Delta(home, _NO_PARTS, _NO_PARTS, removed, _NO_PARTS))
        parts = {id: keys for id, keys in old.parts.items() if id not in removed}
        shared = {}
        for id, pairs in old.shared.items():
            shape = self.nodes.shape(id)
            if id not in self._changes.retired:
                shared[id] = pairs
            elif isinstance(shape, GiftShape):
                self._retracted.append((home, shape, [frozen(key) for key, _ in pairs]))
        if withheld:
            shared = shared_without_grants(shared)
            self._closing += [(home, shapes[id], keys) for id, keys in parts.items() if can_be_public(shapes[id])]
            if old.shape and can_be_public(self.nodes.shape(old.shape)):
                set_public(home, False)
        return Entry(old.stamp, old.version, 0, old.shape, parts, withheld, "", shared)

    def _file(
        self, home: Node, marker: Node | None, held: _Held, owner: str, entry: Entry, name: tuple[str, Key]
    ) -> None:
        """An entry lies on the record's node, or else on its marker. The node is written anyway, for its lock."""
        home.dirty = True
        if held:
            source = home if marker is None else marker
            for former, _ in held:
                del source.open().records[former]
            source.dirty = True
        if entry.shape:
            book = home.open()
            book.records[owner] = entry
            if held and marker is not None:
                self.loose[marker] = None
            if book.gifts:
                self.shared.overwritten(home, self.nodes.owned_names(home)[0])
            return
        if marker is not home:
            self.loose[home] = None
        if entry.stamp == FORGET:
            self.loose[marker or home] = None
        else:
            self._unfiled.append((marker_key(*name), owner, entry))

    def _note_superseded(self, changes: list[Change], before: Withheld, after: Withheld) -> None:
        rejects = [(owner, stamp) for owner, (stamp, _) in before.items()]
        rejects += [(change.owner, change.stamp) for change in changes if change.content is None]
        for owner, stamp in rejects:
            if after.get(owner, (0, None))[0] != stamp:
                self.outcome.superseded.append((owner, changes[0].key, stamp))

    def _load_parts(self, given: dict[str, list[Any]]) -> None:
        """Read every node that an edge, a child or a gift names, with one question for each kind."""
        wanted: defaultdict[Kind, list[Key]] = defaultdict(list)
        for columns in self.added, self.kept, self.removed, given:
            for id, column in columns.items():
                shape, keys = self.nodes.shape(id), list(chain.from_iterable(column))
                for kind, some in ends_named(shape, keys) if isinstance(shape, EdgeShape) else [(shape.kind, keys)]:
                    wanted[kind] += some
        for _, child_shape, keys in self._closing:
            wanted[child_shape.kind] += map(frozen, keys)
        for _, gift_shape, keys in self._retracted:
            wanted[gift_shape.kind] += keys
        for kind, keys in wanted.items():
            self.nodes.load(kind, keys)

    def _retract_shared(self) -> None:
        for home, shape, keys in self._retracted:
            names = [column.name for column in shape.columns]
            for node in self._nodes_of(shape.id, keys):
                self.shared.retract(node, names, home)

    def _write_children(self) -> None:
        children = Children(self.nodes, self.shared)
        for home, shape, keys in self._closing:
            for child in self._nodes_of(shape.id, map(frozen, keys)):
                if child.id is not None:
                    children.close(child, home)
        counts = self.outcome.by_type
        shapes = {id for id in (*self.added, *self.kept, *self.removed) if isinstance(SHAPES[id], NodeShape)}
        for delta in self.deltas if shapes else ():
            home, parent = delta.home, signature(delta.home)
            listings = _listings(home, shapes)
            for id in shapes.intersection(delta.removed):
                for child in self._nodes_of(id, delta.removed[id]):
                    if child.id is not None and not listings[id, child.key]:
                        children.disown(child, home, parent, id)
                        self.loose[child] = None
            for parts, new in (delta.added, True), (delta.kept, False):
                for id in filter(shapes.__contains__, parts):
                    for child, values in zip(self._nodes_of(id, parts[id]), parts[id].values(), strict=True):
                        counts[child.kind.label, "created" if child.id is None and not child.dirty else "updated"] += 1
                        children.adopt(child, home, parent, id, values, new and listings[id, child.key] < 2)
        children.write()

    def _erase_released(self) -> None:
        """Where an owner lets go of a property, a value that another record sets takes its place."""
        for node in [node for node in self.nodes if node.released]:
            erased = self.nodes.erase_released(node)
            self.shared.overwritten(node, erased)
            self.shared.retract(node, erased)

    def _nodes_of(self, id: str, keys: Iterable[Key]) -> list[Node]:
        nodes = self.nodes.by_kind[SHAPES[id].kind]
        return [nodes[key] for key in keys]


def _listings(home: Node, shapes: set[str]) -> Counter[tuple[str, Key]]:
    """How many of the entries on `home` list each child now, if another producer's entry may be among them.

    A child counts `home` as one parent however many do, as they all do after a producer was renamed.
    """
    if len(home.stored) <= len(BLANK):
        return Counter()
    entries = home.open().records.values()
    return Counter(
        (id, frozen(key)) for entry in entries for id in shapes & entry.parts.keys() for key in entry.parts[id]
    )


def _by_source(changes: Changes) -> dict[str, dict[Key, list[Change]]]:
    """The changes by the first owner of their source, and by key, in the order of each key's last change."""
    first = {owner: min(peers) for owner, peers in changes.peers.items()}
    sources: defaultdict[str, dict[Key, list[Change]]] = defaultdict(dict)
    for change in changes.items:
        records = sources[first[change.owner]]
        records[change.key] = earlier = records.pop(change.key, [])
        earlier.append(change)
    return sources


def _held(node: Node, ranks: dict[str, int]) -> _Held:
    return [item for item in node.open().records.items() if item[0] in ranks]


def _joined(held: _Held) -> dict[str, list[Key]]:
    """What several owners wrote before they came to count as one source."""
    parts: dict[str, list[Key]] = {}
    for _, entry in held:
        for id, keys in entry.parts.items():
            parts.setdefault(id, []).extend(keys)
    return parts
