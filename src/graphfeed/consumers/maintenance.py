"""Work that a consumer does on its graph before it loads: after an upgrade, a change of teams, or a lost producer.

Each step can be repeated, and is noted in the graph until it is done, so a kill or a second worker does no harm.
"""

import logging
from typing import TYPE_CHECKING

from graphfeed.errors import Stopped
from graphfeed.graph.books import Entry
from graphfeed.graph.changes import Change, Changes
from graphfeed.graph.mappings import Mappings, Task
from graphfeed.graph.owners import former_owners
from graphfeed.graph.shapes import SHAPES
from graphfeed.graph.trim import can_be_public, is_grant
from graphfeed.kafka.scan import scan

if TYPE_CHECKING:
    from graphfeed.consumers.loader import Loader

log = logging.getLogger(__name__)


def maintain(loader: "Loader", stored: Mappings) -> None:
    _close_former_owners(loader, stored)
    if "rewrite" in stored.tasks:
        _rewrite(loader)
        _finish(loader, "rewrite", "teams")
    if "resolve" in stored.tasks:
        _resolve(loader, stored)


def _close_former_owners(loader: "Loader", stored: Mappings) -> None:
    """Nothing keeps the readers of these records up to date any more, so nobody may read them."""
    for owner in former_owners(loader.model.layout, stored):
        for entries in loader.graph.records(owner):
            open_ones = [(key, entry) for key, entry in entries.items() if _has_readers(entry)]
            if rejects := [Change(owner.id, key, entry.stamp, entry.version, None) for key, entry in open_ones]:
                loader.in_turn().apply(Changes(rejects, {owner.id: {owner.id: 0}}), {})


def _has_readers(entry: Entry) -> bool:
    shapes = [SHAPES[id] for id in (entry.shape, *entry.parts) if id]
    return not entry.withheld and any(is_grant(shape) or can_be_public(shape) for shape in shapes)


def _rewrite(loader: "Loader") -> None:
    """Write each record that the graph has loaded again, from the topics."""
    log.info("bringing the graph's bookkeeping up to date from the topics; this happens once")
    loaded = {partition: progress.offset for partition, progress in loader.graph.progress().items()}
    # A renamed consumer has no progress, although the graph has its records.
    loaded |= loader.cluster.ends(partition for partition, offset in loaded.items() if not offset)
    for messages in scan(loader.cluster, {}, loaded):
        if loader.stop.is_set():
            raise Stopped
        loader.load_again(messages)


def _resolve(loader: "Loader", stored: Mappings) -> None:
    """Format 1 kept the values of deleted records on shared nodes. Of each label, the last consumer to upgrade
    removes them.
    """
    kinds = stored.shared_kinds()
    for other in loader.graph.consumers().values():
        if other.lacks_shared():
            kinds -= other.shared_kinds()
    for kind in sorted(kinds):
        loader.in_turn().resolve_shared(kind)
    _finish(loader, "resolve")


def _finish(loader: "Loader", *tasks: Task) -> None:
    loader.in_turn().edit(lambda stored: stored.tasks.difference_update(tasks))
