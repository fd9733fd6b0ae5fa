"""Rebuilds one OSI semantic model from the graph. Its parts come in the order of their ids."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from graphfeed.catalog.folder_export import keyed_by_id
from graphfeed.catalog.ids import make_id
from graphfeed.catalog.osi_models import as_text
from graphfeed.config.base import unknown
from graphfeed.errors import ProjectError
from graphfeed.graph.model.inspection import Inspector, Neighbour
from graphfeed.ops.export import opened

Part = dict[str, Any]

_PAIRS = ("from_columns", "to_columns")


class _Model:
    """Reads the parts of one model, by following the edges from its Domain node."""

    def __init__(self, graph: Inspector, id: str) -> None:
        self._graph, self._id = graph, id

    def part(self, label: str, properties: Part) -> Part:
        """A node's properties, with its neighbours, its expressions, and those of its aspects that are this model's."""
        neighbours = self._graph.neighbours(keyed_by_id(label), properties["id"])
        # An aspect's id is that of its model, a dot, and a hash.
        aspects = [each for each in _targets(neighbours, "HAS_ASPECT") if each["id"].rpartition(".")[0] == self._id]
        expressions = _targets(neighbours, "HAS_EXPRESSION")
        return properties | {"neighbours": neighbours, "aspects": aspects, "expressions": expressions}

    def parts(self, owner: Part, label: str, *edge_types: str, with_label: str | None = None) -> list[Part]:
        neighbours = [each for each in owner["neighbours"] if (with_label or label) in each.labels]
        return [self.part(label, each) for each in _in_order(_targets(neighbours, *edge_types))]

    def datasets(self, model: Part) -> list[Part]:
        datasets = _in_order(self.parts(model, "Table", "HAS_TABLE") + self.parts(model, "Query", "HAS_QUERY"))
        for dataset in datasets:
            dataset["fields"] = self.parts(dataset, "Column", "HAS_COLUMN", "USES_COLUMN", with_label="OsiColumn")
        return datasets

    def joins(self, datasets: list[Part]) -> list[Part]:
        """The joins of this model that start at one of the datasets. Each gets the ids of its two ends."""
        joins = []
        for dataset in datasets:
            for each in dataset["neighbours"]:
                join = each.properties
                is_join = each.edge_type == "HAS_SOURCE_TABLE" and "Join" in each.labels and "name" in join
                if is_join and join.get("id") == f"{self._id}.{make_id(join['name'])}":
                    part = self.part("Join", join)
                    for target in _targets(part["neighbours"], "HAS_TARGET_TABLE"):
                        joins.append(part | {"source": dataset["id"], "target": target["id"]})
        return _in_order(joins)


def _targets(neighbours: list[Neighbour], *edge_types: str) -> list[Part]:
    """A node without an id is a user's, and is left out."""
    found = [each.properties for each in neighbours if each.outgoing and each.edge_type in edge_types]
    return [properties for properties in found if "id" in properties]


def export_model(graph: Inspector, name: str, output: Path | None) -> int:
    """Returns the number of datasets."""
    reader = _Model(graph, make_id(name))
    found = [node for node in graph.nodes(keyed_by_id("Domain"), make_id(name)) if "OsiSemanticModel" in node.labels]
    if not found:
        raise ProjectError(unknown("model", name, [row[0] for row in graph.rows("OsiSemanticModel", ["name"], "name")]))
    model = reader.part("Domain", found[0].properties)
    parts = reader.datasets(model)
    datasets = {part["id"]: _dataset(part) for part in parts}
    relationships = [
        _named(part, {"from": datasets[part["source"]]["name"], "to": datasets[part["target"]]["name"]}, *_PAIRS)
        for part in reader.joins(parts)
        if part["target"] in datasets
    ]
    metrics = [_named(part, {}) for part in reader.parts(model, "Metric", "HAS_METRIC")]
    written = _named(model, {}) | {"datasets": list(datasets.values())}
    written |= _present({"relationships": relationships, "metrics": metrics})
    yaml = YAML(typ="safe", pure=True)
    # YAML 1.1 quotes more texts, such as NO, so that readers of either version take them as text.
    yaml.version, yaml.default_flow_style, yaml.width = (1, 1), False, 2**30
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    with opened(output) as file:
        yaml.dump(_present({"version": model.get("osi_version") or None, "semantic_model": [written]}), file)
    return len(datasets)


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
        field.setdefault("name", field["id"].removeprefix(f"{part['id']}."))
        is_time = field.get("is_time_dimension")
        fields.append(_named(field, {"dimension": None if is_time is None else {"is_time": is_time}}, "label"))
    return _named(part, {"source": source} | keys) | _present({"fields": fields})


def _context(data: str) -> Any:
    """Returns the JSON as an object if that is read back as the same text, because the aspect's id depends on it."""
    with suppress(ValueError):
        value = json.loads(data, parse_float=lambda number: number if "e" in number.lower() else float(number))
        if isinstance(value, dict) and as_text(value) == data:
            return value
    return data
