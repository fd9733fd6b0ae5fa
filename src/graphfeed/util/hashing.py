"""Stable hashes. They are stored, so changing one changes a stored format."""

import base64
from typing import Any

import msgspec
from xxhash import xxh3_64_digest


def fingerprint(*values: Any) -> str:
    """An 11-character hash of JSON-like values. Of a function or class, only the name is hashed."""
    encoded = msgspec.json.encode(values, order="deterministic", enc_hook=_name_of)
    return base64.urlsafe_b64encode(xxh3_64_digest(encoded)).decode().rstrip("=")


def _name_of(value: Any) -> str:
    return str(value) if hasattr(value, "__fspath__") else getattr(value, "__qualname__", type(value).__qualname__)
