"""Renders a definition as compact YAML, with one line for each field and edge, and with comments."""

import io
from typing import Any

from ruamel.yaml import YAML

_BLOCKS = {"http", "fields", "map", "edges"}
_WIDTH = 118


def render(definition: dict[str, Any], comments: dict[str, str], indent: str = "", in_fields: bool = False) -> str:
    """Each comment goes above its key, and is written even if the key has no value and is left out."""
    lines = []
    for key, value in definition.items():
        if key in comments:
            lines += [f"{indent}# {line}\n" for line in comments[key].splitlines()]
        if value in (None, [], {}):
            continue
        start, inner = f"{indent}{inline(key)}:", indent + "  "
        is_section = not in_fields and isinstance(value, dict) and (key in _BLOCKS or "node" in value)
        if isinstance(value, list) and key in _BLOCKS:
            lines += [f"{start}\n", *(f"{inner}- {inline(item)}\n" for item in value)]
        elif key == "fields" and isinstance(value, dict) and not in_fields:
            fields = {name: _short_form(field) for name, field in value.items()}
            lines += [f"{start}\n", render(fields, {}, inner, in_fields=True)]
        elif isinstance(value, dict) and (is_section or len(start + inline(value)) > _WIDTH):
            lines += [f"{start}\n", render(value, comments, inner)]
        else:
            lines.append(f"{start} {inline(value)}\n")
    return "".join(lines)


def _short_form(field: Any) -> Any:
    """Shorten a field that has only a type to that type's name."""
    if isinstance(field, str):
        return field
    if "fields" in field:
        return field | {"fields": {name: _short_form(inner) for name, inner in field["fields"].items()}}
    return field.get("type", "string") if field.keys() <= {"type"} else field


def inline(value: Any) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.width = True, 10**9
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump({"_": value}, text)
    return text.getvalue().removeprefix("{_: ").removesuffix("}\n")
