"""Turns OSI semantic models into entries. A node or edge that several models share is one entry."""

import hashlib
import json
import logging
import re
from contextlib import suppress
from typing import Any

from graphfeed.catalog.entries import Edge, Entries, Node
from graphfeed.catalog.ids import hashed_id, make_id
from graphfeed.catalog.osi_document import Dataset, Metric, Named, Relationship, SemanticModel
from graphfeed.errors import SourceError

log = logging.getLogger(__name__)

_PART = r'`[^`.]+`|"[^".]+"|\w[\w$-]*'
_DOTTED = re.compile(rf"(?:{_PART})(?:\.(?:{_PART}))*|`[^`]+`")


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)


class ModelConverter:
    def __init__(self, entries: Entries) -> None:
        self._entries = entries
        self._terms: dict[str, tuple[str, str]] = {}
        """Each synonym's spelling and place, by id."""
        self._column_edges: list[tuple[Edge, str]] = []
        self._model = ""

    def add(self, model: SemanticModel, version: str, place: str) -> None:
        self._model = make_id(model.name)
        domain = ("Domain", self._model)
        if not self._node("OsiSemanticModel", self._model, place, model, place, osi_version=version):
            return
        self._aspects(domain, model, place)
        owners = {}
        for number, dataset in enumerate(model.datasets):
            at = f"{place}.datasets[{number}]"
            if owner := self._dataset(dataset, at):
                owners[dataset.name] = owner
                self._aspects(owner, dataset, at)
                self._link("HAS_TABLE" if owner[0] == "Table" else "HAS_QUERY", domain, owner, at)
                self._fields(dataset, owner, model.relationships, at)
        for number, relationship in enumerate(model.relationships):
            if {relationship.from_, relationship.to} <= owners.keys():
                self._join(relationship, owners, f"{place}.relationships[{number}]")
        for number, metric in enumerate(model.metrics):
            at, id = f"{place}.metrics[{number}]", make_id(model.name, metric.name)
            if self._node("Metric", id, at, metric, at, edges=[Edge("HAS_METRIC", *domain, "Metric", id)]):
                self._expressions(("Metric", id), metric, at)

    def finish(self) -> None:
        """Add what depends on all the models. A join may name a column that is no field, which then has no edge."""
        for id, (name, place) in self._terms.items():
            self._entries.add("BusinessTerm", id, (), place, name=name)
        for edge, place in self._column_edges:
            if (edge.from_label, edge.from_id) in self._entries and (edge.to_label, edge.to_id) in self._entries:
                self._entries.link(edge, place)

    def _node(self, kind: str, id: str, names: Any, part: Named, place: str, /, **values: Any) -> bool:
        return self._entries.add(kind, id, names, place, name=part.name, description=part.description, **values)

    def _link(self, type: str, source: Node, target: Node, place: str) -> None:
        self._entries.link(Edge(type, *source, *target), place)

    def _dataset(self, dataset: Dataset, place: str) -> Node | None:
        """Add a dataset's Query or Table. Returns None if its id collides with another."""
        source = dataset.source
        if not _DOTTED.fullmatch(source.strip()):
            node = ("Query", hashlib.sha256(source.encode()).hexdigest())
            self._warn_if_shared(node, place)
            self._node("Query", node[1], (), dataset, place, content=source)
            return node
        names = [name.strip('`"') for name in source.strip().split(".")]
        if len(names) != 3:
            raise SourceError(f"{place}.source: it is neither database.schema.table nor a query; write one of them")
        database, schema, node = make_id(names[0]), make_id(*names[:2]), ("Table", make_id(*names))
        self._entries.add("Database", database, (), place, name=names[0])
        edges = [Edge("HAS_SCHEMA", "Database", database, "Schema", schema)]
        self._entries.add("Schema", schema, (), place, name=names[1], edges=edges)
        self._warn_if_shared(node, place)
        unique_keys = list(filter(None, dataset.unique_keys))
        keys = {"primary_key": dataset.primary_key, "unique_keys": json.dumps(unique_keys) if unique_keys else None}
        edges = [Edge("HAS_TABLE", "Schema", schema, *node)]
        # Most warehouses ignore case, so sources that differ only in case are one table.
        lower_names = tuple(map(str.lower, names))
        is_added = self._node("OsiTable", node[1], lower_names, dataset, place, source=source, edges=edges, **keys)
        return node if is_added else None

    def _warn_if_shared(self, node: Node, place: str) -> None:
        if node in self._entries:
            log.warning("%s: an earlier dataset has this source, so they are one node with the earlier's name", place)

    def _fields(self, dataset: Dataset, owner: Node, joins: list[Relationship], place: str) -> None:
        foreign_keys = {make_id(name) for join in joins if join.from_ == dataset.name for name in join.from_columns}
        for number, field in enumerate(dataset.fields):
            at, column = f"{place}.fields[{number}]", _column(owner, field.name)
            values = {
                "label": field.label,
                "is_primary_key": field.name in dataset.primary_key,
                "is_foreign_key": make_id(field.name) in foreign_keys,
                "is_time_dimension": field.dimension.is_time if field.dimension else None,
                "edges": [Edge("HAS_COLUMN" if owner[0] == "Table" else "USES_COLUMN", *owner, *column)],
            }
            if self._node("OsiColumn", column[1], field.name, field, at, **values):
                self._expressions(column, field, at)

    def _join(self, relationship: Relationship, owners: dict[str, Node], place: str) -> None:
        join = ("Join", f"{self._model}.{make_id(relationship.name)}")
        source, target = owners[relationship.from_], owners[relationship.to]
        edges = [Edge("HAS_SOURCE_TABLE", *join, *source), Edge("HAS_TARGET_TABLE", *join, *target)]
        values = relationship.model_dump(include={"name", "from_columns", "to_columns"})
        if not self._entries.add(*join, place, place, edges=edges, **values):
            return
        self._extensions(join, relationship, place)
        for from_name, to_name in zip(relationship.from_columns, relationship.to_columns, strict=True):
            start, end = _column(source, from_name), _column(target, to_name)
            self._column_edges += [(Edge("USED_IN_JOIN", *column, *join), place) for column in (start, end)]
            self._column_edges.append((Edge("REFERENCES", *start, *end), place))

    def _expressions(self, owner: Node, part: Metric, place: str) -> None:
        dialects = part.expression.dialects if part.expression else []
        for each in dialects:
            id = hashed_id(owner[1], each.dialect, each.expression)
            edges = [Edge("HAS_EXPRESSION", *owner, "Expression", id)]
            self._entries.add("Expression", id, (), place, edges=edges, **each.model_dump())
        self._aspects(owner, part, place)

    def _aspects(self, owner: Node, part: Named, place: str) -> None:
        self._extensions(owner, part, place)
        if part.ai_context in (None, ""):
            return
        data = as_text(part.ai_context)
        self._aspect("OsiAiContext", hashed_id(self._model, data), owner, place, data=data)
        if owner[0] not in ("Table", "Column", "Metric"):
            return
        for synonym in _synonyms(data):
            id = make_id("osi", "synonyms", synonym)
            # An export loses the order of the parts, so the chosen spelling must not depend on it.
            self._terms[id] = min(self._terms.get(id, (synonym, place)), (synonym, place))
            self._link("TAGGED_WITH", owner, ("BusinessTerm", id), place)

    def _extensions(self, owner: Node, part: Named, place: str) -> None:
        for extension in part.custom_extensions:
            if extension.data is not None:
                vendor, data = extension.vendor_name, as_text(extension.data)
                id = hashed_id(self._model, vendor, data)
                self._aspect("OsiCustomExtensions", id, owner, place, data=data, vendor_name=vendor)

    def _aspect(self, kind: str, id: str, owner: Node, place: str, **values: str) -> None:
        self._entries.add(kind, id, (), place, **values)
        self._link("HAS_ASPECT", owner, ("Aspect", id), place)


def _column(owner: Node, name: str) -> Node:
    return "Column", f"{owner[1]}.{make_id(name)}"


def _synonyms(data: str) -> list[str]:
    with suppress(ValueError, RecursionError):
        context = json.loads(data)
        if isinstance(context, dict) and isinstance(listed := context.get("synonyms"), list):
            return [synonym for synonym in listed if isinstance(synonym, str) and synonym.strip()]
    return []
