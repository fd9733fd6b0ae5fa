"""The format of message values, and their decoding a batch at a time. columnar_encoder.py writes them.

A value is a prefix that identifies its writer schema, then the Avro body. The prefix is Avro's single-object
header, or Confluent's when the schema is in a registry.
"""

import io
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

from graphfeed.avro import columnar_decoder
from graphfeed.avro.evolution import check_evolution
from graphfeed.avro.schema import Schema, without_annotations
from graphfeed.config.base import ConfigError
from graphfeed.errors import BadRecord, Fenced

SINGLE_OBJECT = b"\xc3\x01"
REGISTERED = b"\x00"

DecodedRecord = dict[str, Any]

_COLUMNAR_ABOVE = 64
"""Up to this many values, fastavro is as fast as the columnar decoder."""


def single_object_prefix(schema: Schema) -> bytes:
    return SINGLE_OBJECT + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


def prefix_of(value: bytes) -> bytes:
    return value[:5] if value[:1] == REGISTERED else value[:10]


def read_avro(data: bytes, writer_schema: Any, reader_schema: Any = None) -> Any:
    """Read one value that must take up all of `data`. Raises BadRecord."""
    body = io.BytesIO(data)
    try:
        value = fastavro.schemaless_reader(body, writer_schema, reader_schema)
    except Exception as error:
        raise BadRecord(f"the message cannot be read with its Avro schema ({type(error).__name__})") from None
    if body.read(1):
        raise BadRecord("the message is longer than its Avro schema says")
    return value


class Decoder:
    """Reads values of any writer schema as records of `schema`. `find` gives a prefix's schema, or raises BadRecord."""

    def __init__(self, schema: Schema, find: Callable[[bytes], Schema]) -> None:
        self._schema, self._find = schema, find
        self._plain = without_annotations(schema)
        self._parsed: dict[bytes, tuple[Any, Any]] = {}

    def decode(self, values: list[bytes]) -> list[DecodedRecord | BadRecord]:
        """Return each value's record, or the reason why it has none."""
        if len(values) > _COLUMNAR_ABOVE and (records := self._decode_columns(values)):
            return list(records)
        return list(map(self._decode_one, values))

    def _decode_columns(self, values: list[bytes]) -> list[DecodedRecord] | None:
        """Use the columnar decoder if every value was written with the current fields."""
        prefix = prefix_of(values[0])
        with suppress(BadRecord):
            if all(value.startswith(prefix) for value in values) and self._schemas(prefix)[1] is None:
                return columnar_decoder.read(self._plain, values, len(prefix))
        return None

    def _decode_one(self, value: bytes) -> Any:
        prefix = prefix_of(value)
        try:
            return read_avro(value[len(prefix) :], *self._schemas(prefix))
        except BadRecord as error:
            return error

    def _schemas(self, prefix: bytes) -> tuple[Any, Any]:
        """Return the parsed writer schema, and the reader schema or None if their fields are the same."""
        if prefix not in self._parsed:
            written = self._find(prefix)
            try:
                check_evolution(written, self._schema, "a message")
            except ConfigError as error:
                hint = "start the consumer again with the producer's current file"
                raise Fenced(f"{str(error).partition(';')[0]}; {hint}") from None
            reader = fastavro.parse_schema(self._plain) if written["fields"] != self._schema["fields"] else None
            self._parsed[prefix] = fastavro.parse_schema(without_annotations(written)), reader
        return self._parsed[prefix]
