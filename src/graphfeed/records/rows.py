"""Derives keys, content hashes, versions and typed values from a producer's raw rows."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from xxhash import xxh3_64_intdigest

from graphfeed import limits
from graphfeed.config.contract import Contract, Field
from graphfeed.records.batches import Batch, Identity, Row
from graphfeed.records.keys import Version, key_texts
from graphfeed.records.types import Typer
from graphfeed.util import epoch
from graphfeed.util.hashing import fingerprint

_encode = msgspec.json.Encoder().encode

LOWEST = -math.inf
"""Stands for a null in the version field of a valid record, which is lower than any other version."""


class TypedRows(NamedTuple):
    columns: list[Any]
    versions: list[Version]
    deleted: frozenset[int]
    reasons: dict[int, str]
    """Why rows are rejected, by index."""


class RowReader:
    def __init__(self, contract: Contract) -> None:
        names = list(contract.fields)
        self._typer = Typer(contract)
        self._version = names.index(contract.version) if contract.version else None
        self.key_fields = contract.key
        self._version_type = contract.fields[contract.version].type if contract.version else None
        self._deleted_when = names.index(contract.deleted_when) if contract.deleted_when else None
        self._key = [names.index(name) for name in contract.key]
        key_fields = {name: contract.fields[name] for name in contract.key}
        self._key_typer = Typer(contract.model_copy(update={"fields": key_fields}))
        written = contract.model_dump(include=set(Contract.model_fields), exclude_defaults=True)
        self.seed = xxh3_64_intdigest(fingerprint(written, names).encode())
        self._paths = [_source_path(name, field) for name, field in contract.fields.items()]

    def identity(self, batch: Batch) -> Identity:
        if batch.identity:
            return batch.identity
        keys, unreadable, unusable = self.keys(batch.rows)
        return Identity(keys, self.hashes(batch), unreadable, unusable)

    def keys(self, rows: list[Row]) -> tuple[list[str], dict[int, str], dict[int, str]]:
        """Each row's key, and by row index, why a key cannot be read and why a readable key is not allowed."""
        columns, unreadable = self._key_typer.convert([[row[index] for row in rows] for index in self._key])
        keys = key_texts(columns)
        unusable = {}
        # A character takes at most four bytes, so most batches need no check of each key.
        if max(map(len, keys)) * 4 > limits.KEY_BYTES or "\0" in "".join(keys):
            for index, key in enumerate(keys):
                if "\0" in key:
                    unusable[index] = "the key holds a NUL character"
                elif len(key.encode()) > limits.KEY_BYTES:
                    unusable[index] = f"the key is over the limit of {limits.KEY_BYTES:,} bytes"
        return keys, unreadable, unusable

    def typed(self, batch: Batch) -> TypedRows:
        """A deleted row needs only its key. A deleted or rejected row without a version gets None, and not LOWEST."""
        columns, reasons = self._typer.convert(zip(*batch.rows, strict=True))
        deleted = batch.deleted
        if self._deleted_when is not None:
            deleted |= {index for index, flag in enumerate(columns[self._deleted_when]) if flag}
        deleted = deleted.difference(batch.broken)
        reasons = {index: reason for index, reason in reasons.items() if index not in deleted} | batch.broken
        if self._version is None:
            return TypedRows(columns, [None] * len(batch.rows), deleted, reasons)
        versions = columns[self._version]
        if None in versions:
            unknown = deleted.union(reasons)
            versions = [LOWEST if each is None and at not in unknown else each for at, each in enumerate(versions)]
        return TypedRows(columns, versions, deleted, reasons)

    def accepts(self, row: Row) -> bool:
        _, reasons = self._typer.convert([value] for value in row)
        _, _, unusable = self.keys([row])
        return not reasons and not unusable

    def hashes(self, batch: Batch) -> list[int]:
        """The definition seeds the hashes, so that all rows are sent again after an edit that changes their meaning."""
        seed = self.seed
        hashes = [xxh3_64_intdigest(text, seed) >> 1 for text in batch.texts or map(_encode, batch.rows)]
        for index in batch.deleted.union(batch.broken):
            hashes[index] ^= 1  # It must differ from an intact row with the same values.
        return hashes

    def show_version(self, version: Version) -> str:
        if version is None or version == LOWEST:
            return "null"
        with suppress(OverflowError, ValueError):
            if self._version_type == "timestamp":
                return epoch.from_micros(int(version)).isoformat()
            if self._version_type == "date":
                return epoch.from_days(int(version)).isoformat()
        return str(version)

    def to_dead_letter(self, row: Row) -> dict[str, Any] | None:
        """The row's values by where each was read, or None if they are too large to store."""
        return dict(zip(self._paths, row, strict=True)) if len(_encode(row)) < limits.MIB // 2 else None

    def from_dead_letter(self, values: Mapping[str, Any] | None) -> Row | None:
        """The row again, or None if the current fields read something that the dead letter does not have."""
        if values is None or not all(path in values for path in self._paths):
            return None
        return [values[path] for path in self._paths]


def _source_path(name: str, field: Field) -> str:
    """Describes what a field reads from the source, so that its value is found again after a rename or a new type."""
    if field.template is not None:
        return f"{field.template} (template)"
    text = field.path or name
    if field.from_:
        text = f"{field.path or ''} (from {field.from_})".strip()
    if field.fields is not None:
        text += "{" + ", ".join(_source_path(*inner) for inner in field.fields.items()) + "}"
    if field.many and not field.split:
        text += "[]"
    if field.markup:
        text += " (markup)"
    return f"{text} (json)" if field.type == "json" else text
