"""Removes from the graph what belongs to producers and consumers that the project no longer has."""

import threading
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

from graphfeed.config.base import unknown
from graphfeed.config.project import Project
from graphfeed.consumer.batch_writer import BatchWriter
from graphfeed.consumer.replay import forget, replay
from graphfeed.errors import GraphfeedError, ProjectError
from graphfeed.graph.backends import registry
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.conflicts import former_record_types
from graphfeed.graph.model.consumer_state import ConsumerState
from graphfeed.graph.model.layout import Graph, Layout
from graphfeed.graph.model.schema import ELEMENTS, NodeType, RecordType
from graphfeed.kafka.cluster import Cluster
from graphfeed.util.tally import Tally


@dataclass
class Leftover:
    """What one consumer group has left in a graph."""

    group: str
    stored: ConsumerState
    consumer: str
    """One of today's consumers that writes to the same graph. For a group that the project still has, that one."""
    records: dict[RecordType, int]
    """How many records each former owner has."""


def find_leftovers(project: Project, former_name: str | None = None) -> list[Leftover]:
    """Those of the project's own name, or else those of `former_name`. This only reads."""
    if former_name == project.name:
        raise ProjectError(f"{former_name} is this project's present name; leave --project out")
    found, names = [], set()
    for consumer in _one_for_each_graph(project):
        layout = ProjectMappings(project, consumer).layout
        with closing(registry.connect(project, consumer, layout)) as graph:
            for group, stored in sorted(graph.consumers().items()):
                name, _, its_consumer = group.partition(".")
                names.add(name)
                record_types = former_record_types(layout, stored)
                if name == (former_name or project.name) and (record_types or group not in layout.groups):
                    today = its_consumer if group in layout.groups else consumer
                    records = {
                        record_type: _count(project, today, group, stored, record_type) for record_type in record_types
                    }
                    found.append(Leftover(group, stored, today, records))
    if former_name and not found:
        raise ProjectError(f"--project: {unknown('project', former_name, sorted(names - {project.name}))}")
    return found


def prune(project: Project, leftovers: list[Leftover]) -> Tally:
    """It can be run again after a kill: a group is forgotten only once all its records are gone."""
    cluster, tally = Cluster(project), Tally()
    current = set(map(project.group, project.consumers))
    gone = [each for each in leftovers if each.group not in current]
    for leftover in gone:
        if cluster.members(leftover.group):
            raise GraphfeedError(f"the consumer {leftover.group} is still running, so nothing was removed; stop it")
    to_rewrite: set[str] = set()
    for leftover in gone:
        to_rewrite |= _remove(project, leftover, tally)
    to_replay = {each.consumer for each in leftovers if each.group in current}
    for consumer in sorted(to_rewrite | to_replay):
        with closing(BatchWriter(project, consumer, threading.Event())) as loader:
            if consumer in to_replay:
                replay(loader, tally)
            elif not loader.graph.problems():
                loader.open()
    return tally


def _one_for_each_graph(project: Project) -> list[str]:
    """Every consumer must be usable, or its records would be taken for leftovers."""
    consumers = list(project.usable_consumers(*project.consumers))
    if not consumers:
        raise ProjectError("consumers/ has no .yaml file, so it is not known which graph to prune")
    return list({project.consumer(name).graph: name for name in consumers}.values())


def _as_group(project: Project, consumer: str, group: str, stored: ConsumerState) -> Graph:
    """The graph as a group with no mapping sees it."""
    layout = Layout(group, group.partition(".")[0], "pruned", teams=stored.teams)
    return registry.connect(project, consumer, layout)


def _count(project: Project, consumer: str, group: str, stored: ConsumerState, record_type: RecordType) -> int:
    with closing(_as_group(project, consumer, group, stored)) as graph:
        return sum(bool(entry.element or entry.parts) for page in graph.records(record_type) for entry in page.values())


def _remove(project: Project, leftover: Leftover, tally: Tally) -> set[str]:
    """Returns today's consumers that must write their records again, since the group may have written over them."""
    with closing(_as_group(project, leftover.consumer, leftover.group, leftover.stored)) as graph:
        graph.open({}, revert=True)
        for record_type in leftover.records:
            forget(graph, record_type, tally)
        affected = set(_require_rewrite(project, leftover))
        for node_type in sorted(leftover.stored.shared_node_types()) if leftover.stored.lacks_shared() else ():
            if not any(
                node_type in other.shared_node_types() and other.lacks_shared() for other in _others(graph, leftover)
            ):
                graph.resolve_shared(node_type)
        graph.drop()
    return affected


def _others(graph: Graph, leftover: Leftover) -> list[ConsumerState]:
    return [stored for group, stored in graph.consumers().items() if group != leftover.group]


def _require_rewrite(project: Project, leftover: Leftover) -> Iterator[str]:
    node_types: set[NodeType] = {record_type.node_type for record_type in leftover.records}
    for consumer in project.consumers:
        layout = ProjectMappings(project, consumer).layout
        with closing(registry.connect(project, consumer, layout)) as graph:
            stored = graph.consumers().get(layout.group)
            record_types = (
                [ELEMENTS[id] for id in stored.uses if isinstance(ELEMENTS[id], RecordType)] if stored else []
            )
            if any(record_type.node_type in node_types for record_type in record_types):
                graph.edit(lambda mappings: mappings.tasks.add("rewrite"))
                yield consumer
