"""Maps what a consumer has yet to load into a graph in memory, and keeps only the counts."""

import logging
import threading

from graphfeed.config.project import Project
from graphfeed.consumer.decoder import MessageDecoder
from graphfeed.errors import Stopped
from graphfeed.graph.backends.memory import MemoryGraph
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.changes import DELETED, Changes
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.envelope import unpack
from graphfeed.kafka.scan import scan
from graphfeed.util.tally import Tally

log = logging.getLogger(__name__)

_LOGGED_REJECTS = 5


def dry_run(project: Project, consumer: str, stop: threading.Event) -> Tally:
    """Each batch gets an empty graph, so that memory does not grow with the topic."""
    cluster, model, tally = Cluster(project), ProjectMappings(project, consumer), Tally()
    decoder = MessageDecoder(cluster, model)
    for topic in topics.ensure(cluster, model.mappers).values():
        starts = cluster.committed(project.group(consumer), topic.partitions)
        for messages in scan(cluster, starts, cluster.ends(topic.partitions)):
            if stop.is_set():
                raise Stopped
            batch = decoder.decode([messages])
            for message, change, reason in batch.rejects[: max(0, _LOGGED_REJECTS - tally.counts["rejected"])]:
                log.warning("will reject %s: %s", unpack(message.headers()).place if change else topic.name, reason)
            tally.counts.update(read=len(messages), rejected=len(batch.rejects))
            contents = [change.content for change in batch.changes if change.content is not None]
            tally.counts.update("deleted" if content is DELETED else "mapped" for content in contents)

            graph = MemoryGraph(model.schemas)
            graph.apply(Changes(batch.changes, model.peers))
            tally.by_type.update((node.node_type.label, "mapped") for node in graph.nodes() if node.is_owned())
            tally.by_type.update((edge.element.type, "mapped") for edge, _ in graph.edges())
    return tally
