"""Which changes to a producer leave its stored messages readable."""

from typing import Any

from graphfeed.avro.schema import Schema, type_name
from graphfeed.config.base import ConfigError, Location

_NEW_TOPIC = "give the producer's file a new name, which starts a new topic, then run `graphfeed replay`"


def check_evolution(stored: Schema, new: Schema, holder: str) -> None:
    """Raise a ConfigError if messages written with `stored`, which `holder` names, would break under `new`."""
    if stored["graphfeed.key"] != new["graphfeed.key"]:
        was = ", ".join(stored["graphfeed.key"])
        raise ConfigError(f"the key is ({was}) in {holder}; keep it, or {_NEW_TOPIC}", "key")
    versions = {stored["graphfeed.version"], new["graphfeed.version"]}
    if len(versions - {None, new.get("graphfeed.former_version")}) > 1:
        raise ConfigError(
            f'the version is "{stored["graphfeed.version"]}" in {holder}; keep it, or {_NEW_TOPIC}', "version"
        )
    _check_fields(stored, new, holder, ())


def _check_fields(stored: Schema, new: Schema, holder: str, at: Location) -> None:
    before = {field["name"]: field["type"] for field in stored["fields"]}
    for field in new["fields"]:
        name = field["name"]
        if name not in before:
            continue
        was, now = type_name(before[name]), type_name(field["type"])
        if now not in (was, was.replace("int", "float")):
            cure = f"add a field under a new name with `path: {name}` and map that, or {_NEW_TOPIC}"
            raise ConfigError(
                f'"{name}" is {was} in {holder}, which cannot be read as {now}; {cure}', *at, "fields", name
            )
        if now.endswith("nested"):
            _check_fields(_inner(before[name]), _inner(field["type"]), holder, (*at, "fields", name))


def _inner(schema: Any) -> Any:
    return schema[-1] if isinstance(schema, list) else schema["items"]
