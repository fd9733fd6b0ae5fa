"""Runs one member of a consumer's group."""

import logging
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache

from graphfeed.consumer.batch_writer import BatchWriter
from graphfeed.consumer.loop import ConsumerLoop
from graphfeed.consumer.lost_topics import TopicWatch
from graphfeed.consumer.readers import GroupReader, TopicReader
from graphfeed.errors import Behind, GraphfeedError, Outage, Stopped
from graphfeed.kafka.cluster import Offsets
from graphfeed.util.tally import Tally

log = logging.getLogger(__name__)


def consume(loader: BatchWriter, tally: Tally, drain: Callable[[], bool] | None) -> None:
    """Load until asked to stop, or, once `drain` says so, until the topics' ends at that moment."""
    goal = _goal(loader, drain or (lambda: False))
    with suppress(Stopped):
        while True:
            try:
                return _take_part(loader, tally, goal, lasting=drain is None)
            except Behind as behind:
                log.warning("%s; loading what it lacks from the topics", behind)
            except Outage as outage:
                log.warning("%s; trying again", outage)
                loader.stop.wait(1)


def load_filtered(loader: BatchWriter, tally: Tally, drain: Callable[[], bool]) -> None:
    """Load what the group has not, outside the group and without progress, so that a full load still brings it all."""
    with suppress(Stopped):
        loader.open()
        with closing(TopicReader(loader, _starts(loader))) as feed:
            ConsumerLoop(loader, feed, tally, progress=False).run(_goal(loader, drain))


def _goal(loader: BatchWriter, drain: Callable[[], bool]) -> Callable[[], Offsets | None]:
    @cache
    def ends(_topic_ids: tuple[str, ...]) -> Offsets:
        """They are asked for once, and again only if a topic has been made again."""
        return loader.wait_out(lambda: loader.cluster.ends(loader.partitions))

    return lambda: ends(tuple(loader.topic_ids.values())) if drain() else None


def _take_part(loader: BatchWriter, tally: Tally, goal: Callable[[], Offsets | None], lasting: bool) -> None:
    extents = loader.open()
    if loader.replay_due:
        log.warning("the mapping has changed, so a replay is due; run `graphfeed replay %s`", loader.name)
    starts = _starts(loader)
    if goal() is not None:
        tally.total = tally.counts["read"] + sum(extent.end - starts[each] for each, extent in extents.items())
    watch = TopicWatch(loader, tally)

    def watched_goal() -> Offsets | None:
        watch.check()
        return goal()

    ends = goal()
    if ends is None or not all(starts[each] == extents[each].committed >= ends[each] for each in ends):
        with closing(GroupReader(loader, starts, lasting)) as member:
            ConsumerLoop(loader, member, tally).run(watched_goal)
    if not loader.stop.is_set():
        watch.confirm()


def _starts(loader: BatchWriter) -> Offsets:
    progress = loader.wait_out(loader.graph.progress)
    starts = {partition: progress[partition].offset if partition in progress else 0 for partition in loader.partitions}
    for (topic, number), beginning in loader.wait_out(lambda: loader.cluster.beginnings(starts)).items():
        if 0 < starts[topic, number] < beginning:
            cure = "run `graphfeed produce --once --full`, then `graphfeed replay`"
            raise GraphfeedError(f"records that were not read yet are gone from {topic} partition {number}; {cure}")
    return starts
