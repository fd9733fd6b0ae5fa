"""The Python mapping for the entries of all three connectors.

Any edit to `map_entry`, its docstring or its constants changes a stored fingerprint, and makes every user replay.
"""

from typing import Any

from graphfeed.catalog.ids import SECOND_LABELS
from graphfeed.graph.mapping.subgraph import Subgraph

_NO_PROPERTIES = ("kind", "id", "edges")
_LENT = {
    "OsiTable": ("name", "description"),
    "OsiColumn": ("name", "description", "is_primary_key", "is_foreign_key"),
}
"""The properties that a semantic model sets as shared properties, so that a catalogue's own values win."""


def map_entry(entry: dict[str, Any], graph: Subgraph) -> None:
    """A kind in capitals is an edge's type. A null is not set, which leaves the property to other connectors."""
    kind, id = entry["kind"], entry["id"]
    ends = {}
    if not kind.isupper():
        label, lent = SECOND_LABELS.get(kind, kind), _LENT.get(kind, ())
        values = {
            name: value for name, value in entry.items() if value not in (None, []) and name not in _NO_PROPERTIES
        }
        graph.child(label, id=id).label(kind).set({name: values[name] for name in values if name not in lent})
        ends[label, id] = graph.shared(label, id=id).set({name: entry[name] for name in lent})
    for edge in entry["edges"]:
        source, target = (
            ends.get((label, id)) or graph.shared(label, id=id)
            for label, id in ((edge["from_label"], edge["from_id"]), (edge["to_label"], edge["to_id"]))
        )
        graph.link(source, edge["type"], target, edge["criteria"] and {"criteria": edge["criteria"]})
