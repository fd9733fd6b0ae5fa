"""Derives a producer's fields from a pydantic model."""

from collections.abc import Collection, Mapping
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, Union, get_args, get_origin
from uuid import UUID

from pydantic import AnyUrl, AwareDatetime, BaseModel, EmailStr, JsonValue, ValidationError

from graphfeed.config.base import ConfigError
from graphfeed.config.code import resolve

_SCALARS: list[tuple[Any, str]] = [
    (bool, "bool"),
    (int, "int"),
    (float, "float"),
    ((str, UUID, AnyUrl, EmailStr), "string"),
    ((datetime, AwareDatetime), "timestamp"),
    (date, "date"),
    (Decimal, "decimal"),
    (Mapping, "json"),
]


def with_model(data: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Add the fields of a producer's `model` to its definition. Options written under `fields` take precedence."""
    model = resolve(data["model"], folder, "model")
    if not (isinstance(model, type) and issubclass(model, BaseModel)):
        raise ConfigError("`model` must name a subclass of pydantic.BaseModel", "model")
    return data | {"model": model, "fields": _merged(_fields(model, ()), data.get("fields") or {})}


def unwrap(annotation: Any) -> tuple[Any, bool]:
    """The type inside Annotated and Optional, and whether it allows None."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return unwrap(arguments[0])
    if origin is Union and NoneType in arguments:
        others = [each for each in arguments if each is not NoneType]
        return (unwrap(others[0])[0] if len(others) == 1 else annotation), True
    return annotation, annotation is Any


def item_of(kind: Any) -> Any:
    """The type of a collection's items, or None for any other type."""
    origin, arguments = get_origin(kind), get_args(kind)
    is_collection = isinstance(origin, type) and issubclass(origin, Collection) and not issubclass(origin, Mapping)
    return unwrap(arguments[0])[0] if is_collection and arguments[1:] in ((), (...,)) else None


def refusal(error: ValidationError, model: type[BaseModel]) -> str:
    """Say why a record failed validation. Pydantic's own message is not used, because it may quote a value."""
    first = error.errors(include_input=False)[0]
    names = {*model.model_fields, *(field.validation_alias for field in model.model_fields.values() if field.alias)}
    field = f'field "{first["loc"][0]}"' if first["loc"] and first["loc"][0] in names else "the record"
    return f"{field} does not fit the model {model.__name__} ({first['type']}); fix the record, or the model"


def _fields(model: type[BaseModel], parents: tuple[type, ...]) -> dict[str, Any]:
    fields = {}
    for name, info in model.model_fields.items():
        kind, nullable = unwrap(info.annotation)
        item = item_of(kind)
        field = _field(item or kind, (*parents, model))
        if field is None:
            hint = "use str, int, float, bool, datetime, date, Decimal, dict, another model, or a list of one of those"
            raise ConfigError(f"{model.__name__}.{name} has a type that no field can hold; {hint}", "model")
        # A string is never `required`, because that would also reject blank text, which the model accepts.
        required = info.is_required() and not (nullable or item or field.get("type") == "string")
        fields[name] = field | {"many": item is not None, "required": required}
    return fields


def _field(kind: Any, parents: tuple[type, ...]) -> dict[str, Any] | None:
    if kind is Any or kind is JsonValue:
        return {"type": "json"}
    if get_origin(kind) is Literal or (isinstance(kind, type) and issubclass(kind, Enum)):
        kinds = {type(getattr(choice, "value", choice)) for choice in get_args(kind) or kind}
        return _field(kinds.pop(), parents) if len(kinds) == 1 else None
    kind = get_origin(kind) or kind
    if not isinstance(kind, type) or kind in parents:
        return None
    if issubclass(kind, BaseModel):
        return {"fields": _fields(kind, parents)}
    return next(({"type": name} for classes, name in _SCALARS if issubclass(kind, classes)), None)


def _merged(derived: Any, written: Any) -> Any:
    if not (isinstance(derived, dict) and isinstance(written, dict)):
        return written
    return derived | {name: _merged(derived.get(name), value) for name, value in written.items()}
