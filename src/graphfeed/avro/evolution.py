"""Checks that a change to a producer leaves its stored messages readable."""

from typing import Any

from graphfeed.avro.schema import Schema, type_name
from graphfeed.config.base import ConfigError, Location

_NEW_TOPIC = "give the producer's file a new name, which starts a new topic, then run `graphfeed replay`"


def check_evolution(stored: Schema, new: Schema, stored_in: str) -> None:
    """Raise ConfigError if `new` cannot read messages written with `stored`. The error says `stored_in` for where."""
    if stored["graphfeed.key"] != new["graphfeed.key"]:
        was = ", ".join(stored["graphfeed.key"])
        raise ConfigError(f"the key is ({was}) in {stored_in}; keep it, or {_NEW_TOPIC}", "key")
    versions = {stored["graphfeed.version"], new["graphfeed.version"]}
    if len(versions - {None, new.get("graphfeed.former_version")}) > 1:
        was = stored["graphfeed.version"]
        raise ConfigError(f'the version is "{was}" in {stored_in}; keep it, or {_NEW_TOPIC}', "version")
    _check_fields(stored, new, stored_in, ())


def _check_fields(stored: Schema, new: Schema, stored_in: str, at: Location) -> None:
    before = {field["name"]: field["type"] for field in stored["fields"]}
    for field in new["fields"]:
        name, place = field["name"], (*at, "fields", field["name"])
        if name not in before:
            continue
        was, now = type_name(before[name]), type_name(field["type"])
        if now not in (was, was.replace("int", "float")):
            hint = f"add a field under a new name with `path: {name}` and map that, or {_NEW_TOPIC}"
            raise ConfigError(f'"{name}" is {was} in {stored_in}, which cannot be read as {now}; {hint}', *place)
        if now.endswith("nested"):
            _check_fields(_inner(before[name]), _inner(field["type"]), stored_in, place)


def _inner(schema: Any) -> Any:
    """Return the record type inside a nullable union or an array."""
    return schema[-1] if isinstance(schema, list) else schema["items"]
