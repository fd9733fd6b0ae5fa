"""A BigQuery project's datasets, tables, columns and keys as a source. It uses the REST API, and runs no query."""

import contextlib
import json
import logging
import threading
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote, urlencode

from pydantic import Field, field_validator
lazy import google.auth
lazy from google.auth.transport.requests import Request

from graphfeed.catalog.entries import Edge, Entries, options_of
from graphfeed.catalog.ids import hashed_id, make_id
from graphfeed.config.base import Model, Name
from graphfeed.config.http import Http
from graphfeed.config.producer import Producer
from graphfeed.errors import SourceError
from graphfeed.records.batches import Batch, Position, Read
from graphfeed.sources.http.client import Client
from graphfeed.sources.http.request import PreparedRequest, check_url

log = logging.getLogger(__name__)

Json = dict[str, Any]

_SCOPE = "https://www.googleapis.com/auth/cloud-platform.read-only"
_ERRORS = {
    400: "BigQuery cannot answer this request; check BIGQUERY_PROJECT and BIGQUERY_DATASETS",
    401: "BigQuery refused the credentials; check GOOGLE_APPLICATION_CREDENTIALS",
    403: "BigQuery denied access, or a quota is spent; grant BigQuery Metadata Viewer, or Data Viewer to sample",
    404: "BigQuery has no such resource; check BIGQUERY_PROJECT and BIGQUERY_DATASETS",
    501: "the server does not offer this request; check BIGQUERY_URL",
}
_STANDARD_TYPES = {"INTEGER": "INT64", "FLOAT": "FLOAT64", "BOOLEAN": "BOOL", "RECORD": "STRUCT"}
_SAMPLED_TYPES = {"STRING", "INT64", "FLOAT64", "NUMERIC", "BOOL", "DATE", "TIME", "DATETIME"}
_PROTECTIONS = ("policyTags", "categories", "dataPolicies", "dataPolicyList", "dataGovernanceTagsInfo")
_SAMPLED_ROWS = 200
_MAX_VALUE_LENGTH = 1000
_PAGE_SIZE = 1000
_TABLES_PER_BATCH = 50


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


class _RequestDenied(SourceError):
    """BigQuery denies this one request, or cannot answer it."""


class _NotFound(_RequestDenied):
    """The resource does not exist."""


class BigQuery:
    def __init__(self, producer: Producer, folder: Path, where: str, stop: threading.Event) -> None:
        self._producer, self._options = producer, options_of(producer, _Options)
        check_url(self._options.url, "options", "url")
        self._api = _Api(self._options, folder, stop)

    def read(self, position: Position | None) -> Read:
        return Read(self._batches(), complete=True)

    def close(self) -> None:
        self._api.client.close()

    def _batches(self) -> Iterator[Batch]:
        entries, project = Entries(self._producer), self._options.project
        entries.add("Database", make_id(project), (), "BigQuery", name=project)
        listed = (each["datasetReference"]["datasetId"] for page in self._api.pages(["datasets"]) for each in page)
        try:
            with ThreadPoolExecutor(self._api.http.concurrency, "bigquery") as pool:
                for dataset in self._options.datasets or listed:
                    yield from self._read_dataset(entries, dataset, pool)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            cause = f"a response lacks the form that the API documents ({type(error).__name__})"
            raise SourceError(f"BigQuery: {cause}; check BIGQUERY_URL") from None
        yield from entries.batches()

    def _read_dataset(self, entries: Entries, dataset: str, pool: ThreadPoolExecutor) -> Iterator[Batch]:
        path, project = ["datasets", dataset], self._options.project
        id, description = make_id(project, dataset), self._api.get(path).get("description")
        edges = [Edge("HAS_SCHEMA", "Database", make_id(project), "Schema", id)]
        if not entries.add("Schema", id, dataset, _place(path), name=dataset, description=description, edges=edges):
            return
        for page in self._api.pages([*path, "tables"]):
            all_paths = [[*path, "tables", each["tableReference"]["tableId"]] for each in page]
            for start in range(0, len(page), _TABLES_PER_BATCH):
                paths = all_paths[start : start + _TABLES_PER_BATCH]
                for table_path, fetched in zip(paths, pool.map(self._fetch_table, paths), strict=True):
                    if fetched:
                        _add_table(entries, id, table_path, *fetched)
                yield from entries.batches()

    def _fetch_table(self, path: list[str]) -> tuple[Json, dict[str, list[str]]] | None:
        """A table and its sampled values, or None if it was dropped after it was listed."""
        try:
            table = self._api.get(path)
        except _NotFound:
            return None
        try:
            return table, self._sample(path, table)
        except _RequestDenied as error:
            log.warning("no values are sampled from %s", error)
            return table, {}

    def _sample(self, path: list[str], table: Json) -> dict[str, list[str]]:
        """Distinct values from a table's first rows. Protected columns and rows are never requested."""
        names = [field["name"] for field in _fields(table) if _may_sample(field)]
        if not (self._options.sample_values and names and table.get("type") == "TABLE"):
            return {}
        # Not every role may list the row policies. BigQuery then denies the data to all who may not read every row.
        with contextlib.suppress(_RequestDenied):
            if self._api.get([*path, "rowAccessPolicies"], pageSize=1).get("rowAccessPolicies"):
                return {}
        data = self._api.get([*path, "data"], maxResults=_SAMPLED_ROWS, selectedFields=",".join(names))
        values: dict[str, set[str]] = {name: set() for name in names}
        for row in data.get("rows") or []:
            for name, cell in zip(names, row["f"], strict=True):
                if 0 < len(text := (cell["v"] or "").strip()) <= _MAX_VALUE_LENGTH:
                    values[name].add(text)
        return {name: sorted(distinct)[: self._options.sample_values] for name, distinct in values.items()}


class _Api:
    """One project's part of the REST API. Any thread may call it. A path is a list of its segments."""

    def __init__(self, options: _Options, folder: Path, stop: threading.Event) -> None:
        self._base = f"{options.url.rstrip('/')}/bigquery/v2/projects/{quote(options.project, safe='')}"
        self.http = Http.model_validate({"url": options.url})
        self.client = Client(self.http, folder, stop)
        self._signs_in = options.credentials == "google"
        self._credentials: Any = None
        self._lock = threading.Lock()

    def get(self, path: list[str], **query: Any) -> Json:
        url = "/".join([self._base, *(quote(segment, safe="") for segment in path)])
        url += f"?{urlencode(query)}" if query else ""
        headers = self._auth_headers() if self._signs_in else {}
        response = self.client.fetch(PreparedRequest("GET", url, headers), _place(path), accept=_ERRORS)
        if response.status in _ERRORS:
            error_type = {401: SourceError, 404: _NotFound}.get(response.status, _RequestDenied)
            raise error_type(f"{_place(path)}: {_ERRORS[response.status]}")
        with contextlib.suppress(ValueError):
            if isinstance(document := json.loads(response.body), dict):
                return document
        raise SourceError(f"{_place(path)}: the response is no JSON object; check BIGQUERY_URL")

    def pages(self, path: list[str]) -> Iterator[list[Json]]:
        """The items of each page of a list. A response holds them under the path's last segment."""
        query: dict[str, Any] = {"maxResults": _PAGE_SIZE}
        tokens = set()
        while True:
            page = self.get(path, **query)
            yield page.get(path[-1]) or []
            if page.get("unreachable"):
                raise SourceError(f"{_place(path)}: a location did not answer, so the list is not whole; try later")
            if not (token := page.get("nextPageToken")):
                return
            if token in tokens:
                raise SourceError(f"{_place(path)}: a page's token came twice; check BIGQUERY_URL")
            tokens.add(token)
            query["pageToken"] = token

    def _auth_headers(self) -> dict[str, str]:
        """Google's default credentials are looked up at the first request, so `graphfeed check` needs none."""
        headers: dict[str, str] = {}
        with self._lock:
            try:
                self._credentials = self._credentials or google.auth.default(scopes=[_SCOPE])[0]
                # `before_request` would do this too, but it may also call other Google services in the background.
                if not self._credentials.valid:
                    self._credentials.refresh(Request())
                self._credentials.apply(headers)
            except ImportError:
                raise SourceError("Google's credentials need an extra; pip install 'graphfeed[bigquery]'") from None
            except google.auth.exceptions.GoogleAuthError as error:
                hint = "set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`"
                raise SourceError(f"cannot sign in to Google ({type(error).__name__}); {hint}") from None
        return headers


def _place(path: list[str]) -> str:
    return f"BigQuery {'/'.join(path)}"


def _fields(table: Json) -> list[Json]:
    return (table.get("schema") or {}).get("fields") or []


def _may_sample(field: Json) -> bool:
    """A protection that was lifted can remain as an object with only empty values."""
    settings = [field.get(key) for key in _PROTECTIONS]
    is_protected = any(any(each.values()) if isinstance(each, dict) else each for each in settings)
    return _sql_type(field).partition("(")[0] in _SAMPLED_TYPES and not is_protected


def _sql_type(field: Json) -> str:
    """The type as SQL spells it. The API gives legacy names, and gives the parts of a type separately."""
    name = _STANDARD_TYPES.get(field["type"], str(field["type"]))
    if name == "STRUCT":
        name += "<" + ", ".join(f"{inner['name']} {_sql_type(inner)}" for inner in field.get("fields") or []) + ">"
    elif element := field.get("rangeElementType"):
        name += f"<{element['type']}>"
    elif sizes := [str(field[size]) for size in ("maxLength", "precision", "scale") if field.get(size)]:
        name += f"({', '.join(sizes)})"
    return f"ARRAY<{name}>" if field.get("mode") == "REPEATED" else name


def _add_table(entries: Entries, schema: str, path: list[str], table: Json, samples: dict[str, list[str]]) -> None:
    name, id = path[-1], f"{schema}.{make_id(path[-1])}"
    edges = [Edge("HAS_TABLE", "Schema", schema, "Table", id)]
    if not entries.add("Table", id, name, _place(path), name=name, description=table.get("description"), edges=edges):
        return
    constraints = table.get("tableConstraints") or {}
    primary_key = set(map(str.lower, (constraints.get("primaryKey") or {}).get("columns") or []))
    referenced: defaultdict[str, list[str]] = defaultdict(list)
    for key in constraints.get("foreignKeys") or []:
        other_table = [key["referencedTable"][part] for part in ("projectId", "datasetId", "tableId")]
        for pair in key["columnReferences"]:
            referenced[pair["referencingColumn"].lower()].append(make_id(*other_table, pair["referencedColumn"]))
    for number, field in enumerate(_fields(table), 1):
        column, place = f"{id}.{make_id(field['name'])}", f"{_place(path)} column {number}"
        targets = dict.fromkeys(referenced[field["name"].lower()])
        references = [Edge("REFERENCES", "Column", column, "Column", target) for target in targets]
        values = {
            "name": field["name"],
            "description": field.get("description"),
            "type": _sql_type(field),
            "nullable": (field.get("mode") or "NULLABLE") == "NULLABLE",
            "is_primary_key": field["name"].lower() in primary_key,
            "is_foreign_key": bool(references),
            "edges": [Edge("HAS_COLUMN", "Table", id, "Column", column), *references],
        }
        if entries.add("Column", column, field["name"], place, **values):
            for text in samples.get(field["name"], ()):
                edge = Edge("HAS_VALUE", "Column", column, "Value", hashed_id(column, text))
                entries.add("Value", edge.to_id, (), place, value=text, edges=[edge])
