"""Decides which version of a record counts. The result does not depend on the order in which messages arrive."""

import math
from collections.abc import Mapping, Sequence

import msgspec

from graphfeed.graph.model.changes import Change
from graphfeed.graph.model.provenance import Quarantine, RecordState, Version


class Resolution(msgspec.Struct, gc=False):
    record_type: str
    stored: RecordState
    """The newest state that the graph holds, which belongs to `record_type`. It is empty for a new record."""
    winner: Change | None
    """The change whose content the graph must hold, or None if all changes are rejects or older than `stored`."""
    quarantine: Quarantine
    floors: dict[str, int]


_Position = tuple[str, int, Version]
"""A message's record type, sequence number and version."""


def resolve_version(
    states: Mapping[str, RecordState], changes: Sequence[Change], ranks: Mapping[str, int]
) -> Resolution:
    """Compare one record's changes with the states that the graph holds for it, by record type."""
    record_type, stored = newest_state(states, ranks) if states else (changes[0].record_type, RecordState())
    newest: _Position = record_type, stored.sequence, stored.version
    winner, quarantine = None, stored.quarantine
    floors = stored.floors if len(ranks) == 1 else _raised_floors(stored.floors, changes, ranks)
    if floors:
        changes = [change for change in changes if change.sequence >= floors.get(change.record_type, 0)]
        quarantine = {peer: reject for peer, reject in quarantine.items() if reject[0] >= floors.get(peer, 0)}
        if stored.sequence < floors.get(record_type, 0):
            newest = record_type, 0, None
    for change in changes:
        position = change.record_type, change.sequence, change.version
        if not is_not_older(position, newest, ranks):
            continue
        if change.content is not None:
            newest, winner = position, change
            if quarantine:
                quarantine = _rejects_after(position, quarantine, ranks)
        elif change.sequence > quarantine.get(change.record_type, (0, None))[0]:
            quarantine = quarantine | {change.record_type: (change.sequence, change.version)}
    return Resolution(record_type, stored, winner, quarantine, floors)


def is_not_older(message: _Position, other: _Position, ranks: Mapping[str, int]) -> bool:
    """One producer's messages are ordered by their sequence numbers.

    Between producers, the version decides, then the producer's rank, and then the sequence number. A message is not
    older than itself, so that a replay can write it again under another mapping.
    """
    if message[0] == other[0] or not other[1]:
        return message[1] >= other[1]
    return _order(message, ranks) > _order(other, ranks)


def newest_state(states: Mapping[str, RecordState], ranks: Mapping[str, int]) -> tuple[str, RecordState]:
    (record_type, newest), *others = states.items()
    for peer, state in others:
        if is_not_older((peer, state.sequence, state.version), (record_type, newest.sequence, newest.version), ranks):
            record_type, newest = peer, state
    return record_type, newest


def _order(position: _Position, ranks: Mapping[str, int]) -> tuple[float, int, int, str]:
    record_type, sequence, version = position
    return -math.inf if version is None else version, ranks.get(record_type, -1), sequence, record_type


def _rejects_after(position: _Position, quarantine: Quarantine, ranks: Mapping[str, int]) -> Quarantine:
    return {peer: reject for peer, reject in quarantine.items() if not is_not_older(position, (peer, *reject), ranks)}


def _raised_floors(floors: dict[str, int], changes: Sequence[Change], ranks: Mapping[str, int]) -> dict[str, int]:
    """Once a producer has accepted a lower version, its earlier messages no longer count, whatever their versions.

    Neither do those of a file beside an API, since the file holds the record as it was before its versions restarted.
    A reject sets no floor, because it brings no content to replace what the floor would rule out.
    """
    for change in changes:
        if not change.restarted or change.content is None:
            continue
        for peer, rank in ranks.items():
            is_affected = peer == change.record_type or rank < ranks[change.record_type]
            if is_affected and change.restarted > floors.get(peer, 0):
                floors = floors | {peer: change.restarted}
    return floors
