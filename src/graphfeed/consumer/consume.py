"""Runs one member of a consumer group, or a filtered load."""

import logging
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache

from graphfeed.consumer.batch_writer import BatchWriter
from graphfeed.consumer.loop import ConsumerLoop, Target
from graphfeed.consumer.lost_topics import TopicWatch
from graphfeed.consumer.readers import TopicReader
from graphfeed.errors import Behind, GraphfeedError, Outage, Stopped
from graphfeed.kafka.cluster import Offsets
from graphfeed.util.retry import backoff
from graphfeed.util.tally import Tally

log = logging.getLogger(__name__)


def consume(writer: BatchWriter, tally: Tally, drain: Callable[[], bool] | None) -> None:
    """Block until asked to stop. Once `drain` returns True, look up the end offsets, load up to them, and return."""
    target, outages = _end_offsets(writer, drain), 0
    with suppress(Stopped):
        while True:
            try:
                return _run_member(writer, tally, target, long_poll=drain is None)
            except Behind as behind:
                log.warning("%s; loading what it lacks from the topics", behind)
            except Outage as outage:
                log.warning("%s; trying again", outage)
                outages += 1
                writer.stop.wait(backoff(outages, longest=1))


def load_filtered(writer: BatchWriter, tally: Tally, drain: Callable[[], bool]) -> None:
    """Load outside the group and save no progress, so that a later full load reads the same messages again."""
    with suppress(Stopped):
        writer.open()
        with closing(TopicReader(writer, _start_offsets(writer))) as reader:
            ConsumerLoop(writer, reader, tally, save_progress=False).run(_end_offsets(writer, drain))


def _run_member(writer: BatchWriter, tally: Tally, target: Target, long_poll: bool) -> None:
    extents = writer.open()
    if writer.replay_due:
        log.warning("the mapping has changed, so a replay is due; run `graphfeed replay %s`", writer.name)
    starts, ends = _start_offsets(writer), target()
    if ends is not None:
        tally.total = tally.counts["read"] + sum(extent.end - starts[each] for each, extent in extents.items())
    watch = TopicWatch(writer, tally)

    def watched_target() -> Offsets | None:
        watch.check()
        return target()

    # With nothing to load or commit, the group is not joined.
    if ends is None or not all(starts[each] == extents[each].committed >= ends[each] for each in ends):
        with closing(TopicReader(writer, starts, join=True, long_poll=long_poll)) as reader:
            ConsumerLoop(writer, reader, tally).run(watched_target)
    if not writer.stop.is_set():
        watch.confirm()


def _start_offsets(writer: BatchWriter) -> Offsets:
    """Return the graph's progress. Raises if Kafka has deleted messages that the graph has not loaded."""
    progress = writer.retrying(writer.graph.progress)
    starts = {partition: progress[partition].offset if partition in progress else 0 for partition in writer.partitions}
    for (topic, number), beginning in writer.retrying(writer.cluster.beginnings, starts).items():
        if 0 < starts[topic, number] < beginning:
            fix = "run `graphfeed produce --once --full`, then `graphfeed replay`"
            raise GraphfeedError(f"records that were not read yet are gone from {topic} partition {number}; {fix}")
    return starts


def _end_offsets(writer: BatchWriter, drain: Callable[[], bool] | None) -> Target:
    @cache
    def ends(_topic_ids: tuple[str, ...]) -> Offsets:
        """The cache key makes this ask Kafka once, and again only after a topic was re-created."""
        return writer.retrying(writer.cluster.ends, writer.partitions)

    return lambda: ends(tuple(writer.topic_ids.values())) if drain and drain() else None
