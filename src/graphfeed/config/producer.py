"""A file in producers/: where records come from, and what they are."""

from typing import Literal, Self

from pydantic import Field as Described
from pydantic import field_validator, model_validator

from graphfeed.config.base import ConfigError, Duration
from graphfeed.config.consumer import Function
from graphfeed.config.contract import Contract
from graphfeed.config.http import Http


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
