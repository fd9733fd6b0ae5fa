"""Lists and retries the dead letters of a project's producers and consumers."""

import threading
from collections.abc import Collection
from contextlib import closing

from graphfeed.config.project import Project
from graphfeed.dlq.letters import DeadLetter, read_letters
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster
from graphfeed.util.tally import Tally


def open_letters(cluster: Cluster, producers: Collection[str], consumers: Collection[str]) -> dict[str, DeadLetter]:
    """Return the open dead letters of the named producers and consumers, by id."""
    if not topics.describe(cluster, [topics.letters_topic(cluster.project.name)]):
        return {}
    names = {"producer": producers, "consumer": consumers}
    return {id: each for id, each in read_letters(cluster).items() if each.name in names[each.side]}


def redrive(project: Project, side: str, name: str) -> Tally:
    """Retry one producer's or consumer's dead letters. The imports are late, so that `status` starts quickly."""
    tally, stop = Tally(), threading.Event()
    if side == "producer":
        from graphfeed.producer.loop import ProducerLoop

        ProducerLoop(project, name, stop, tally).redrive()
    else:
        from graphfeed.consumer import redrive
        from graphfeed.consumer.batch_writer import BatchWriter

        with closing(BatchWriter(project, name, stop)) as writer:
            redrive.redrive(writer, tally)
    return tally
