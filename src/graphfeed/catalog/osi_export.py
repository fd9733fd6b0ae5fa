"""Rebuilds one OSI semantic model from the graph. Its parts come in the order of their ids."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from graphfeed.catalog.ids import last_name, make_id
from graphfeed.catalog.osi_models import as_text
from graphfeed.config.base import unknown
from graphfeed.errors import ProjectError
from graphfeed.graph.backends.neo4j.connection import Connection
from graphfeed.ops.export.output import opened

Part = dict[str, Any]


def _part(node: str, *more: str) -> str:
    """A node's properties with its expressions, and with those of its aspects that are this model's."""
    aspects = f"[({node})-[:HAS_ASPECT]->(a:Aspect) WHERE left(a.id, size(a.id) - 33) = $id | properties(a)]"
    expressions = f"[({node})-[:HAS_EXPRESSION]->(x:Expression) | properties(x)]"
    return f"{node} {{{', '.join(['.*', f'aspects: {aspects}', f'expressions: {expressions}', *more])}}}"


_MODEL = "MATCH (m:Domain:OsiSemanticModel {id: $id})"
_FIELDS = f"fields: [(n)-[:HAS_COLUMN|USES_COLUMN]->(c:OsiColumn) | {_part('c')}]"
_DATASETS = f"{_MODEL}-[:HAS_TABLE|HAS_QUERY]->(n) RETURN {_part('n', _FIELDS)}"
_METRICS = f"{_MODEL}-[:HAS_METRIC]->(n) RETURN {_part('n')}"
_JOINS = f"""
MATCH (s)<-[:HAS_SOURCE_TABLE]-(n:Join)-[:HAS_TARGET_TABLE]->(t) WHERE n.id STARTS WITH $id + '.'
RETURN {_part("n", "source: s.id", "target: t.id")}
"""


def export_model(connection: Connection, name: str, output: Path | None) -> int:
    """Returns the number of datasets."""
    id = make_id(name)

    def parts(statement: str) -> list[Part]:
        return _in_order([part for (part,) in connection.ask(statement, id=id)])

    found = parts(f"{_MODEL} RETURN {_part('m')}")
    if not found:
        names = [each for (each,) in connection.ask("MATCH (m:OsiSemanticModel) RETURN m.name ORDER BY m.name")]
        raise ProjectError(unknown("model", name, names))
    (model,) = found
    datasets = {part["id"]: _dataset(part) for part in parts(_DATASETS)}
    joins = [part for part in parts(_JOINS) if part["id"] == f"{id}.{make_id(part['name'])}"]
    relationships = [
        _named(part, {"from": datasets[part["source"]]["name"], "to": datasets[part["target"]]["name"]}, *_PAIRS)
        for part in joins
        if {part["source"], part["target"]} <= datasets.keys()
    ]
    metrics = [_named(part, {}) for part in parts(_METRICS)]
    written = _named(model, {}) | {"datasets": list(datasets.values())}
    written |= _present({"relationships": relationships, "metrics": metrics})
    yaml = YAML(typ="safe", pure=True)
    # Under 1.1's rules more texts are quoted, such as NO, so that readers of either version see text.
    yaml.version, yaml.default_flow_style, yaml.width = (1, 1), False, 2**30
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    with opened(output) as file:
        yaml.dump(_present({"version": model.get("osi_version") or None, "semantic_model": [written]}), file)
    return len(datasets)


_PAIRS = ("from_columns", "to_columns")


def _in_order(parts: list[Part]) -> list[Part]:
    return [part for _, part in sorted({part["id"]: part for part in parts}.items())]


def _present(part: Part) -> Part:
    return {key: value for key, value in part.items() if value not in (None, [])}


def _named(part: Part, first: Part, *copied: str) -> Part:
    dialects = [{key: each[key] for key in ("dialect", "expression")} for each in _in_order(part["expressions"])]
    aspects = _in_order(part["aspects"])
    return _present(
        {"name": part.get("name") or part["id"].rpartition(".")[2]}
        | first
        | {key: part.get(key) for key in (*copied, "description")}
        | {
            "expression": {"dialects": dialects} if dialects else None,
            "ai_context": next((_context(each["data"]) for each in aspects if "vendor_name" not in each), None),
            "custom_extensions": [
                {key: each[key] for key in ("vendor_name", "data")} for each in aspects if "vendor_name" in each
            ],
        }
    )


def _dataset(part: Part) -> Part:
    source = part.get("source") or part.get("content")
    keys = {"primary_key": part.get("primary_key"), "unique_keys": json.loads(part.get("unique_keys") or "[]")}
    fields = []
    for field in _in_order(part["fields"]):
        field.setdefault("name", last_name(field["id"], part["id"]))
        is_time = field.get("is_time_dimension")
        fields.append(_named(field, {"dimension": None if is_time is None else {"is_time": is_time}}, "label"))
    return _named(part, {"source": source} | keys) | _present({"fields": fields})


def _context(data: str) -> Any:
    """As an object where that reads back as the same text, which its id depends on."""
    with suppress(ValueError):
        value = json.loads(data, parse_float=lambda number: number if "e" in number.lower() else float(number))
        if isinstance(value, dict) and as_text(value) == data:
            return value
    return data
