"""Stable hashes. They are stored, so changing one changes a stored format."""

import base64
from typing import Any

import msgspec
from xxhash import xxh3_64_digest

_encode = msgspec.json.Encoder(order="deterministic", enc_hook=lambda value: _name_of(value)).encode


def fingerprint(*values: Any) -> str:
    """Eleven characters that stand for JSON-like values. A function or class counts by its name."""
    return base64.urlsafe_b64encode(xxh3_64_digest(_encode(values))).decode().rstrip("=")


def _name_of(value: Any) -> str:
    return str(value) if hasattr(value, "__fspath__") else getattr(value, "__qualname__", type(value).__qualname__)
