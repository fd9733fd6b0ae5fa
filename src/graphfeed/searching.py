"""Searches a project's graph as one user, but never while it shows history."""

from contextlib import closing

from graphfeed.errors import ProjectError, Rebuilding
from graphfeed.graph.base import Layout
from graphfeed.graph.graphs import connect_neo4j
from graphfeed.graph.mappings import Mappings, rebuilding
from graphfeed.graph.model import Model
from graphfeed.graph.neo4j.bookkeeping import all_mappings, progress_of
from graphfeed.graph.neo4j.connection import Connection
from graphfeed.graph.neo4j.search import Hit, Searched, find_text
from graphfeed.graph.neo4j.teams import users_of
from graphfeed.graph.owners import check_owners
from graphfeed.graph.shapes import PARENT, SHAPES, EdgeShape, Kind, Shape, kinds_in
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster
from graphfeed.project.project import Project


def search(project: Project, text: str, login: str | None = None, limit: int = 10) -> list[Hit]:
    """The best matches that `login` may read. Without a login: those that anyone may."""
    consumers = [name for name in project.usable_consumers() if project.consumer(name).graph == "neo4j"]
    layouts = [Model(project, name).layout for name in consumers]
    if not any(layout.text for layout in layouts):
        raise ProjectError("no mapping has `search:`; list the properties to search there, and run the consumer")
    cluster = Cluster(project)
    with closing(connect_neo4j(project)) as connection:
        for name in consumers:
            _require_caught_up(cluster, connection, name)
        return search_graph(connection, layouts, text, login, limit)


def search_graph(connection: Connection, layouts: list[Layout], text: str, login: str | None, limit: int) -> list[Hit]:
    """As `search`, once it is known that the graph is not being rebuilt."""
    stored = all_mappings(connection)
    indexed = {label: names for layout in layouts for label, names in layout.text.items()}
    restricted = {label for layout in layouts for label in layout.restricted}
    restricted.update(label for mappings in stored.values() for label in mappings.restricted)
    shapes = [SHAPES[id] for mappings in stored.values() for id in mappings.uses]
    shared = _shared_labels(shapes, stored)
    for layout in layouts:
        _require_current(layout, stored, bool(restricted and indexed.keys() & shared.keys()))
    return find_text(connection, Searched(indexed, restricted, shared), text, login, limit)


def _shared_labels(shapes: list[Shape], stored: dict[str, Mappings]) -> dict[str, Kind]:
    """The labels whose nodes a record can make, or set properties on, without being their only owner."""
    kinds = {kind for each in stored.values() for kind in each.shared_kinds()}
    for shape in shapes:
        if isinstance(shape, EdgeShape):
            ends = [shape.other] if shape.home else kinds_in(shape)
            kinds.update(kind for kind in ends if PARENT not in kind.key)
    return {kind.label: kind for kind in kinds}


def _require_current(layout: Layout, stored: dict[str, Mappings], reads_shared: bool) -> None:
    """Refuse while the graph is known to have other grants than the project's files give."""
    check_owners(layout, stored, [])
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
