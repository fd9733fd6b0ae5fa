"""Works out what a search covers, and refuses while the graph is known to have outdated grants."""

from graphfeed.errors import Rebuilding
from graphfeed.graph.model.conflicts import check_conflicts
from graphfeed.graph.model.consumer_state import ConsumerState, groups_using_teams
from graphfeed.graph.model.inspection import EmbeddedLabel, SearchScope
from graphfeed.graph.model.layout import Layout
from graphfeed.graph.model.schema import INHERITS, PARENT, EdgeSchema, NodeSchema, NodeType, can_be_public, of_class
from graphfeed.graph.model.schema_table import SchemaTable


def search_scope(layouts: list[Layout], states: dict[str, ConsumerState]) -> SearchScope:
    """The layouts share one SchemaTable, which has the elements that the states name."""
    schemas = layouts[0].schemas
    indexed = {label: names for layout in layouts for label, names in layout.text.items()}
    chunks = {label: chunk_label for layout in layouts for label, chunk_label in layout.chunks.items()}
    restricted = restricted_labels(layouts, states)
    shared = _shared_labels(states, schemas, restricted)
    for layout in layouts:
        _require_current(layout, states, bool(restricted and (indexed.keys() | chunks.keys()) & shared.keys()))
    embedded = [EmbeddedLabel(label, chunks[label], _public_ancestors(label, schemas)) for label in sorted(chunks)]
    return SearchScope(indexed, embedded, restricted, shared, {each for layout in layouts for each in layout.vectors})


def restricted_labels(layouts: list[Layout], states: dict[str, ConsumerState]) -> set[str]:
    """The labels that have `access` in the project's files, or for any consumer that the graph knows."""
    labels = {label for layout in layouts for label in layout.restricted}
    return labels | {label for state in states.values() for label in state.restricted}


def _public_ancestors(label: str, schemas: SchemaTable) -> tuple[str, ...]:
    edges = [edge for edge in of_class(EdgeSchema, schemas) if edge.type == INHERITS]
    labels = {label}
    while parents := {edge.target.label for edge in edges if edge.source.label in labels} - labels:
        labels |= parents
    public = {node.node_type.label for node in of_class(NodeSchema, schemas) if can_be_public(node)}
    return tuple(sorted(labels & public))


def _shared_labels(states: dict[str, ConsumerState], schemas: SchemaTable, restricted: set[str]) -> dict[str, NodeType]:
    """The labels whose nodes a record can create, or set properties on, without being their only owner."""
    node_types: set[NodeType] = set()
    for state in states.values():
        node_types |= state.shared_node_types(schemas)
        for edge in of_class(EdgeSchema, schemas.each(state.uses)):
            ends = [edge.other] if edge.root else edge.node_types
            # A node with a restricted label is seen by its own grants, whichever record has created it.
            node_types.update(end for end in ends if PARENT not in end.key and end.label not in restricted)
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
            if layout.fingerprint in own.replaced:
                hint = "the graph follows a newer mapping than these files, so load the current project"
                raise Rebuilding(f"the `access` of {label.strip('-')} has changed; {hint}")
            raise Rebuilding(
                f"the `access` of {label.strip('-')} has changed, and the graph has the old grants; {hint}"
            )
    sharing = groups_using_teams(own.teams, states, layout.schemas)
    has_foreign_teams = own.teams != layout.teams and layout.group in sharing and not sharing <= layout.groups
    if has_foreign_teams or "teams" in own.tasks or (reads_shared and own.needs_rewrite(layout.schemas)):
        hint = f"run `graphfeed consume {consumer} --once`"
        raise Rebuilding(f"the graph must be brought up to date before it can tell who may read what; {hint}")
