"""Maps the topics again, beside live consumers, and removes what earlier mappings left behind."""

from contextlib import closing
from functools import partial

from graphfeed.consumers.feeds import Feed
from graphfeed.consumers.loader import Loader
from graphfeed.consumers.pump import Pump
from graphfeed.errors import Stopped
from graphfeed.graph.base import Graph
from graphfeed.graph.changes import FORGET, NOTHING, Change, Changes
from graphfeed.graph.shapes import Owner
from graphfeed.tally import Tally


def replay(loader: Loader, tally: Tally, since: int | None = None) -> None:
    """`since` is a time in microseconds. Only a replay from the beginning settles a change of mapping."""
    ends = {partition: extent.end for partition, extent in loader.open(revert=True).items()}
    starts, loader.replaying = dict.fromkeys(ends, 0), not loader.replay_due
    if since is not None:
        found = loader.wait_out(lambda: loader.cluster.at_time(ends, since // 1000))
        starts = {partition: ends[partition] if offset < 0 else offset for partition, offset in found.items()}
    tally.total = sum(ends.values()) - sum(starts.values())
    whole = since is None and not loader.filtered

    def pump(rewrite: bool) -> None:
        with closing(Feed(loader, starts)) as feed:
            if not Pump(loader, feed, tally, progress=whole, rewrite=rewrite).run(lambda: ends):
                raise Stopped

    pump(rewrite=False)
    if whole:
        if loader.wait_out(partial(_sweep, loader, tally)):
            pump(rewrite=True)
        loader.wait_out(lambda: loader.in_turn().replayed())


def forget(graph: Graph, owner: Owner, tally: Tally) -> None:
    """Remove all of an owner's records, and leave no markers."""
    for keys in graph.records(owner):
        changes = [Change(owner.id, key, FORGET, None, NOTHING) for key in keys]
        outcome = graph.apply(Changes(changes, {owner.id: {owner.id: 0}}), {})
        tally.counts["deleted"] += outcome.records["deleted"]
        tally.by_type.update(outcome.by_type)


def _sweep(loader: Loader, tally: Tally) -> bool:
    """Each record has replaced its own part. What is left is under owners that no mapping has any more.

    Returns whether such an owner shared its nodes with one of today's, whose children it may have taken along.
    """
    graph, shared = loader.in_turn(), False
    for shape in graph.outdated():
        if isinstance(shape, Owner) and shape.id not in loader.model.peers:
            shared |= any(mapper.owner.kind == shape.kind for mapper in loader.model.mappers.values())
            forget(graph, shape, tally)
    return shared
