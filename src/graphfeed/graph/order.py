"""Which version of a record stands. The result does not depend on the order in which messages arrive."""

import math
from collections.abc import Mapping, Sequence

import msgspec

from graphfeed.graph.books import Entry, Version, Withheld
from graphfeed.graph.changes import Change


class Standing(msgspec.Struct, gc=False):
    owner: str
    entry: Entry
    """What the graph holds now."""
    winner: Change | None
    """The change whose content stands, if it is none that the graph has refused."""
    withheld: Withheld
    floors: dict[str, int]


_Mark = tuple[str, int, Version]


def _follows(later: _Mark, earlier: _Mark, ranks: Mapping[str, int]) -> bool:
    """One producer's messages follow their stamps. Between producers, version decides, then rank, then stamp."""
    if later[0] == earlier[0] or not earlier[1]:
        return later[1] >= earlier[1]
    first, second = (
        (-math.inf if version is None else version, ranks.get(owner, -1), stamp, owner)
        for owner, stamp, version in (later, earlier)
    )
    return first > second


def settle(held: Sequence[tuple[str, Entry]], changes: Sequence[Change], ranks: Mapping[str, int]) -> Standing:
    """Weigh one record's `changes` against what the graph holds for it, by owner."""
    owner, entry = held[0] if held else (changes[0].owner, Entry())
    for other, candidate in held[1:]:
        if _follows((other, candidate.stamp, candidate.version), (owner, entry.stamp, entry.version), ranks):
            owner, entry = other, candidate
    floors = entry.floors if len(ranks) == 1 else _floors(entry.floors, changes, ranks)
    newest: _Mark = owner, entry.stamp, entry.version
    winner, withheld = None, entry.withheld
    if floors:
        changes = [change for change in changes if change.stamp >= floors.get(change.owner, 0)]
        withheld = {by: at for by, at in withheld.items() if at[0] >= floors.get(by, 0)}
        if entry.stamp < floors.get(owner, 0):
            newest = owner, 0, None
    for change in changes:
        mark = change.owner, change.stamp, change.version
        if not _follows(mark, newest, ranks):
            continue
        if change.content is None:
            if change.stamp > withheld.get(change.owner, (0, None))[0]:
                withheld = withheld | {change.owner: (change.stamp, change.version)}
        else:
            newest, winner = mark, change
            if withheld:
                withheld = {by: at for by, at in withheld.items() if not _follows(mark, (by, *at), ranks)}
    return Standing(owner, entry, winner, withheld, floors)


def _floors(floors: dict[str, int], changes: Sequence[Change], ranks: Mapping[str, int]) -> dict[str, int]:
    """Once a producer has accepted a lower version, its earlier messages no longer count, whatever their versions.

    Neither do those of a file beside an API, since the file holds the record as it was before its versions restarted.
    A reject sets no floor, because it brings no content to replace what the floor would rule out.
    """
    for change in changes:
        if change.restarted and change.content is not None:
            for owner, rank in ranks.items():
                if (owner == change.owner or rank < ranks[change.owner]) and change.restarted > floors.get(owner, 0):
                    floors = floors | {owner: change.restarted}
    return floors
