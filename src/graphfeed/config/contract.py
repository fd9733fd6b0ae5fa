"""The part of a producer that consumers rely on: its fields, key and version."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ValidationInfo, WithJsonSchema, field_validator, model_validator
from pydantic import Field as Described

from graphfeed.config.base import ConfigError, Model, Names, unknown
lazy from graphfeed.config.models import with_model

FieldType = Literal["string", "int", "float", "bool", "timestamp", "date", "decimal", "json"]

_TYPE_SUGGESTIONS = {"datetime": "timestamp", "time": "timestamp", "text": "string", "number": "float", "long": "int"}
NUMBER_TYPES = ("int", "float", "decimal")
_OPTION_TYPES = {"format": ("timestamp", "date"), "markup": ("string",), "decimal_mark": NUMBER_TYPES}

TEMPLATE_FIELD = re.compile(r"\{\{\s*([^{}]*?)\s*\}\}")

EPOCH_UNITS = {"seconds": 1_000_000, "millis": 1000, "micros": 1}
"""The time formats that count from 1970, and the microseconds in one of each."""


def _check_pattern(pattern: str) -> None:
    try:
        read = datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(pattern), pattern)
    except ValueError, re.error:
        read = None
    if read is None or read.year != 2001:
        hint = f'a strptime pattern with a year, such as "%d/%m/%Y", or one of: {", ".join(EPOCH_UNITS)}'
        raise ConfigError(f'"{pattern}" is not a time format; use {hint}', "format")


def _check_names(fields: dict[str, Field]) -> None:
    for name in fields:
        if not (name.isascii() and name.isidentifier()):
            hint = "use letters, digits and _, and put the source's own name in `path`"
            raise ConfigError(f'"{name}" cannot name an Avro field; {hint}', "fields", name)


def _is_unset(value: Any) -> bool:
    """A dump of the fields is hashed and stored, so a newer option must be left out of it while unused."""
    return value is None


class Field(Model):
    type: FieldType = "string"
    path: str | None = Described(None, description="Where the value is in a record. Default: the field's name.")
    from_: str | None = Described(
        None, alias="from", exclude_if=_is_unset, description="A name from `each`, where `path` then starts."
    )
    template: str | None = Described(
        None, exclude_if=_is_unset, description="Text in which each {{field}} stands for that field's value."
    )
    many: bool = Described(False, description="The value is a list.")
    required: bool = Described(False, description="Reject a record that lacks the value.")
    fields: dict[str, Field] | None = Described(None, description="The fields of a nested object.")
    format: str | None = Described(None, description="Of a time: a strptime pattern, seconds, millis or micros.")
    split: str | None = Described(None, min_length=1, description="Split the text at this separator. Implies `many`.")
    markup: bool = Described(False, description="Keep the tags inside an XML element.")
    decimal_mark: Literal[".", ","] | None = Described(None, description="Also allows thousands separators.")
    nulls: Names = Described([], description="Texts that mean no value, such as N/A.")

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, data: Any) -> Any:
        """Accept `name:` and `name: int` as short forms of `name: {type: ...}`."""
        if isinstance(data, str):
            data = {"type": data}
        if not isinstance(data, dict):
            return {} if data is None else data
        name = data.get("type", "string")
        if suggestion := _TYPE_SUGGESTIONS.get(str(name)):
            raise ConfigError(f'unknown type "{name}"; did you mean "{suggestion}"?', "type")
        if name not in get_args(FieldType):
            raise ConfigError(unknown("type", name, get_args(FieldType)), "type")
        return {"many": True} | data if data.get("split") else data

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.fields is not None:
            _check_names(self.fields)
            if not self.fields:
                raise ConfigError("a nested object needs at least one field", "fields")
            if self.type != "string" or self.split or self.markup or self.nulls:
                raise ConfigError("a nested object takes only `path`, `many` and `required` beside `fields`", "fields")
            for name, inner in self.fields.items():
                if inner.from_ is not None or inner.template is not None:
                    message = "`from` and `template` are not for the fields of a nested object; move this to the top"
                    raise ConfigError(message, "fields", name)
        if self.template is not None and (self.path or self.from_ or self.fields or self.markup):
            raise ConfigError("`template` gives the value, so remove `path`, `from`, `fields` and `markup`", "template")
        for option, types in _OPTION_TYPES.items():
            if getattr(self, option) and self.type not in types:
                raise ConfigError(f"`{option}` needs a field of type {' or '.join(types)}", option)
        if self.split and not self.many:
            raise ConfigError("`split` makes a list; remove `many: false`", "many")
        if self.format is not None and self.format not in EPOCH_UNITS:
            _check_pattern(self.format)
        return self


def scalar_fields(fields: dict[str, Field]) -> Iterator[Field]:
    """The fields that are not nested objects, at any depth."""
    for field in fields.values():
        if field.fields:
            yield from scalar_fields(field.fields)
        else:
            yield field


class Contract(Model):
    key: Names = Described(min_length=1, description="The field, or fields, that identify a record.")
    version: str | None = Described(None, description="The field that rises when a record changes.")
    former_version: str | None = Described(
        None, description="The field that was the `version` of stored messages. Today's versions are all higher."
    )
    deleted_when: str | None = Described(None, description="The field whose true value deletes the record.")
    timezone: str = Described("UTC", description="For times that have no zone of their own.")
    decimal_mark: Literal[".", ","] | None = Described(None, description="The default for all number fields.")
    model: Annotated[type[BaseModel], WithJsonSchema({"type": "string"})] | None = Described(
        None, exclude=True, description="A pydantic model that gives the fields, as module:Class."
    )
    fields: dict[str, Field] = {}

    @model_validator(mode="before")
    @classmethod
    def _fields_of_model(cls, data: Any, info: ValidationInfo) -> Any:
        """Take the fields from `model`, which is imported from the project's folder (the validation context)."""
        if not isinstance(data, dict) or data.get("model") is None:
            return data
        return with_model(data, info.context or Path())

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except KeyError, ValueError, OSError:
            raise ValueError(f'unknown time zone "{name}"; use a name such as Europe/Berlin') from None
        return name

    @model_validator(mode="after")
    def _check_special_fields(self) -> Self:
        if not self.fields:
            raise ConfigError("`fields` is missing; add it, or name a pydantic `model`", "fields")
        _check_names(self.fields)
        self._check_templates()
        for name in self.key:
            self._check_scalar("key", name, ("string", "int", "date", "timestamp", "decimal"))
        if self.version:
            self._check_scalar("version", self.version, ("int", "float", "timestamp", "date"))
        if self.deleted_when:
            self._check_scalar("deleted_when", self.deleted_when, ("bool", "timestamp", "date"))
        if self.former_version and not self.version:
            raise ConfigError("`former_version` needs a `version` that takes its place", "former_version")
        return self

    @model_validator(mode="after")
    def _apply_default_decimal_mark(self) -> Self:
        for field in scalar_fields(self.fields):
            if self.decimal_mark and field.type in NUMBER_TYPES and field.decimal_mark is None:
                field.decimal_mark = self.decimal_mark
        return self

    def _check_templates(self) -> None:
        for name, field in self.fields.items():
            for used in TEMPLATE_FIELD.findall(field.template or ""):
                source = self.fields.get(used)
                if source is None:
                    raise ConfigError(unknown("field", used, self.fields), "fields", name, "template")
                if source.many or source.fields or source.template is not None:
                    cause = f'a template takes single values from the source, and "{used}" is none'
                    raise ConfigError(f"{cause}; name another field", "fields", name, "template")
            if name in self.key and field.template is not None and not TEMPLATE_FIELD.search(field.template):
                hint = "name a {{field}} in it"
                raise ConfigError(f"a key cannot be fixed text; {hint}", "fields", name, "template")

    def _check_scalar(self, role: str, name: str, types: tuple[str, ...]) -> None:
        field = self.fields.get(name)
        if field is None:
            raise ConfigError(unknown("field", name, self.fields), role)
        if field.many or field.fields or field.type not in types:
            raise ConfigError(f'`{role}` needs one value of type {" or ".join(types)}; give "{name}" such a type', role)
