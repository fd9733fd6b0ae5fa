"""A file in producers/: where records come from, and what they are."""

from typing import Literal, Self

from pydantic import Field as Described
from pydantic import field_validator, model_validator

from graphfeed.config.base import ConfigError, Duration, unknown
from graphfeed.config.consumer import Function
from graphfeed.config.contract import Contract, Field
from graphfeed.config.http import Http

DeleteGuard = Literal["keep", "close", "off"]


class Producer(Contract):
    http: Http | None = None
    file: str | None = Described(None, description="A path, a glob or a folder.")
    topic: str | None = Described(None, description="A Kafka topic that something else writes.")
    python: Function | None = Described(None, description="A source written in Python, as module:function.")
    options: dict[str, object] = Described({}, description="Keyword arguments for the `python` source.")
    format: Literal["json", "jsonl", "xml", "csv", "yaml"] | None = None
    records: str | None = Described(None, description="The path to the records in a document.")
    namespaces: dict[str, str] = Described({}, description="The prefixes that XML paths use, and their URIs.")
    dtd: str | None = Described(None, description="A local DTD that defines the XML's entities.")
    encoding: str | None = Described(None, description="Default: UTF-8, or what an XML document declares.")
    delimiter: str | None = Described(None, pattern=r'^[^"\r\n]$', description="What separates a CSV's cells.")
    quoting: bool | None = Described(None, description="Whether a CSV's quotes enclose cells, or are plain text.")
    every: Duration = Described(60, description="The time between polls. Default for a `topic`: 250ms.")
    delete_missing: bool = Described(False, description="Delete what a full read no longer lists.")
    delete_guard: DeleteGuard = Described(
        "keep", description="If a read lacks very many records: keep them, keep them without grants, or delete them."
    )

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except LookupError, ValueError:
            raise ValueError(f'unknown encoding "{name}"; use a name such as cp1252, latin-1 or utf-16') from None
        return name

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if [self.http, self.file, self.topic, self.python].count(None) != 3:
            raise ConfigError("a producer needs exactly one of `http`, `file`, `topic` and `python`")
        if self.options and self.python is None:
            raise ConfigError("`options` are for a `python` source; remove them", "options")
        if self.topic is not None and "every" not in self.model_fields_set:
            self.every = 0.25
        return self

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.delete_guard != "keep" and not self.delete_missing:
            raise ConfigError("`delete_guard` is for `delete_missing`; add that, or remove this", "delete_guard")
        each = self.http.each if self.http else {}
        for name, field in self.fields.items():
            at = ("fields", name)
            if field.template is not None and name in self.key and not (self.http or self.file):
                cause = "a delete from this source may lack the fields that a template needs"
                raise ConfigError(f"{cause}; list those fields in `key` instead", *at, "template")
            if field.from_ is None:
                continue
            if not each:
                raise ConfigError("`from` takes a name from `http.each`, and this producer has none", *at, "from")
            if field.from_ not in each:
                raise ConfigError(unknown("name from `each`", field.from_, each), *at, "from")
            if isinstance(each[field.from_], list) and (field.path or field.fields):
                raise ConfigError(f'"{field.from_}" lists plain values; remove `path` and `fields`', *at, "from")
        if all(field.from_ or field.template is not None for field in self.fields.values()):
            raise ConfigError("no field reads the record itself; add one without `from` and `template`", "fields")
        return self

    def reading(self, fields: dict[str, Field], key: list[str]) -> Producer:
        """A copy for a reader that is to give only these fields."""
        special: dict[str, None] = {}
        for role in ("version", "deleted_when"):
            if getattr(self, role) not in fields:
                special[role] = None
        return self.model_copy(update={"fields": fields, "key": key, **special})
