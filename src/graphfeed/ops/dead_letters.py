"""A project's dead letters, from both sides."""

import threading
from collections.abc import Collection
from contextlib import closing

from graphfeed.config.project import Project
from graphfeed.dlq.letters import DeadLetter, read_letters
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster
from graphfeed.util.tally import Tally


def open_letters(cluster: Cluster, producers: Collection[str], consumers: Collection[str]) -> dict[str, DeadLetter]:
    """The letters that the named producers and consumers wrote, by id."""
    if not topics.describe(cluster, [topics.letters_topic(cluster.project.name)]):
        return {}
    letters = read_letters(cluster).items()
    return {id: each for id, each in letters if each.name in (producers if each.side == "producer" else consumers)}


def redrive(project: Project, side: str, name: str) -> Tally:
    """Try one producer's or consumer's letters again."""
    tally, stop = Tally(), threading.Event()
    if side == "producer":
        from graphfeed.producer.loop import ProducerLoop

        ProducerLoop(project, name, stop, tally).redrive()
    else:
        from graphfeed.consumer import redrive
        from graphfeed.consumer.batch_writer import BatchWriter

        with closing(BatchWriter(project, name, stop)) as loader:
            redrive.redrive(loader, tally)
    return tally
