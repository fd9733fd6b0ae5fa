"""Copies what the topics say into the scratch file: each record's newest good message and newest reject."""

from collections import defaultdict
from typing import NamedTuple

from graphfeed.consumer.decoder import MessageDecoder
from graphfeed.graph.backends import registry
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.changes import Change, elements_used
from graphfeed.graph.model.names import node_name
from graphfeed.graph.model.schema import TEAM, USER, EdgeSchema, SchemaElement, grant_schema, node_types_of, of_class
from graphfeed.graph.model.schema_table import SchemaTable
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster, Offsets, Partition
from graphfeed.kafka.scan import offset_of, partition_of, scan
from graphfeed.ops.dead_letters import open_dead_letters
from graphfeed.ops.verify.scratch import Scratch

_KEEP_NEWER = "DO UPDATE SET sequence = excluded.sequence, data = excluded.data WHERE excluded.sequence >= sequence"


class MessagePosition(NamedTuple):
    """Where a consumer finds a message."""

    consumer: str
    partition: Partition
    offset: int


class TopicCopy:
    """It reads the topics of `consumers`, and those that count as one source with any of them."""

    def __init__(self, cluster: Cluster, consumers: list[str], scratch: Scratch) -> None:
        self.cluster, self._scratch, self.schemas = cluster, scratch, SchemaTable()
        project = cluster.project
        names = [name for name in project.usable_consumers(*consumers) if registry.can_inspect(project, name)]
        models = {name: ProjectMappings(project, name, self.schemas) for name in names}
        self.peers: dict[str, dict[str, int]] = {}
        """For each record type that is read: its peers, with their ranks."""
        for name in consumers:
            for mapper in models[name].mappers.values():
                peers = models[name].peers[mapper.record_type.id]
                self.peers |= dict.fromkeys(peers, peers)
        self.elements: defaultdict[str, set[str]] = defaultdict(set)
        """By source: the ids of the schema elements that its mappings declare, or have been seen to write."""
        self._producers: defaultdict[str, list[str]] = defaultdict(list)
        for name, model in models.items():
            for producer, mapper in model.mappers.items():
                if mapper.record_type.id in self.peers:
                    self._producers[name].append(producer)
                    self.elements[self.source_of(mapper.record_type.id)].update(each.id for each in mapper.elements)
        self.models = {name: models[name] for name in self._producers}
        self._decoders = {name: MessageDecoder(cluster, model) for name, model in self.models.items()}
        self._copied: dict[str, Offsets] = {name: {} for name in self.models}

    def source_of(self, record_type: str) -> str:
        """One record type stands for all its peers."""
        return min(self.peers.get(record_type, [record_type]))

    def all_elements(self) -> list[SchemaElement]:
        return self.schemas.each(sorted(set().union(*self.elements.values())))

    def edge_elements(self) -> list[EdgeSchema]:
        """The edges that the mappings write, and every grant that would open one of their restricted labels."""
        elements = self.all_elements()
        edges = of_class(EdgeSchema, elements)
        for node_type in sorted(node_types_of(elements)):
            if any(node_type.label in model.layout.restricted for model in self.models.values()):
                edges += [grant_schema(reader, node_type, is_root=True) for reader in (USER, TEAM)]
        return edges

    def catch_up(self) -> dict[str, Offsets]:
        """Read on to the ends of the topics, and return those ends by consumer."""
        letters = open_dead_letters(self.cluster, (), self.models).values()
        refused = {MessagePosition(each.name, each.message[:2], each.message[2]) for each in letters if each.message}
        for consumer, producers in self._producers.items():
            ends = self.cluster.ends(topics.partitions(self.cluster, producers))
            names = list(map(self.cluster.project.topic, producers))
            for messages in scan(self.cluster, self._copied[consumer], ends):
                by_topic = [[each for each in messages if each.topic() == name] for name in names]
                batch = self._decoders[consumer].decode(filter(None, by_topic))
                for message, change in zip(batch.messages, batch.changes, strict=True):
                    position = MessagePosition(consumer, partition_of(message), offset_of(message))
                    if position in refused:
                        change.content = None
                    self._keep(change, position)
            self._copied[consumer] = ends
        return dict(self._copied)

    def _keep(self, change: Change, position: MessagePosition) -> None:
        source = self.source_of(change.record_type)
        name = node_name(self.schemas.record_type(change.record_type).node_type, change.key)
        self.elements[source] |= elements_used([change])
        row = source, name, change.record_type, change.content is None, change.sequence, (change, position)
        self._scratch.add("messages", *row, conflict=_KEEP_NEWER)
