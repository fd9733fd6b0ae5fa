"""Records to message values and back, a batch at a time.

A value is a prefix that names its writer schema, then the Avro body. The prefix is Avro's single-object
header, or Confluent's when the schema is in a registry.
"""

import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

from graphfeed.avro import columnar_decoder, columnar_encoder
from graphfeed.avro.evolution import check_evolution
from graphfeed.avro.schema import Schema, without_annotations
from graphfeed.config.base import ConfigError
from graphfeed.errors import BadRecord, Fenced

SINGLE_OBJECT = b"\xc3\x01"
REGISTERED = b"\x00"

DecodedRecord = dict[str, Any]

_PREFIX = "graphfeed_prefix__"
_RUN = 64
"""Up to this many values, fastavro is as quick. It keeps the interpreter lock for a whole call."""


def single_object_prefix(schema: Schema) -> bytes:
    return SINGLE_OBJECT + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


def prefix_of(value: bytes) -> bytes:
    return value[:5] if value[:1] == REGISTERED else value[:10]


def _run_of(schema: Schema, prefix: bytes) -> Any:
    """The schema of many values laid end to end. One call for a batch is twice as fast as a call for each."""
    head = {"name": _PREFIX, "type": {"type": "fixed", "name": _PREFIX, "size": len(prefix)}}
    plain = without_annotations(schema)
    return fastavro.parse_schema({"type": "array", "items": plain | {"fields": [head, *plain["fields"]]}})


class Encoder:
    def __init__(self, schema: Schema, prefix: bytes) -> None:
        self._schema, self._prefix = without_annotations(schema), prefix

    def encode(self, typed: Sequence[Sequence[Any]]) -> list[bytes]:
        """The values of typed columns, which must already fit the schema."""
        return columnar_encoder.join(columnar_encoder.fields(self._schema, typed), len(typed[0]), self._prefix)


class Decoder:
    """Reads values of any writer schema as records of `schema`. `find` gives a prefix's schema, or raises BadRecord."""

    def __init__(self, schema: Schema, find: Callable[[bytes], Schema]) -> None:
        self._schema = schema
        self._find = find
        self._plain = without_annotations(schema)
        self._runs: dict[bytes, tuple[Any, Any]] = {}

    def decode(self, values: list[bytes]) -> list[DecodedRecord | BadRecord]:
        """Each value's record, or why it has none."""
        if len(values) > _RUN:
            with suppress(BadRecord):
                prefix = self._shared_prefix(values)
                if self._runs[prefix][1] is None and (
                    records := columnar_decoder.read(self._plain, values, len(prefix))
                ):
                    return list(records)
        return [each for start in range(0, len(values), _RUN) for each in self._isolating(values[start : start + _RUN])]

    def _isolating(self, values: list[bytes]) -> list[DecodedRecord | BadRecord]:
        try:
            return self._decode_run(values)
        except BadRecord as error:
            half = len(values) // 2
            return self._isolating(values[:half]) + self._isolating(values[half:]) if half else [error]

    def _shared_prefix(self, values: list[bytes]) -> bytes:
        """The prefix that all the values start with, once its schema is known to be readable."""
        prefix = prefix_of(values[0])
        if not all(map(bytes.startswith, values, repeat(prefix))):
            raise BadRecord("mixed schemas")
        if prefix not in self._runs:
            written = self._find(prefix)
            try:
                check_evolution(written, self._schema, "a message")
            except ConfigError as mistake:
                cure = "start the consumer again with the producer's current file"
                raise Fenced(f"{str(mistake).partition(';')[0]}; {cure}") from None
            reader = _run_of(self._schema, prefix) if written["fields"] != self._schema["fields"] else None
            self._runs[prefix] = _run_of(written, prefix), reader
        return prefix

    def _decode_run(self, values: list[bytes]) -> list[Any]:
        """A damaged value shifts those after it, so each must be found to start with the prefix."""
        prefix = self._shared_prefix(values)
        joined = io.BytesIO(b"".join([*columnar_encoder.longs([len(values)]), *values, b"\0"]))
        try:
            records: Any = fastavro.schemaless_reader(joined, *self._runs[prefix])
        except Exception as error:
            raise BadRecord(f"the message cannot be read with its Avro schema ({type(error).__name__})") from None
        if joined.read(1) or [record.pop(_PREFIX) for record in records] != [prefix] * len(values):
            raise BadRecord("the message is longer or shorter than its Avro schema says")
        return list(records)
