"""Tries a consumer's dead letters again."""

import logging
from collections import defaultdict

from graphfeed.consumer.batch_writer import BatchWriter
from graphfeed.dlq import letters
from graphfeed.dlq.letters import DeadLetter
from graphfeed.kafka.cluster import Offsets
from graphfeed.kafka.envelope import REJECT_SUFFIX
from graphfeed.kafka.scan import offset_of, partition_of, scan
from graphfeed.util.tally import Tally

log = logging.getLogger(__name__)

Address = tuple[str, int, int]
"""A message's topic, partition and offset."""


def redrive(loader: BatchWriter, tally: Tally) -> None:
    """The graph refuses a message that has been superseded, and compaction may have removed it. Its letter closes.

    So does a letter whose topic is gone, or is no longer mapped.
    """
    ends = {partition: extent.end for partition, extent in loader.open().items()}
    found = letters.read_letters(loader.cluster, letters.letter_id("consumer", loader.name, ""))
    overtaken = _overtaken(loader, list(found.values()), ends)
    if overtaken:
        log.warning("some dead letters have a newer message that is not loaded yet; run `graphfeed consume --once`")
    waiting: defaultdict[Address, list[str]] = defaultdict(list)
    for id, letter in found.items():
        if letter.message and letter.message not in overtaken:
            waiting[letter.message].append(id)
    for messages in scan(loader.cluster, *_range(loader, list(waiting), ends)):
        runs = [[message] for message in messages if (*partition_of(message), offset_of(message)) in waiting]
        if runs:
            loaded = loader.load(runs, {})
            loaded.count_in(tally)
            for letter in loaded.rejected.values():
                waiting.pop(letter.message or ("", 0, 0), None)
    letters.post(loader.cluster, [(id, None) for ids in waiting.values() for id in ids])


def _overtaken(loader: BatchWriter, found: list[DeadLetter], ends: Offsets) -> set[Address]:
    """The letters' messages whose key has a later one that is not loaded yet. That one may revoke their grants."""
    by_key: defaultdict[tuple[str, int, str], list[Address]] = defaultdict(list)
    for letter in found:
        if letter.message and letter.key:
            by_key[*letter.message[:2], letter.key].append(letter.message)
    progress = loader.wait_out(loader.graph.progress)
    starts = {partition: each.offset for partition, each in progress.items()}
    affected = {key[:2] for key in by_key}
    overtaken: set[Address] = set()
    for messages in scan(loader.cluster, starts, {each: end for each, end in ends.items() if each in affected}):
        for message in messages:
            key = (message.key() or b"").decode(errors="replace").removesuffix(REJECT_SUFFIX)
            for address in by_key.get((*partition_of(message), key), ()):
                if address[2] < offset_of(message):
                    overtaken.add(address)
    return overtaken


def _range(loader: BatchWriter, addresses: list[Address], ends: Offsets) -> tuple[Offsets, Offsets]:
    """Where to start and stop reading, to find those of the messages that their topics can still have."""
    beginnings = loader.cluster.beginnings(ends)
    starts: Offsets = {}
    stops: Offsets = {}
    for topic, number, offset in sorted(addresses):
        partition = topic, number
        if partition in ends and beginnings[partition] <= offset < ends[partition]:
            starts.setdefault(partition, offset)
            stops[partition] = offset + 1
    return starts, stops
