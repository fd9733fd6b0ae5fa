"""Maps the topics again, beside live consumers, and removes what earlier mappings left behind."""

from contextlib import closing
from functools import partial

from graphfeed.consumer.batch_writer import BatchWriter
from graphfeed.consumer.loop import ConsumerLoop
from graphfeed.consumer.readers import TopicReader
from graphfeed.errors import Stopped
from graphfeed.graph.model.changes import FORGET, NOTHING, Change, Changes
from graphfeed.graph.model.layout import Graph
from graphfeed.graph.model.schema import RecordType
from graphfeed.util.tally import Tally


def replay(loader: BatchWriter, tally: Tally, since: int | None = None) -> None:
    """`since` is a time in microseconds. Only a replay from the beginning settles a change of mapping."""
    ends = {partition: extent.end for partition, extent in loader.open(revert=True).items()}
    starts, loader.replaying = dict.fromkeys(ends, 0), not loader.replay_due
    if since is not None:
        found = loader.wait_out(lambda: loader.cluster.at_time(ends, since // 1000))
        starts = {partition: ends[partition] if offset < 0 else offset for partition, offset in found.items()}
    tally.total = sum(ends.values()) - sum(starts.values())
    whole = since is None and not loader.filtered

    def pump(rewrite: bool) -> None:
        with closing(TopicReader(loader, starts)) as feed:
            if not ConsumerLoop(loader, feed, tally, progress=whole, rewrite=rewrite).run(lambda: ends):
                raise Stopped

    pump(rewrite=False)
    if whole:
        if loader.wait_out(partial(_sweep, loader, tally)):
            pump(rewrite=True)
        loader.wait_out(lambda: loader.in_turn().replayed())


def forget(graph: Graph, record_type: RecordType, tally: Tally) -> None:
    """Remove all of an owner's records, and leave no markers."""
    for keys in graph.records(record_type):
        changes = [Change(record_type.id, key, FORGET, None, NOTHING) for key in keys]
        outcome = graph.apply(Changes(changes, {record_type.id: {record_type.id: 0}}), {})
        tally.counts["deleted"] += outcome.records["deleted"]
        tally.by_type.update(outcome.by_type)


def _sweep(loader: BatchWriter, tally: Tally) -> bool:
    """Each record has replaced its own part. What is left is under owners that no mapping has any more.

    Returns whether such an owner shared its nodes with one of today's, whose children it may have taken along.
    """
    graph, shared = loader.in_turn(), False
    for element in graph.outdated():
        if isinstance(element, RecordType) and element.id not in loader.model.peers:
            shared |= any(mapper.record_type.node_type == element.node_type for mapper in loader.model.mappers.values())
            forget(graph, element, tally)
    return shared
