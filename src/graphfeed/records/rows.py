"""What a producer makes of raw rows before it asks what has been sent: keys, hashes and typed values."""

import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import compress, count
from typing import Any, NamedTuple

import msgspec
from xxhash import xxh3_64_intdigest

from graphfeed import limits
from graphfeed.config.contract import Contract, Field
from graphfeed.records.batches import Batch, Identity, Row
from graphfeed.records.keys import Version, key_texts
from graphfeed.records.types import Typer
from graphfeed.util.hashing import fingerprint

_encode = msgspec.json.Encoder().encode
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

LOWEST = -math.inf
"""The version of a good record that has none, where others do."""


class Typed(NamedTuple):
    columns: list[Any]
    versions: list[Version]
    deleted: frozenset[int]
    reasons: dict[int, str]
    """Why rows are rejected, by index."""


class RowReader:
    """How one producer's rows are read."""

    def __init__(self, contract: Contract) -> None:
        names = list(contract.fields)
        self.typer = Typer(contract)
        self._version = names.index(contract.version) if contract.version else None
        self.key_fields = contract.key
        self._version_type = contract.fields[contract.version].type if contract.version else None
        self._deleted_when = names.index(contract.deleted_when) if contract.deleted_when else None
        self._key = [names.index(name) for name in contract.key]
        self._key_typer = Typer(
            contract.model_copy(update={"fields": {key: contract.fields[key] for key in contract.key}})
        )
        written = contract.model_dump(include=set(Contract.model_fields), exclude_defaults=True)
        self.seed = xxh3_64_intdigest(fingerprint(written, names).encode())
        self._origins = [_origin(name, field) for name, field in contract.fields.items()]

    def identity(self, batch: Batch) -> Identity:
        if batch.identity:
            return batch.identity
        keys, unreadable, unusable = self.keys(batch.rows)
        return Identity(keys, self.hashes(batch), unreadable, unusable)

    def keys(self, rows: list[Row]) -> tuple[list[str], dict[int, str], dict[int, str]]:
        """Each row's key; why some keys cannot be read; why others, though read, cannot be used."""
        columns, unreadable = self._key_typer.convert([[row[index] for row in rows] for index in self._key])
        keys = key_texts(columns)
        unusable = {}
        if max(map(len, keys)) * 4 > limits.KEY_BYTES or "\0" in "".join(keys):
            for index, key in enumerate(keys):
                if "\0" in key:
                    unusable[index] = "the key holds a NUL character"
                elif len(key.encode()) > limits.KEY_BYTES:
                    unusable[index] = f"the key is over the limit of {limits.KEY_BYTES:,} bytes"
        return keys, unreadable, unusable

    def typed(self, batch: Batch) -> Typed:
        """A deleted row needs only its key. One that is deleted or rejected and has no version counts as newest."""
        columns, reasons = self.typer.convert(zip(*batch.rows, strict=True))
        flags = () if self._deleted_when is None else columns[self._deleted_when]
        deleted = batch.deleted.union(compress(count(), flags)).difference(batch.broken)
        reasons = {index: reason for index, reason in reasons.items() if index not in deleted} | batch.broken
        if self._version is None:
            return Typed(columns, [None] * len(batch.rows), deleted, reasons)
        versions = columns[self._version]
        if not all(versions) and None in versions:
            unknown = deleted.union(reasons)
            versions = [LOWEST if each is None and at not in unknown else each for at, each in enumerate(versions)]
        return Typed(columns, versions, deleted, reasons)

    def hashes(self, batch: Batch) -> list[int]:
        """The definition seeds each hash, so an edit that changes what rows mean sends them all again."""
        seed = self.seed
        hashes = [xxh3_64_intdigest(text, seed) >> 1 for text in batch.texts or map(_encode, batch.rows)]
        for index in batch.deleted.union(batch.broken):
            hashes[index] ^= 1
        return hashes

    def show_version(self, version: Version) -> str:
        if version is None or version == LOWEST:
            return "null"
        with suppress(OverflowError):
            if self._version_type == "timestamp":
                return (_EPOCH + timedelta(microseconds=version)).isoformat()
            if self._version_type == "date":
                return (_EPOCH + timedelta(days=version)).date().isoformat()
        return str(version)

    def keep(self, row: Row) -> dict[str, Any] | None:
        """A row for a dead letter, or None if it is too large."""
        return dict(zip(self._origins, row, strict=True)) if len(_encode(row)) < limits.MIB // 2 else None

    def restore(self, kept: Mapping[str, Any] | None) -> Row | None:
        """The row back from a dead letter, or None if today's fields read something that it does not hold."""
        if kept is None or not all(origin in kept for origin in self._origins):
            return None
        return [kept[origin] for origin in self._origins]


def _origin(name: str, field: Field) -> str:
    """Names what a field takes from the source, whatever it is called and however it is typed."""
    text = field.path or name
    if field.fields is not None:
        text += f"{{{', '.join(_origin(*each) for each in field.fields.items())}}}"
    return (
        text + "[]" * (field.many and not field.split) + " (markup)" * field.markup + " (json)" * (field.type == "json")
    )
