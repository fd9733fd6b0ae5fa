"""Maps what a consumer has yet to load, and keeps only the counts."""

import logging
import threading

from graphfeed.config.project import Project
from graphfeed.consumer.decoder import MessageDecoder
from graphfeed.errors import Stopped
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.changes import NOTHING, Change
from graphfeed.graph.model.schema import ELEMENTS, EdgeSchema
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.envelope import unpack
from graphfeed.kafka.scan import scan
from graphfeed.util.tally import Tally

log = logging.getLogger(__name__)

_LOGGED = 5


def dry_run(project: Project, consumer: str, stop: threading.Event) -> Tally:
    """Holds one batch at a time, and needs no graph."""
    cluster, model, tally = Cluster(project), ProjectMappings(project, consumer), Tally()
    translator = MessageDecoder(cluster, model)
    for topic in topics.ensure(cluster, model.mappers).values():
        starts = cluster.committed(project.group(consumer), topic.partitions)
        for messages in scan(cluster, starts, cluster.ends(topic.partitions)):
            if stop.is_set():
                raise Stopped
            batch = translator.translate([messages])
            for message, change, reason in batch.rejects[: max(0, _LOGGED - tally.counts["rejected"])]:
                log.warning("will reject %s: %s", unpack(message.headers()).place if change else topic.name, reason)
            tally.counts.update(read=len(messages), rejected=len(batch.rejects))
            for change in batch.changes:
                _count(change, tally)
    return tally


def _count(change: Change, tally: Tally) -> None:
    if (content := change.content) is None:
        return
    tally.counts["deleted" if content is NOTHING else "mapped"] += 1
    if content.element:
        tally.by_type[ELEMENTS[content.element].node_type.label, "mapped"] += 1
    for id, items in content.parts.items():
        element = ELEMENTS[id]
        tally.by_type[element.type if isinstance(element, EdgeSchema) else element.node_type.label, "mapped"] += len(
            items
        )
