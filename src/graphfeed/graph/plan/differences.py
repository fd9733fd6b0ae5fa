"""Works out the difference between what a record has written before and what it must hold now.

A record's state lists the keys of its edges and children. So the difference needs no read of the edges themselves:
what the old state lists and the new content lacks is removed, and what only the new content has is added.
"""

from collections.abc import Sequence
from typing import Any

from graphfeed.graph.model.changes import Changes, Content, LoadFilter, shared_values
from graphfeed.graph.model.filters import filtered, includes, not_public
from graphfeed.graph.model.provenance import Quarantine, RecordState
from graphfeed.graph.model.schema import EdgeSchema, Key, SchemaElement, SharedSchema, can_be_public, is_grant
from graphfeed.graph.model.schema_table import SchemaTable
from graphfeed.graph.model.values import key_from_json, pack
from graphfeed.graph.plan.children import erase_public
from graphfeed.graph.plan.plan import Delta, Keys
from graphfeed.graph.plan.records import BatchRecord


def diff_content(
    record: BatchRecord, content: Content, state: RecordState, changes: Changes, schemas: SchemaTable
) -> Delta:
    """Returns the step from the record's stored states to `content`, and lists the result in the new `state`."""
    root, load_filter = record.root, changes.load_filter
    old_parts = _stored_parts(record)
    writes_root = True
    if load_filter:
        # What a filtered load leaves out stays as it is, in the graph and in the state.
        content = filtered(content, load_filter, schemas)
        state.digest, state.mapping = 0, ""
        state.parts = {id: keys for id, keys in old_parts.items() if not includes(load_filter, schemas[id])}
        old_parts = {id: keys for id, keys in old_parts.items() if id not in state.parts}
        if load_filter.labels is not None and root.node_type.label not in load_filter.labels:
            writes_root = False
            state.element = next(iter(record.states.values()), RecordState()).element

    if content.element and writes_root:
        root.write(schemas.node(content.element).write, content.values)
    for id, items in content.parts.items():
        state.parts[id] = [*items]
    state.shared = shared_values(content, schemas)

    delta = Delta(root, dict(content.parts), content.shared, kept={}, removed={}, retracted={})
    for old in record.states.values():
        if old.element and old.element != state.element:
            root.released += (old.element,)
        if old.shared:
            _diff_shared(old, state, delta, load_filter, schemas)
    for id, old_keys in old_parts.items():
        kept: dict[Key, Sequence[Any]] = {}
        removed: list[Key] = []
        # Several producers may each have written the same edge, so all their edges are replaced.
        if len(record.states) > 1 or not content.parts.get(id):
            removed = list(map(key_from_json, old_keys))
        elif old_keys == state.parts[id]:
            kept = delta.added.pop(id)
        else:
            delta.added[id], kept, removed = _diff_keys(old_keys, content.parts[id])
        if kept and _has_properties(schemas[id], changes.rewrite):
            delta.kept[id] = kept
        if removed:
            delta.removed[id] = removed
    return delta


def _stored_parts(record: BatchRecord) -> Keys:
    if len(record.states) == 1:
        return next(iter(record.states.values())).parts
    parts: Keys = {}
    for state in record.states.values():
        for id, keys in state.parts.items():
            parts.setdefault(id, []).extend(keys)
    return parts


def _diff_keys(
    old_keys: list[Key], items: dict[Key, Sequence[Any]]
) -> tuple[dict[Key, Sequence[Any]], dict[Key, Sequence[Any]], list[Key]]:
    """Returns the items that are added, the items that are kept, and the keys that are removed."""
    added, kept, removed = dict(items), {}, []
    for key in old_keys:
        if type(key) is list:
            key = key_from_json(key)
        if key in added:
            kept[key] = added.pop(key)
        elif key not in kept:
            removed.append(key)
    return added, kept, removed


def _has_properties(element: SchemaElement, rewrite: bool) -> bool:
    """Whether a child or edge that a record keeps must be written again. A rewrite adds the record's name to edges."""
    return not isinstance(element, EdgeSchema) or bool(element.columns) or (rewrite and element.names_record)


def _diff_shared(
    old: RecordState, state: RecordState, delta: Delta, load_filter: LoadFilter | None, schemas: SchemaTable
) -> None:
    """Retract the values that `old` set on shared nodes and that `state` does not."""
    for id, old_pairs in old.shared.items():
        element, pairs = schemas[id], state.shared.get(id, [])
        if load_filter and not includes(load_filter, element):
            state.shared[id] = old_pairs
        # Packed values are compared, since JSON has turned tuples into lists, and since 1 is not True.
        elif isinstance(element, SharedSchema) and pack(old_pairs) != pack(pairs):
            still_set = set(map(pack, pairs))
            keys = [key_from_json(pair[0]) for pair in old_pairs if pack(pair) not in still_set]
            delta.retracted.setdefault(id, []).extend(keys)


def diff_withdrawal(
    record: BatchRecord, old: RecordState, quarantine: Quarantine, retired: frozenset[str], schemas: SchemaTable
) -> tuple[RecordState, Delta]:
    """Take away what a record has of `retired` elements and, if it is quarantined, its grants. The rest stays."""
    state = RecordState(old.sequence, old.version, 0, old.element, quarantine=quarantine)
    delta = Delta(record.root, removed={}, retracted={}, made_private={})
    for id, keys in old.parts.items():
        if id in retired or (quarantine and is_grant(schemas[id])):
            delta.removed[id] = list(map(key_from_json, keys))
            continue
        state.parts[id] = keys
        if quarantine and can_be_public(schemas[id]):
            delta.made_private[id] = list(map(key_from_json, keys))
    for id, pairs in old.shared.items():
        if id in retired:
            if isinstance(schemas[id], SharedSchema):
                delta.retracted[id] = [key_from_json(key) for key, _ in pairs]
        elif quarantine:
            state.shared[id] = [(key, not_public(schemas[id], values)) for key, values in pairs]
        else:
            state.shared[id] = pairs
    if quarantine and old.element and can_be_public(schemas[old.element]):
        erase_public(record.root)
    return state, delta
