"""JSON Schemas of the project files, for editors."""

import json
from typing import Any

from pydantic import BaseModel

from graphfeed.config.consumer import Consumer
from graphfeed.config.producer import Producer
from graphfeed.config.settings import Settings

FOLDER = ".schemas"

_MODELS: dict[str, type[BaseModel]] = {"project": Settings, "producer": Producer, "consumer": Consumer}
_VARIABLE = {"type": "string", "pattern": r"\$\{.+\}"}


def editor_schema(kind: str) -> dict[str, Any]:
    """The model's schema, with the short forms and variables that are resolved before validation."""
    schema: dict[str, Any] = _with_variables(_MODELS[kind].model_json_schema())
    if kind == "producer":
        parts = schema["$defs"]
        parts["Field"] = {"anyOf": [parts["Field"]["properties"]["type"], parts["Field"], {"type": "null"}]}
        parts["Paginate"] = {"anyOf": [{"const": "link_header"}, parts["Paginate"]]}
    return {"$schema": "http://json-schema.org/draft-07/schema#"} | schema


def schema_files() -> dict[str, str]:
    return {f"{FOLDER}/{kind}.json": json.dumps(editor_schema(kind), indent=2) + "\n" for kind in _MODELS}


def pointer(file: str) -> str:
    """The first line of a project file, which tells the YAML language server where its schema is."""
    side = file.rpartition("/")[0]
    schema = f"../{FOLDER}/{side.removesuffix('s')}" if side else f"{FOLDER}/project"
    return f"# yaml-language-server: $schema={schema}.json\n"


def _with_variables(schema: Any) -> Any:
    """Allow "${NAME}" wherever the schema asks for a number, a boolean or one of several choices."""
    if isinstance(schema, list):
        return [_with_variables(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if schema.get("type") in ("integer", "number", "boolean") or isinstance(schema.get("enum"), list):
        description = {"description": schema["description"]} if "description" in schema else {}
        return {"anyOf": [schema, _VARIABLE]} | description
    return {name: _with_variables(item) for name, item in schema.items()}
