"""Which version of a record stands. The result does not depend on the order in which messages arrive."""

import math
from collections.abc import Mapping, Sequence

import msgspec

from graphfeed.graph.model.changes import Change
from graphfeed.graph.model.provenance import Quarantine, RecordState, Version


class Resolution(msgspec.Struct, gc=False):
    record_type: str
    entry: RecordState
    """What the graph holds now."""
    winner: Change | None
    """The change whose content stands, if it is none that the graph has refused."""
    quarantine: Quarantine
    floors: dict[str, int]


_Mark = tuple[str, int, Version]


def _follows(later: _Mark, earlier: _Mark, ranks: Mapping[str, int]) -> bool:
    """One producer's messages follow their stamps. Between producers, version decides, then rank, then stamp."""
    if later[0] == earlier[0] or not earlier[1]:
        return later[1] >= earlier[1]
    first, second = (
        (-math.inf if version is None else version, ranks.get(record_type, -1), sequence, record_type)
        for record_type, sequence, version in (later, earlier)
    )
    return first > second


def resolve_version(
    held: Sequence[tuple[str, RecordState]], changes: Sequence[Change], ranks: Mapping[str, int]
) -> Resolution:
    """Weigh one record's `changes` against what the graph holds for it, by owner."""
    record_type, entry = held[0] if held else (changes[0].record_type, RecordState())
    for other, candidate in held[1:]:
        if _follows(
            (other, candidate.sequence, candidate.version), (record_type, entry.sequence, entry.version), ranks
        ):
            record_type, entry = other, candidate
    floors = entry.floors if len(ranks) == 1 else _floors(entry.floors, changes, ranks)
    newest: _Mark = record_type, entry.sequence, entry.version
    winner, quarantine = None, entry.quarantine
    if floors:
        changes = [change for change in changes if change.sequence >= floors.get(change.record_type, 0)]
        quarantine = {by: at for by, at in quarantine.items() if at[0] >= floors.get(by, 0)}
        if entry.sequence < floors.get(record_type, 0):
            newest = record_type, 0, None
    for change in changes:
        mark = change.record_type, change.sequence, change.version
        if not _follows(mark, newest, ranks):
            continue
        if change.content is None:
            if change.sequence > quarantine.get(change.record_type, (0, None))[0]:
                quarantine = quarantine | {change.record_type: (change.sequence, change.version)}
        else:
            newest, winner = mark, change
            if quarantine:
                quarantine = {by: at for by, at in quarantine.items() if not _follows(mark, (by, *at), ranks)}
    return Resolution(record_type, entry, winner, quarantine, floors)


def _floors(floors: dict[str, int], changes: Sequence[Change], ranks: Mapping[str, int]) -> dict[str, int]:
    """Once a producer has accepted a lower version, its earlier messages no longer count, whatever their versions.

    Neither do those of a file beside an API, since the file holds the record as it was before its versions restarted.
    A reject sets no floor, because it brings no content to replace what the floor would rule out.
    """
    for change in changes:
        if change.restarted and change.content is not None:
            for record_type, rank in ranks.items():
                if (
                    record_type == change.record_type or rank < ranks[change.record_type]
                ) and change.restarted > floors.get(record_type, 0):
                    floors = floors | {record_type: change.restarted}
    return floors
