"""Removes from the graph what belongs to producers and consumers that the project no longer has."""

import threading
from contextlib import closing
from dataclasses import dataclass

from graphfeed.config.base import unknown
from graphfeed.config.project import Project
from graphfeed.consumer.batch_writer import BatchWriter
from graphfeed.consumer.maintenance import remove_unset_values
from graphfeed.consumer.replay import forget, replay
from graphfeed.errors import GraphfeedError, ProjectError
from graphfeed.graph.backends import registry
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.conflicts import former_record_types
from graphfeed.graph.model.consumer_state import ConsumerState
from graphfeed.graph.model.layout import Layout
from graphfeed.graph.model.protocols import Graph
from graphfeed.graph.model.schema import RecordType
from graphfeed.graph.model.schema_table import SchemaTable
from graphfeed.kafka.cluster import Cluster
from graphfeed.util.tally import Tally


@dataclass
class Leftover:
    """What one consumer group has left in a graph."""

    group: str
    state: ConsumerState
    schemas: SchemaTable
    consumer: str
    """A current consumer that writes to the same graph. For a group that the project still has, it is that one."""
    records: dict[RecordType, int]
    """How many live records each former record type has."""

    def connect(self, project: Project) -> Graph:
        """Connect as the group, but with an empty mapping."""
        layout = Layout(self.group, self.group.partition(".")[0], "pruned", self.schemas, teams=self.state.teams)
        return registry.connect(project, self.consumer, layout)


def find_leftovers(project: Project, former_name: str | None = None) -> list[Leftover]:
    """Returns those of the project's own name, or else those of `former_name`. This only reads."""
    if former_name == project.name:
        raise ProjectError(f"{former_name} is this project's present name; leave --project out")
    found, names = [], set()
    for consumer in _one_consumer_for_each_graph(project):
        layout = ProjectMappings(project, consumer).layout
        with closing(registry.connect(project, consumer, layout)) as graph:
            states = graph.consumer_states()
        for group, state in sorted(states.items()):
            name, _, own_consumer = group.partition(".")
            names.add(name)
            record_types, is_current = former_record_types(layout, state), group in layout.groups
            if name == (former_name or project.name) and (record_types or not is_current):
                found.append(Leftover(group, state, layout.schemas, own_consumer if is_current else consumer, {}))
                _count_records(project, found[-1], record_types)
    if former_name and not found:
        raise ProjectError(f"--project: {unknown('project', former_name, sorted(names - {project.name}))}")
    return found


def prune(project: Project, leftovers: list[Leftover]) -> None:
    """It can be run again after a kill, because a group's state is dropped only once all its records are gone."""
    cluster = Cluster(project)
    current = set(map(project.group, project.consumers))
    gone = [each for each in leftovers if each.group not in current]
    for leftover in gone:
        if cluster.members(leftover.group):
            raise GraphfeedError(f"the consumer {leftover.group} is still running, so nothing was removed; stop it")
    to_rewrite: set[str] = set()
    for leftover in gone:
        to_rewrite |= _remove(project, leftover)
    to_replay = {each.consumer for each in leftovers if each.group in current}
    for consumer in sorted(to_rewrite | to_replay):
        with closing(BatchWriter(project, consumer, threading.Event())) as writer:
            if consumer in to_replay:
                replay(writer, Tally())
            elif not registry.problems(project, consumer, writer.model.layout, writer.graph.consumer_states()):
                # Opening does the rewrite.
                writer.open()


def _one_consumer_for_each_graph(project: Project) -> list[str]:
    """Every consumer must be usable, or its records would be taken for leftovers."""
    consumers = list(project.usable_consumers(*project.consumers))
    if not consumers:
        raise ProjectError("consumers/ has no .yaml file, so it is not known which graph to prune")
    return list({project.consumer(name).graph: name for name in consumers}.values())


def _count_records(project: Project, leftover: Leftover, record_types: list[RecordType]) -> None:
    with closing(leftover.connect(project)) as graph:
        for record_type in record_types:
            pages = graph.records(record_type)
            leftover.records[record_type] = sum(state.is_live() for page in pages for state in page.values())


def _remove(project: Project, leftover: Leftover) -> set[str]:
    """Returns the consumers that must write their records again, since the group may have written over them."""
    with closing(leftover.connect(project)) as graph:
        graph.open({}, revert=True)
        for record_type in leftover.records:
            forget(graph, record_type, Tally())
        affected = {consumer for consumer in project.consumers if _require_rewrite(project, consumer, leftover)}
        if leftover.state.lacks_shared_values():
            remove_unset_values(graph, leftover.group, leftover.state, leftover.schemas)
        graph.drop()
    return affected


def _require_rewrite(project: Project, consumer: str, leftover: Leftover) -> bool:
    """If the consumer has records on the same labels as the leftover, note in the graph that it must rewrite them."""
    layout = ProjectMappings(project, consumer).layout
    with closing(registry.connect(project, consumer, layout)) as graph:
        state = graph.consumer_states().get(layout.group, ConsumerState())
        node_types = {record_type.node_type for record_type in state.record_types(layout.schemas)}
        if node_types.isdisjoint(record_type.node_type for record_type in leftover.records):
            return False
        graph.edit_state(lambda stored: stored.tasks.add("rewrite"))
        return True
