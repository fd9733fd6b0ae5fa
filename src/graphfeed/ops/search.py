"""Searches a project's graph as one user, but never while the graph may have outdated grants."""

from contextlib import closing

from graphfeed.config.project import Project
from graphfeed.errors import ProjectError, Rebuilding
from graphfeed.graph.backends import registry
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.conflicts import check_conflicts
from graphfeed.graph.model.consumer_state import ConsumerState, groups_using_teams
from graphfeed.graph.model.inspection import Hit, Inspector, SearchScope
from graphfeed.graph.model.layout import Layout
from graphfeed.graph.model.progress import rebuilding
from graphfeed.graph.model.schema import PARENT, EdgeSchema, NodeType, of_class
from graphfeed.graph.model.schema_table import SchemaTable
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster


def search(project: Project, text: str, login: str | None = None, limit: int = 10) -> list[Hit]:
    """Returns the best matches that `login` may read or, without a login, those that anyone may read."""
    schemas = SchemaTable()
    consumers = [name for name in project.usable_consumers() if registry.can_inspect(project, name)]
    layouts = [ProjectMappings(project, name, schemas).layout for name in consumers]
    if not any(layout.text for layout in layouts):
        raise ProjectError("no mapping has `search:`; list the properties to search there, and run the consumer")
    cluster = Cluster(project)
    with closing(registry.inspect(project, schemas)) as graph:
        for name in consumers:
            _require_caught_up(cluster, graph, name)
        return search_graph(graph, layouts, text, login, limit)


def search_graph(graph: Inspector, layouts: list[Layout], text: str, login: str | None, limit: int) -> list[Hit]:
    """As `search`, once it is known that the graph is not being rebuilt. All arguments share one SchemaTable."""
    states = graph.consumer_states()
    indexed = {label: names for layout in layouts for label, names in layout.text.items()}
    restricted = {label for layout in layouts for label in layout.restricted}
    restricted.update(label for state in states.values() for label in state.restricted)
    shared = _shared_labels(states, layouts[0].schemas)
    for layout in layouts:
        _require_current(layout, states, bool(restricted and indexed.keys() & shared.keys()))
    return graph.search(SearchScope(indexed, restricted, shared), text, login, limit)


def _shared_labels(states: dict[str, ConsumerState], schemas: SchemaTable) -> dict[str, NodeType]:
    """The labels whose nodes a record can create, or set properties on, without being their only owner."""
    node_types: set[NodeType] = set()
    for state in states.values():
        node_types |= state.shared_node_types(schemas)
        for edge in of_class(EdgeSchema, schemas.each(state.uses)):
            ends = [edge.other] if edge.root else edge.node_types
            node_types.update(node_type for node_type in ends if PARENT not in node_type.key)
    return {node_type.label: node_type for node_type in node_types}


def _require_current(layout: Layout, states: dict[str, ConsumerState], reads_shared: bool) -> None:
    """Refuse while the graph is known to have other grants than the project's files give."""
    check_conflicts(layout, states, [])
    own, consumer = states.get(layout.group), layout.group.partition(".")[2]
    if own is None:
        return
    for label, access in layout.access.items():
        if own.access.get(label, access) != access:
            hint = f"run `graphfeed replay {consumer}`"
            raise Rebuilding(
                f"the `access` of {label.strip('-')} has changed, and the graph has the old grants; {hint}"
            )
    sharing = groups_using_teams(own.teams, states, layout.schemas)
    has_foreign_teams = own.teams != layout.teams and layout.group in sharing and not sharing <= layout.groups
    if has_foreign_teams or "teams" in own.tasks or (reads_shared and own.needs_rewrite(layout.schemas)):
        hint = f"run `graphfeed consume {consumer} --once`"
        raise Rebuilding(f"the graph must be brought up to date before it can tell who may read what; {hint}")


def _require_caught_up(cluster: Cluster, graph: Inspector, consumer: str) -> None:
    group = cluster.project.group(consumer)
    committed = cluster.committed(group, topics.partitions(cluster, cluster.project.consumer(consumer).map))
    if rebuilding(graph.progress(group), committed):
        hint = f"let `graphfeed consume {consumer}` catch up"
        raise Rebuilding(f"the graph is being rebuilt, and may still show grants that were revoked; {hint}")
