"""Gifts: the properties that records give to nodes they do not own."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from graphfeed.graph.books import Node, pack
from graphfeed.graph.nodes import Nodes, plain_shape, signature
from graphfeed.graph.shapes import SHAPES, GiftShape, Key

Gift = tuple[GiftShape, Sequence[Any], Node]
"""A shape, its values, and the node or marker of the record that gives them."""


class _Given(msgspec.Struct, gc=False):
    """Only the gifts of a book. Most gifts change nothing, and then the rest need not be read."""

    gifts: dict[str, tuple[msgspec.Raw, int]] = msgspec.field(default={}, name="g")


_read_gifts = msgspec.json.Decoder(_Given).decode


def gather(nodes: Nodes, givers: list[Node], given: dict[str, list[dict[Key, Any]]]) -> dict[Node, list[Gift]]:
    """The gifts that may change each node, in order. `given` has, by shape, the gifts of each of `givers`."""
    gifts: defaultdict[Node, list[Gift]] = defaultdict(list)
    for id, column in given.items():
        shape: GiftShape = SHAPES[id]
        names, takers = [each.name for each in shape.columns], nodes.by_kind[shape.kind]
        last: dict[Key, Gift] = {}
        for giver, items in zip(givers, column, strict=True):
            for key, values in items.items():
                if None in values and key in last:
                    # A later gift hides an earlier one only where it has a value.
                    gifts[takers[key]].append(last[key])
                last[key] = shape, values, giver
        for key, gift in last.items():
            node = takers[key]
            if not node.stored or node in gifts or not _has(node, names, gift[1]):
                gifts[node].append(gift)
    return gifts


def give(nodes: Nodes, node: Node, gifts: Sequence[Gift]) -> None:
    """Write the gifts that differ. A null takes back only what the same record gave."""
    book = node.open()
    held = nodes.held(node)[0] if book.records or book.parents else ()
    given, changed = book.gifts, {}
    for shape, values, giver in gifts:
        for column, value in zip(shape.columns, values, strict=True):
            name = column.name
            if name in held:
                continue
            if value is not None:
                hashed = gift_hash(value)
                if name not in given or given[name][1] != hashed:
                    given[name], changed[column] = (signature(giver), hashed), value
            elif name in given and given[name][0] == signature(giver):
                del given[name]
                changed[column] = None
    if changed:
        node.write(plain_shape(node.kind, tuple(changed)), list(changed.values()))


def gift_hash(value: Any) -> int:
    return xxh3_64_intdigest(pack(value)) >> 17


def _has(node: Node, names: list[str], values: Sequence[Any]) -> bool:
    given = (node.book or _read_gifts(node.stored)).gifts
    for name, value in zip(names, values, strict=True):
        if name not in given or given[name][1] != gift_hash(value):
            return False
    return True
