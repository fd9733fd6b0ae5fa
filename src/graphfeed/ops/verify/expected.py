"""What the topics say: each record's newest good message and newest reject, from each of its producers."""

from collections import defaultdict
from typing import Any, NamedTuple

from graphfeed.consumer.decoder import MessageDecoder
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.changes import Change, Changes
from graphfeed.graph.model.schema import ELEMENTS
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster, Offsets, Partition
from graphfeed.kafka.scan import offset_of, partition_of, scan
from graphfeed.ops.dead_letters import open_letters
from graphfeed.ops.verify.names import name_of
from graphfeed.ops.verify.scratch import Scratch

_NEWER = "DO UPDATE SET stamp = excluded.stamp, data = excluded.data WHERE excluded.stamp >= stamp"


class MessagePosition(NamedTuple):
    """Where a consumer finds a message."""

    consumer: str
    partition: Partition
    offset: int


class Expected:
    """Reads the topics of `consumers`, and those that count as one source with any of them."""

    def __init__(self, cluster: Cluster, consumers: list[str], scratch: Scratch) -> None:
        self.cluster, self._scratch = cluster, scratch
        project = cluster.project
        models = {
            name: ProjectMappings(project, name)
            for name in project.usable_consumers(*consumers)
            if project.consumer(name).graph == "neo4j"
        }
        self.ranks: dict[str, dict[str, int]] = {}
        """For each owner that is read: the owners of its source."""
        for name in consumers:
            for mapper in models[name].mappers.values():
                peers = models[name].peers[mapper.record_type.id]
                self.ranks |= dict.fromkeys(peers, peers)
        self.elements: defaultdict[str, set[str]] = defaultdict(set)
        """By source: the shapes that its mappings declare, or have been seen to write."""
        self._topics: defaultdict[str, list[str]] = defaultdict(list)
        for name, model in models.items():
            for producer, mapper in model.mappers.items():
                if mapper.record_type.id in self.ranks:
                    self._topics[name].append(project.topic(producer))
                    self.elements[self.source_of(mapper.record_type.id)].update(
                        element.id for element in mapper.elements
                    )
        self.models = {name: models[name] for name in self._topics}
        self._translators = {name: MessageDecoder(cluster, model) for name, model in self.models.items()}
        self._reached: dict[str, Offsets] = {name: {} for name in self.models}

    def source_of(self, record_type: str) -> str:
        return min(self.ranks.get(record_type, [record_type]))

    def all_elements(self) -> list[Any]:
        return [ELEMENTS[id] for id in sorted(set().union(*self.elements.values()))]

    def catch_up(self) -> dict[str, Offsets]:
        """Read on to the topics' ends, and return those by consumer."""
        letters = open_letters(self.cluster, (), self.models).values()
        refused = {MessagePosition(each.name, each.message[:2], each.message[2]) for each in letters if each.message}
        for consumer, names in self._topics.items():
            found = topics.describe(self.cluster, names).values()
            ends = self.cluster.ends(partition for topic in found for partition in topic.partitions)
            for messages in scan(self.cluster, self._reached[consumer], ends):
                runs = [[each for each in messages if each.topic() == name] for name in names]
                batch = self._translators[consumer].translate(runs)
                for message, change in zip(batch.messages, batch.changes, strict=True):
                    spot = MessagePosition(consumer, partition_of(message), offset_of(message))
                    if spot in refused:
                        change.content = None
                    self._keep(change, spot)
            self._reached[consumer] = ends
        return dict(self._reached)

    def _keep(self, change: Change, spot: MessagePosition) -> None:
        source, name = self.source_of(change.record_type), name_of(ELEMENTS[change.record_type].node_type, change.key)
        self.elements[source] |= Changes([change], {}).elements()
        row = source, name, change.record_type, change.content is None, change.sequence, (change, spot)
        self._scratch.add("messages", *row, conflict=_NEWER)
