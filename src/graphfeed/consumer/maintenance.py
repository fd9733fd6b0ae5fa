"""Work that a consumer does on its graph before it loads: after an upgrade, a change of teams, or a lost producer.

Each step can be repeated, and is noted in the graph until it is done, so a kill or a second worker does no harm.
"""

import logging
from typing import TYPE_CHECKING

from graphfeed.errors import Stopped
from graphfeed.graph.model.changes import Change, Changes
from graphfeed.graph.model.conflicts import former_record_types
from graphfeed.graph.model.consumer_state import ConsumerState, Task
from graphfeed.graph.model.filters import can_be_public, is_grant
from graphfeed.graph.model.provenance import RecordState
from graphfeed.graph.model.schema import ELEMENTS
from graphfeed.kafka.scan import scan

if TYPE_CHECKING:
    from graphfeed.consumer.batch_writer import BatchWriter

log = logging.getLogger(__name__)


def maintain(loader: "BatchWriter", stored: ConsumerState) -> None:
    _close_former_record_types(loader, stored)
    if "rewrite" in stored.tasks:
        _rewrite(loader)
        _finish(loader, "rewrite", "teams")
    if "resolve" in stored.tasks:
        _resolve(loader, stored)


def _close_former_record_types(loader: "BatchWriter", stored: ConsumerState) -> None:
    """Nothing keeps the readers of these records up to date any more, so nobody may read them."""
    for record_type in former_record_types(loader.model.layout, stored):
        for entries in loader.graph.records(record_type):
            open_ones = [(key, entry) for key, entry in entries.items() if _has_readers(entry)]
            if rejects := [
                Change(record_type.id, key, entry.sequence, entry.version, None) for key, entry in open_ones
            ]:
                loader.in_turn().apply(Changes(rejects, {record_type.id: {record_type.id: 0}}), {})


def _has_readers(entry: RecordState) -> bool:
    elements = [ELEMENTS[id] for id in (entry.element, *entry.parts) if id]
    return not entry.quarantine and any(is_grant(element) or can_be_public(element) for element in elements)


def _rewrite(loader: "BatchWriter") -> None:
    """Write each record that the graph has loaded again, from the topics."""
    log.info("bringing the graph's bookkeeping up to date from the topics; this happens once")
    loaded = {partition: progress.offset for partition, progress in loader.graph.progress().items()}
    # A renamed consumer has no progress, although the graph has its records.
    loaded |= loader.cluster.ends(partition for partition, offset in loaded.items() if not offset)
    for messages in scan(loader.cluster, {}, loaded):
        if loader.stop.is_set():
            raise Stopped
        loader.load_again(messages)


def _resolve(loader: "BatchWriter", stored: ConsumerState) -> None:
    """Format 1 kept the values of deleted records on shared nodes. Of each label, the last consumer to upgrade
    removes them.
    """
    node_types = stored.shared_node_types()
    for other in loader.graph.consumers().values():
        if other.lacks_shared():
            node_types -= other.shared_node_types()
    for node_type in sorted(node_types):
        loader.in_turn().resolve_shared(node_type)
    _finish(loader, "resolve")


def _finish(loader: "BatchWriter", *tasks: Task) -> None:
    loader.in_turn().edit(lambda stored: stored.tasks.difference_update(tasks))
