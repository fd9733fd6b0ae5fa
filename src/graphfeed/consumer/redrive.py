"""Retries a consumer's dead letters."""

import logging
from collections import defaultdict

from graphfeed.consumer.batch_writer import BatchWriter
from graphfeed.dlq.dead_letters import DeadLetter, dead_letter_id_of, post, read_dead_letters
from graphfeed.kafka.cluster import Offsets
from graphfeed.kafka.envelope import REJECT_SUFFIX
from graphfeed.kafka.scan import Address, address_of, offset_of, partition_of, scan

log = logging.getLogger(__name__)


def redrive(writer: BatchWriter) -> None:
    """Load each dead letter's message again, and close the dead letter unless the message is rejected again.

    A dead letter also closes if its message was superseded or compacted away, or its topic is gone or not mapped.
    """
    ends = {partition: extent.end for partition, extent in writer.open().items()}
    dead_letters = read_dead_letters(writer.cluster, dead_letter_id_of("consumer", writer.name, ""))
    skipped = _with_newer_message(writer, list(dead_letters.values()), ends)
    if skipped:
        log.warning("some dead letters have a newer message that is not loaded yet; run `graphfeed consume --once`")
    to_close = {id: each.message for id, each in dead_letters.items() if each.message and each.message not in skipped}
    addresses, rejected = set(to_close.values()), set[Address | None]()
    for messages in scan(writer.cluster, *_scan_range(writer, addresses, ends)):
        if wanted := [message for message in messages if address_of(message) in addresses]:
            rejected.update(each.message for each in writer.load(wanted, {}).rejected.values())
    post(writer.cluster, [(id, None) for id, address in to_close.items() if address not in rejected])


def _with_newer_message(writer: BatchWriter, dead_letters: list[DeadLetter], ends: Offsets) -> set[Address]:
    """Find the rejected messages whose key has a newer message that is not loaded yet. That one may revoke grants."""
    by_key: defaultdict[tuple[str, int, str], list[Address]] = defaultdict(list)
    for dead_letter in dead_letters:
        if dead_letter.message and dead_letter.key:
            by_key[*dead_letter.message[:2], dead_letter.key].append(dead_letter.message)
    starts = {partition: each.offset for partition, each in writer.retrying(writer.graph.progress).items()}
    affected = {key[:2] for key in by_key}
    found: set[Address] = set()
    for messages in scan(writer.cluster, starts, {each: end for each, end in ends.items() if each in affected}):
        for message in messages:
            key = (message.key() or b"").decode(errors="replace").removesuffix(REJECT_SUFFIX)
            found.update(each for each in by_key.get((*partition_of(message), key), ()) if each[2] < offset_of(message))
    return found


def _scan_range(writer: BatchWriter, addresses: set[Address], ends: Offsets) -> tuple[Offsets, Offsets]:
    """Return where to start and stop reading each partition, to cover those messages that can still be in it."""
    beginnings = writer.cluster.beginnings(ends)
    starts: Offsets = {}
    stops: Offsets = {}
    for topic, number, offset in sorted(addresses):
        partition = topic, number
        if partition in ends and beginnings[partition] <= offset < ends[partition]:
            starts.setdefault(partition, offset)
            stops[partition] = offset + 1
    return starts, stops
