"""Maps the topics again while the consumers keep running, and removes what earlier mappings left behind."""

from contextlib import closing

from graphfeed.consumer.batch_writer import BatchWriter
from graphfeed.consumer.loop import ConsumerLoop
from graphfeed.consumer.readers import TopicReader
from graphfeed.errors import Stopped
from graphfeed.graph.model.changes import DELETED, PURGE, Change, Changes
from graphfeed.graph.model.conflicts import former_record_types
from graphfeed.graph.model.protocols import Graph
from graphfeed.graph.model.schema import RecordType
from graphfeed.util.tally import Tally


def replay(writer: BatchWriter, tally: Tally, since: int | None = None) -> None:
    """Replay from `since`, in microseconds. Only an unfiltered replay from the beginning completes a mapping change."""
    ends = {partition: info.end for partition, info in writer.open(revert=True).items()}
    starts = dict.fromkeys(ends, 0)
    if since is not None:
        found = writer.retrying(writer.cluster.at_time, ends, since // 1000)
        starts = {partition: ends[partition] if offset < 0 else offset for partition, offset in found.items()}
    tally.total = sum(ends.values()) - sum(starts.values())
    is_full = since is None and writer.load_filter is None
    writer.skip_loaded = not writer.replay_due

    def load(rewrite: bool) -> None:
        with closing(TopicReader(writer, starts)) as reader:
            if not ConsumerLoop(writer, reader, tally, save_progress=is_full, rewrite=rewrite).run(lambda: ends):
                raise Stopped

    load(rewrite=False)
    if is_full:
        if writer.retrying(_remove_unmapped, writer, tally):
            load(rewrite=True)
        writer.retrying(lambda: writer.writable_graph().mark_replayed())


def forget(graph: Graph, record_type: RecordType, tally: Tally) -> None:
    """Remove all records of a record type from the graph, and leave no delete markers."""
    for keys in graph.records(record_type):
        changes = [Change(record_type.id, key, PURGE, None, DELETED) for key in keys]
        outcome = graph.apply(Changes(changes), {})
        tally.counts["deleted"] += outcome.records["deleted"]
        tally.by_type.update(outcome.by_type)


def _remove_unmapped(writer: BatchWriter, tally: Tally) -> bool:
    """Remove the record types that no mapping has any more, since no replayed message has replaced their records.

    Returns whether one shared its nodes with a current record type, whose children may have been removed with it.
    """
    graph, needs_rewrite = writer.writable_graph(), False
    node_types = {mapper.record_type.node_type for mapper in writer.model.mappers.values()}
    for record_type in former_record_types(writer.model.layout, writer.state()):
        needs_rewrite |= record_type.node_type in node_types
        forget(graph, record_type, tally)
    return needs_rewrite
