"""Plans the fewest writes that make each record's part of the graph equal to its newest version."""

from collections import defaultdict
from itertools import chain

from msgspec.structs import replace

from graphfeed.graph.model.changes import DELETED, Change, Changes, Content, shared_values
from graphfeed.graph.model.filters import without_grants
from graphfeed.graph.model.nodes import NodeCache, NodeReader
from graphfeed.graph.model.provenance import UNCONFIRMED, RecordState
from graphfeed.graph.model.schema import Key, NodeType, nodes_named
from graphfeed.graph.model.values import digest
from graphfeed.graph.plan.children import Children
from graphfeed.graph.plan.differences import diff_content, diff_withdrawal
from graphfeed.graph.plan.plan import Delta, Plan
from graphfeed.graph.plan.records import BatchRecord, StateUpdate, read_records, store_on_markers, store_state
from graphfeed.graph.plan.versions import Resolution, resolve_version


def plan_batch(changes: Changes, reader: NodeReader) -> Plan:
    """It only reads. The plan is the same for every back end."""
    plan = Plan(NodeCache(reader))

    # 1. Read what the graph holds of each record.
    for_markers: list[StateUpdate] = []
    for record in read_records(plan, changes):
        # 2. Resolve which version counts, and work out how that differs from what the graph holds.
        if changes.unconfirm:
            update = _unconfirm(plan, record)
        elif record.states or len(record.changes) > 1:
            update = _plan_record(plan, changes, record)
        else:
            update = _plan_new_record(plan, changes, record)
        if update:
            store_state(plan, update, for_markers)
        record.root.pack_provenance()
    store_on_markers(plan, for_markers)

    # 3. Read the other nodes that those differences touch.
    _read_linked_nodes(plan)

    # 4. Work out the properties of children and shared nodes, which several records may set.
    _retract_shared_properties(plan)
    _plan_children(plan)
    _erase_released_properties(plan)
    plan.shared.assign_all(plan.roots, plan.by_element.shared)
    plan.shared.resolve()
    return plan


def _plan_record(plan: Plan, changes: Changes, record: BatchRecord) -> StateUpdate | None:
    """Returns None if the record's state stays as it is."""
    resolution = resolve_version(record.states, record.changes, record.peers.ranks)
    if resolution.floors != resolution.stored.floors:
        plan.outcome.restarted += [change for change in record.changes if change.restarted]
    if resolution.stored.quarantine or len(record.changes) > 1 or record.changes[0].content is None:
        _note_superseded_rejects(plan, record, resolution)
    winner = resolution.winner
    if winner is None or winner.content is None:
        return _keep_or_withdraw(plan, changes, record, resolution)
    return _take_content(plan, changes, record, resolution, winner, winner.content)


def _keep_or_withdraw(plan: Plan, changes: Changes, record: BatchRecord, resolution: Resolution) -> StateUpdate | None:
    """For a record whose messages are all older than its state, or rejects. A newer reject withdraws its grants."""
    state = old = resolution.stored
    if resolution.quarantine != old.quarantine or not changes.retired.isdisjoint(old.parts):
        state, delta = diff_withdrawal(record, old, resolution.quarantine, changes.retired, plan.nodes.schemas)
        plan.deltas.append(delta)
    else:
        if record.changes[0].content is not None:
            plan.outcome.records["unchanged"] += 1
        if resolution.floors == old.floors:
            return None
    return record, resolution.record_type, replace(state, floors=resolution.floors)


def _take_content(
    plan: Plan, changes: Changes, record: BatchRecord, resolution: Resolution, winner: Change, content: Content
) -> StateUpdate | None:
    """A message is at least as new as what the graph holds, so its content replaces the record's part of the graph."""
    old, schemas = resolution.stored, plan.nodes.schemas
    state = RecordState(winner.sequence, winner.version, 0, content.element, floors=resolution.floors)
    if resolution.quarantine:
        state.quarantine = resolution.quarantine
    else:
        state.digest, state.mapping = digest(content, record.peers.seed), changes.mappings.get(winner.record_type, "")

    is_same = state.digest != 0 and state.digest == old.digest and len(record.states) == 1
    # A state that format 1 wrote lacks its shared values, so its record is written again.
    if is_same and not changes.rewrite and (old.shared or not shared_values(content, schemas)):
        plan.outcome.records["unchanged"] += 1
        if (winner.record_type, state.sequence, state.floors) == (resolution.record_type, old.sequence, old.floors):
            return None
        return record, winner.record_type, replace(state, element=old.element, parts=old.parts, shared=old.shared)

    if content is DELETED:
        event = "deleted" if old.is_live() else "unchanged"
    else:
        event = "updated" if old.is_live() else "created"
    if resolution.quarantine:
        content = without_grants(content, schemas)
    plan.deltas.append(diff_content(record, content, state, changes, schemas))
    plan.outcome.records[event] += 1
    if state.element or old.element:
        plan.outcome.by_type[record.root.node_type.label, event] += 1
    return record, winner.record_type, state


def _plan_new_record(plan: Plan, changes: Changes, record: BatchRecord) -> StateUpdate | None:
    """A shortcut for a record's first message: there is no version to resolve, and all its content is added.

    Without it, a first load of 160,000 news records takes 32% longer.
    """
    change, schemas = record.changes[0], plan.nodes.schemas
    content = change.content
    if content is None or content is DELETED or change.restarted or changes.load_filter:
        return _plan_record(plan, changes, record)
    parts = {id: [*items] for id, items in content.parts.items()}
    hashed, mapping = digest(content, record.peers.seed), changes.mappings.get(change.record_type, "")
    shared = shared_values(content, schemas)
    state = RecordState(change.sequence, change.version, hashed, content.element, parts, {}, mapping, shared)
    plan.deltas.append(Delta(record.root, content.parts, content.shared))
    plan.outcome.records["created"] += 1
    if content.element:
        record.root.write(schemas.node(content.element).write, content.values)
        plan.outcome.by_type[record.root.node_type.label, "created"] += 1
    return record, change.record_type, state


def _unconfirm(plan: Plan, record: BatchRecord) -> StateUpdate | None:
    """Lower the sequence numbers that came from a lost topic, because the clock that gave them may have been ahead."""
    if len(record.states) != 1:
        return None
    ((record_type, old),) = record.states.items()
    change = record.changes[0]
    if old.sequence != change.sequence:
        return None
    state = replace(old, floors={})
    if record_type == change.record_type:
        state.sequence = min(old.sequence, UNCONFIRMED)
    if change.record_type in old.quarantine:
        sequence, version = old.quarantine[change.record_type]
        state.quarantine = old.quarantine | {change.record_type: (UNCONFIRMED, version)}
        plan.outcome.superseded.append((change.record_type, change.key, sequence))
    return None if state == old else (record, record_type, state)


def _note_superseded_rejects(plan: Plan, record: BatchRecord, resolution: Resolution) -> None:
    """Report each reject that does not quarantine the record any more, so that its dead letter can be closed."""
    rejects = []
    for record_type, (sequence, _) in resolution.stored.quarantine.items():
        rejects.append((record_type, sequence))
    for change in record.changes:
        if change.content is None:
            rejects.append((change.record_type, change.sequence))
    for record_type, sequence in rejects:
        if resolution.quarantine.get(record_type, (0, None))[0] != sequence:
            plan.outcome.superseded.append((record_type, record.key, sequence))


def _read_linked_nodes(plan: Plan) -> None:
    """Read every node that an edge, a child or a shared property names, with one request for each node type."""
    wanted: defaultdict[NodeType, list[Key]] = defaultdict(list)
    for by_element in plan.by_element:
        for id, per_record in by_element.items():
            for node_type, keys in nodes_named(plan.nodes.schemas[id], list(chain.from_iterable(per_record))):
                wanted[node_type] += keys
    for node_type, keys in wanted.items():
        plan.nodes.load(node_type, keys)


def _retract_shared_properties(plan: Plan) -> None:
    for id, per_record in plan.by_element.retracted.items():
        element = plan.nodes.schemas.properties(id)
        for root, keys in zip(plan.roots, per_record, strict=True):
            for key in keys:
                plan.shared.retract(plan.nodes.get(element.node_type, key), element.names, root)


def _plan_children(plan: Plan) -> None:
    children = Children(plan)
    if children.elements:
        for delta in plan.deltas:
            children.follow(delta)
        children.write()


def _erase_released_properties(plan: Plan) -> None:
    """Where an owner stops writing a property, a value that another record sets takes its place."""
    for node in [node for node in plan.nodes if node.released]:
        erased = plan.nodes.erase_released(node)
        plan.shared.overwritten(node, erased)
        plan.shared.retract(node, erased)
