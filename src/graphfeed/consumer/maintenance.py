"""Work that a consumer does on its graph before it loads: after an upgrade, a change of teams, or a removed producer.

Each step can be repeated, and stays noted in the graph until it is done, so a kill or a second worker does no harm.
"""

import logging

from graphfeed.errors import Stopped
from graphfeed.graph.model.changes import Change, Changes
from graphfeed.graph.model.conflicts import former_record_types
from graphfeed.graph.model.consumer_state import ConsumerState, Task
from graphfeed.graph.model.protocols import Graph
from graphfeed.graph.model.schema import RecordType, can_be_public, is_grant
from graphfeed.graph.model.schema_table import SchemaTable
from graphfeed.kafka.scan import scan
lazy from graphfeed.consumer.batch_writer import BatchWriter

log = logging.getLogger(__name__)


def maintain(writer: BatchWriter, state: ConsumerState) -> None:
    for record_type in former_record_types(writer.model.layout, state):
        _revoke_grants(writer, record_type)
    if "rewrite" in state.tasks:
        _rewrite(writer)
        _finish(writer, "rewrite", "teams")
    if "resolve" in state.tasks:
        remove_unset_values(writer.writable_graph(), writer.group, state, writer.model.schemas)
        _finish(writer, "resolve")


def _revoke_grants(writer: BatchWriter, record_type: RecordType) -> None:
    """No mapping keeps the readers of these records up to date any more, so nobody may read them."""
    for page in writer.graph.records(record_type):
        rejects = []
        for key, record in page.items():
            elements = writer.model.schemas.each(id for id in (record.element, *record.parts) if id)
            if not record.quarantine and any(is_grant(each) or can_be_public(each) for each in elements):
                rejects.append(Change(record_type.id, key, record.sequence, record.version, None))
        if rejects:
            writer.writable_graph().apply(Changes(rejects), {})


def _rewrite(writer: BatchWriter) -> None:
    """Write each record that the graph has loaded again, from the topics."""
    log.info("bringing the graph's bookkeeping up to date from the topics; this happens once")
    loaded = {partition: progress.offset for partition, progress in writer.graph.progress().items()}
    # A renamed consumer has no progress, although the graph has its records.
    loaded |= writer.cluster.ends(partition for partition, offset in loaded.items() if not offset)
    for messages in scan(writer.cluster, {}, loaded):
        if writer.stop.is_set():
            raise Stopped
        writer.load_again(messages)


def remove_unset_values(graph: Graph, group: str, state: ConsumerState, schemas: SchemaTable) -> None:
    """Format 1 kept the values of deleted records on shared nodes. A label's last consumer to upgrade removes them."""
    node_types = state.shared_node_types(schemas)
    for other_group, other in graph.consumer_states().items():
        if other_group != group and other.lacks_shared_values():
            node_types -= other.shared_node_types(schemas)
    for node_type in sorted(node_types):
        graph.resolve_shared(node_type)


def _finish(writer: BatchWriter, *tasks: Task) -> None:
    writer.writable_graph().edit_state(lambda state: state.tasks.difference_update(tasks))
