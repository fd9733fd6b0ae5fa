"""A BigQuery project's datasets, tables, columns and keys as a source. It runs no query."""

import logging
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from graphfeed.catalog.entries import Edge, Entries, options_of
from graphfeed.catalog.google import Api, Gone, Refused, place_of
from graphfeed.catalog.ids import hashed_id, make_id
from graphfeed.config.base import Model, Name
from graphfeed.config.producer import Producer
from graphfeed.errors import SourceError
from graphfeed.records.batches import Batch, Position, Read
from graphfeed.sources.http.calls import check_url

log = logging.getLogger(__name__)

Json = dict[str, Any]

_STANDARD_NAMES = {"INTEGER": "INT64", "FLOAT": "FLOAT64", "BOOLEAN": "BOOL", "RECORD": "STRUCT"}
_SAMPLED_TYPES = {"STRING", "INT64", "FLOAT64", "NUMERIC", "BOOL", "DATE", "TIME", "DATETIME"}
_PROTECTIONS = ("policyTags", "categories", "dataPolicies", "dataPolicyList", "dataGovernanceTagsInfo")
_SAMPLED_ROWS = 200
_LONGEST_VALUE = 1000
_TABLES_AT_ONCE = 50


class _Options(Model):
    project: Name
    datasets: list[Name] = []
    sample_values: int = Field(0, ge=0, le=_SAMPLED_ROWS)
    url: Name = "https://bigquery.googleapis.com"
    credentials: Literal["google", "none"] = "google"

    @field_validator("datasets", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        return value if isinstance(value, list) else str(value or "").replace(",", " ").split()


class BigQuery:
    def __init__(self, producer: Producer, folder: Path, where: str, stop: threading.Event) -> None:
        self._producer = producer
        self._options = options = options_of(producer, _Options)
        check_url(options.url, "options", "url")
        self._api = Api(options.url, options.project, options.credentials == "google", folder, stop)

    def read(self, position: Position | None) -> Read:
        return Read(self._batches(), complete=True)

    def close(self) -> None:
        self._api.close()

    def _batches(self) -> Iterator[Batch]:
        entries, project = Entries(self._producer), self._options.project
        entries.add("Database", make_id(project), (), "BigQuery", name=project)
        listed = (each["datasetReference"]["datasetId"] for page in self._api.pages(["datasets"]) for each in page)
        try:
            with ThreadPoolExecutor(self._api.threads, "bigquery") as pool:
                for dataset in self._options.datasets or listed:
                    yield from self._dataset(entries, dataset, pool)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            cause = f"a reply lacks the form that the API documents ({type(error).__name__})"
            raise SourceError(f"BigQuery: {cause}; check BIGQUERY_URL") from None
        yield from entries.batches()

    def _dataset(self, entries: Entries, dataset: str, pool: ThreadPoolExecutor) -> Iterator[Batch]:
        path, project = ["datasets", dataset], self._options.project
        id, description = make_id(project, dataset), self._api.get(path).get("description")
        edges = [Edge("HAS_SCHEMA", "Database", make_id(project), "Schema", id)]
        if not entries.add("Schema", id, dataset, place_of(path), name=dataset, description=description, edges=edges):
            return
        for page in self._api.pages([*path, "tables"]):
            for start in range(0, len(page), _TABLES_AT_ONCE):
                paths = [
                    [*path, "tables", each["tableReference"]["tableId"]] for each in page[start:][:_TABLES_AT_ONCE]
                ]
                for at, found in zip(paths, pool.map(self._fetch, paths), strict=True):
                    if found:
                        _add_table(entries, id, at, *found)
                yield from entries.batches()

    def _fetch(self, path: list[str]) -> tuple[Json, dict[str, list[str]]] | None:
        """A table and its sampled values, or None if it was dropped since it was listed."""
        try:
            table = self._api.get(path)
        except Gone:
            return None
        try:
            return table, self._sample(path, table)
        except (Gone, Refused) as error:
            log.warning("no values are sampled from %s", error)
            return table, {}

    def _has_row_policies(self, path: list[str]) -> bool:
        """Not every role may list them. BigQuery still refuses the data to all but those who may read every row."""
        try:
            return bool(self._api.get([*path, "rowAccessPolicies"], pageSize=1).get("rowAccessPolicies"))
        except (Gone, Refused):
            return False

    def _sample(self, path: list[str], table: Json) -> dict[str, list[str]]:
        """Distinct values from a table's first rows. Protected columns and rows are never asked for."""
        names = [
            field["name"]
            for field in _fields(table)
            if _type(field).partition("(")[0] in _SAMPLED_TYPES and not _is_protected(field)
        ]
        if not (self._options.sample_values and names and table.get("type") == "TABLE") or self._has_row_policies(path):
            return {}
        reply = self._api.get([*path, "data"], maxResults=_SAMPLED_ROWS, selectedFields=",".join(names))
        values: dict[str, dict[str, None]] = {name: {} for name in names}
        for row in reply.get("rows") or []:
            for name, cell in zip(names, row["f"], strict=True):
                if 0 < len(text := (cell["v"] or "").strip()) <= _LONGEST_VALUE:
                    values[name][text] = None
        return {name: sorted(found)[: self._options.sample_values] for name, found in values.items()}


def _fields(table: Json) -> list[Json]:
    return (table.get("schema") or {}).get("fields") or []


def _is_protected(field: Json) -> bool:
    """A protection that was lifted can stay behind as an object with nothing in it."""
    settings = (field.get(key) for key in _PROTECTIONS)
    return any(any(each.values()) if isinstance(each, dict) else each for each in settings)


def _type(field: Json) -> str:
    """As SQL spells it. The API gives legacy names, and the parts of a type apart."""
    name = _STANDARD_NAMES.get(given := str(field["type"]), given)
    if name == "STRUCT":
        name += "<" + ", ".join(f"{inner['name']} {_type(inner)}" for inner in field.get("fields") or []) + ">"
    elif element := field.get("rangeElementType"):
        name += f"<{element['type']}>"
    elif sizes := [str(field[size]) for size in ("maxLength", "precision", "scale") if field.get(size)]:
        name += f"({', '.join(sizes)})"
    return f"ARRAY<{name}>" if field.get("mode") == "REPEATED" else name


def _add_table(entries: Entries, schema: str, path: list[str], table: Json, samples: dict[str, list[str]]) -> None:
    name, place = path[-1], place_of(path)
    id = f"{schema}.{make_id(name)}"
    edges = [Edge("HAS_TABLE", "Schema", schema, "Table", id)]
    if not entries.add("Table", id, name, place, name=name, description=table.get("description"), edges=edges):
        return
    constraints = table.get("tableConstraints") or {}
    primary = set(map(str.lower, (constraints.get("primaryKey") or {}).get("columns") or []))
    referenced: dict[str, dict[str, None]] = {}
    for key in constraints.get("foreignKeys") or []:
        other = [key["referencedTable"][part] for part in ("projectId", "datasetId", "tableId")]
        for pair in key["columnReferences"]:
            referenced.setdefault(pair["referencingColumn"].lower(), {})[make_id(*other, pair["referencedColumn"])] = (
                None
            )
    for number, field in enumerate(_fields(table), 1):
        column, at = f"{id}.{make_id(field['name'])}", f"{place} column {number}"
        references = [
            Edge("REFERENCES", "Column", column, "Column", to) for to in referenced.get(field["name"].lower(), ())
        ]
        values = {
            "name": field["name"],
            "description": field.get("description"),
            "type": _type(field),
            "nullable": (field.get("mode") or "NULLABLE") == "NULLABLE",
            "is_primary_key": field["name"].lower() in primary,
            "is_foreign_key": bool(references),
            "edges": [Edge("HAS_COLUMN", "Table", id, "Column", column), *references],
        }
        if entries.add("Column", column, field["name"], at, **values):
            for text in samples.get(field["name"], ()):
                value = hashed_id(column, text)
                entries.add(
                    "Value", value, (), at, value=text, edges=[Edge("HAS_VALUE", "Column", column, "Value", value)]
                )
