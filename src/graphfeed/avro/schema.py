"""Derives an Avro schema from a producer's fields."""

from typing import Any

from graphfeed.config.contract import Contract, Field

Schema = dict[str, Any]

_TYPES: dict[str, Any] = {
    "string": "string",
    "int": "long",
    "float": "double",
    "bool": "boolean",
    "timestamp": {"type": "long", "logicalType": "timestamp-micros"},
    "date": {"type": "int", "logicalType": "date"},
    # Avro's own decimal has one fixed scale, so exact decimals travel as text.
    "decimal": {"type": "string", "graphfeed.type": "decimal"},
    "json": {"type": "string", "graphfeed.type": "json"},
}


def schema_of(project: str, producer: str, contract: Contract) -> Schema:
    """Every field but the key has a default, so fields can be added and removed while old messages remain."""
    record = _record(_identifier(producer), contract.fields, contract.key)
    roles = {"graphfeed.key": contract.key, "graphfeed.version": contract.version}
    if contract.former_version:
        roles["graphfeed.former_version"] = contract.former_version
    return {"type": "record", "namespace": f"graphfeed.{_identifier(project)}"} | roles | record


def without_annotations(schema: Any) -> Any:
    """Strip the logical types, so that times are read and written as plain integers. The encoding stays the same."""
    if isinstance(schema, list):
        return [without_annotations(branch) for branch in schema]
    if isinstance(schema, str):
        return schema
    if schema["type"] == "record":
        return schema | {"fields": [field | {"type": without_annotations(field["type"])} for field in schema["fields"]]}
    if schema["type"] == "array":
        return schema | {"items": without_annotations(schema["items"])}
    return schema["type"]


def type_name(schema: Any) -> str:
    """Return the name that a producer's file uses for an Avro type."""
    if isinstance(schema, list):
        return type_name(schema[-1])
    if isinstance(schema, dict) and schema["type"] == "array":
        return f"many {type_name(schema['items'])}"
    return next((name for name, known in _TYPES.items() if known == schema), "nested")


def _identifier(name: str) -> str:
    clashes = name[0].isdigit() or name in ("null", "boolean", "int", "long", "float", "double", "bytes", "string")
    return ("_" if clashes else "") + name.replace("-", "_")


def _record(name: str, fields: dict[str, Field], key: list[str]) -> Schema:
    described: list[Schema] = []
    for field_name, field in fields.items():
        # Record names must be unique. Including the length keeps a_b.c and a.b_c apart.
        nested = f"{name}_{len(field_name)}{field_name}"
        value = _TYPES[field.type] if field.fields is None else _record(nested, field.fields, [])
        if field.many:
            described.append({"name": field_name, "type": {"type": "array", "items": value}, "default": []})
        elif field_name in key:
            described.append({"name": field_name, "type": value})
        else:
            described.append({"name": field_name, "type": ["null", value], "default": None})
    return {"type": "record", "name": name, "fields": described}
