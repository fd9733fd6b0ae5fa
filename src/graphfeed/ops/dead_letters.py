"""Lists and retries the dead letters of a project's producers and consumers."""

import threading
from collections.abc import Collection
from contextlib import closing

from graphfeed.config.project import Project
from graphfeed.dlq.dead_letters import DeadLetter, read_dead_letters
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster
from graphfeed.util.tally import Tally
lazy from graphfeed.consumer.batch_writer import BatchWriter
lazy from graphfeed.consumer.redrive import redrive as redrive_consumer
lazy from graphfeed.producer.loop import ProducerLoop


def open_dead_letters(
    cluster: Cluster, producers: Collection[str], consumers: Collection[str]
) -> dict[str, DeadLetter]:
    """Return the open dead letters of the named producers and consumers, by id."""
    if not topics.describe(cluster, [topics.dead_letter_topic(cluster.project.name)]):
        return {}
    names = {"producer": producers, "consumer": consumers}
    return {id: each for id, each in read_dead_letters(cluster).items() if each.name in names[each.side]}


def redrive(project: Project, side: str, name: str) -> None:
    stop = threading.Event()
    if side == "producer":
        ProducerLoop(project, name, stop, Tally()).redrive()
    else:
        with closing(BatchWriter(project, name, stop)) as writer:
            redrive_consumer(writer)
