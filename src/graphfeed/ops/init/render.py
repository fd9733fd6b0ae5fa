"""Definitions as YAML that a person would write: one line for each field and edge, and comments."""

import io
from typing import Any

from ruamel.yaml import YAML

_BLOCKS = {"http", "fields", "map", "edges"}
_WIDTH = 118


def render(definition: dict[str, Any], comments: dict[str, str], indent: str = "", block: bool = False) -> str:
    """`comments` go above the keys that they name, or in their place if these have no value."""
    lines = []
    for key, value in definition.items():
        if key in comments:
            lines += [f"{indent}# {line}\n" for line in comments[key].splitlines()]
        if value in (None, [], {}):
            continue
        start, inner = f"{indent}{inline(key)}:", indent + "  "
        if isinstance(value, list) and key in _BLOCKS:
            lines += [f"{start}\n", *(f"{inner}- {inline(item)}\n" for item in value)]
        elif key == "fields" and isinstance(value, dict) and not block:
            fields = {name: _field(field) for name, field in value.items()}
            lines += [f"{start}\n", render(fields, {}, inner, block=True)]
        elif isinstance(value, dict) and (
            len(start + inline(value)) > _WIDTH or (not block and (key in _BLOCKS or "node" in value))
        ):
            lines += [f"{start}\n", render(value, comments, inner)]
        else:
            lines.append(f"{start} {inline(value)}\n")
    return "".join(lines)


def _field(field: Any) -> Any:
    if isinstance(field, str):
        return field
    if "fields" in field:
        return field | {"fields": {name: _field(inner) for name, inner in field["fields"].items()}}
    return field.get("type", "string") if field.keys() <= {"type"} else field


def inline(value: Any) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.width = True, 10**9
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump({"_": value}, text)
    return text.getvalue().removeprefix("{_: ").removesuffix("}\n")
