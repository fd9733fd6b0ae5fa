"""Searches a project's graph as one user, but never while it shows history."""

from contextlib import closing

from graphfeed.config.project import Project
from graphfeed.errors import ProjectError, Rebuilding
from graphfeed.graph.backends.neo4j.bookkeeping import consumer_states, progress_of
from graphfeed.graph.backends.neo4j.connection import Connection
from graphfeed.graph.backends.neo4j.search import Hit, Searched, find_text
from graphfeed.graph.backends.neo4j.teams import users_of
from graphfeed.graph.backends.registry import connect_neo4j
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.conflicts import check_record_types
from graphfeed.graph.model.consumer_state import ConsumerState, rebuilding
from graphfeed.graph.model.layout import Layout
from graphfeed.graph.model.schema import ELEMENTS, PARENT, EdgeSchema, NodeType, SchemaElement, node_types_in
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster


def search(project: Project, text: str, login: str | None = None, limit: int = 10) -> list[Hit]:
    """The best matches that `login` may read. Without a login: those that anyone may."""
    consumers = [name for name in project.usable_consumers() if project.consumer(name).graph == "neo4j"]
    layouts = [ProjectMappings(project, name).layout for name in consumers]
    if not any(layout.text for layout in layouts):
        raise ProjectError("no mapping has `search:`; list the properties to search there, and run the consumer")
    cluster = Cluster(project)
    with closing(connect_neo4j(project)) as connection:
        for name in consumers:
            _require_caught_up(cluster, connection, name)
        return search_graph(connection, layouts, text, login, limit)


def search_graph(connection: Connection, layouts: list[Layout], text: str, login: str | None, limit: int) -> list[Hit]:
    """As `search`, once it is known that the graph is not being rebuilt."""
    stored = consumer_states(connection)
    indexed = {label: names for layout in layouts for label, names in layout.text.items()}
    restricted = {label for layout in layouts for label in layout.restricted}
    restricted.update(label for mappings in stored.values() for label in mappings.restricted)
    elements = [ELEMENTS[id] for mappings in stored.values() for id in mappings.uses]
    shared = _shared_labels(elements, stored)
    for layout in layouts:
        _require_current(layout, stored, bool(restricted and indexed.keys() & shared.keys()))
    return find_text(connection, Searched(indexed, restricted, shared), text, login, limit)


def _shared_labels(elements: list[SchemaElement], stored: dict[str, ConsumerState]) -> dict[str, NodeType]:
    """The labels whose nodes a record can make, or set properties on, without being their only owner."""
    node_types = {node_type for each in stored.values() for node_type in each.shared_node_types()}
    for element in elements:
        if isinstance(element, EdgeSchema):
            ends = [element.other] if element.root else node_types_in(element)
            node_types.update(node_type for node_type in ends if PARENT not in node_type.key)
    return {node_type.label: node_type for node_type in node_types}


def _require_current(layout: Layout, stored: dict[str, ConsumerState], reads_shared: bool) -> None:
    """Refuse while the graph is known to have other grants than the project's files give."""
    check_record_types(layout, stored, [])
    own, consumer = stored.get(layout.group), layout.group.partition(".")[2]
    if own is None:
        return
    for label, access in layout.access.items():
        if own.access.get(label, access) != access:
            fix = f"run `graphfeed replay {consumer}`"
            raise Rebuilding(f"the `access` of {label.strip('-')} has changed, and the graph has the old grants; {fix}")
    sharing = users_of(own.teams, stored)
    has_foreign_teams = own.teams != layout.teams and layout.group in sharing and not sharing <= layout.groups
    if has_foreign_teams or "teams" in own.tasks or (reads_shared and own.needs_rewrite()):
        fix = f"run `graphfeed consume {consumer} --once`"
        raise Rebuilding(f"the graph must be brought up to date before it can tell who may read what; {fix}")


def _require_caught_up(cluster: Cluster, connection: Connection, consumer: str) -> None:
    project = cluster.project
    found = topics.describe(cluster, map(project.topic, project.consumer(consumer).map)).values()
    committed = cluster.committed(project.group(consumer), [each for topic in found for each in topic.partitions])
    if rebuilding(progress_of(connection, project.group(consumer)), committed):
        cure = f"let `graphfeed consume {consumer}` catch up"
        raise Rebuilding(f"the graph is being rebuilt, and may still show grants that were revoked; {cure}")
