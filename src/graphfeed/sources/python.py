"""A source written in Python: a generator of records and positions."""

import inspect
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from pydantic import BaseModel, TypeAdapter, ValidationError

from graphfeed import limits
from graphfeed.config.base import ConfigError, unknown
from graphfeed.config.code import describe, name_of, resolve
from graphfeed.config.models import refusal, unwrap
from graphfeed.config.producer import Producer
from graphfeed.errors import GraphfeedError, SourceError, Stopped
from graphfeed.formats.objects import Objects
from graphfeed.records import batches
from graphfeed.records.batches import Batch, Read

_BATCH_RECORDS = 2000
_BATCH_BYTES = 2 * limits.MIB
_BATCH_SECONDS = 0.2
_PAUSE_SECONDS = 0.004
_FROM_TEXT = {kind.__name__: kind for kind in (int, float, bool, Path)}


@dataclass(frozen=True, slots=True)
class Position:
    """Yield this after some records. Once they are stored, the next read gets `value`, which is JSON, as `position`."""

    value: Any


@dataclass(frozen=True, slots=True)
class Record:
    """A record with more to say: its place in the source, for dead letters, or that it was deleted."""

    value: Mapping[str, Any] | BaseModel
    place: str | None = None
    deleted: bool = False
    """Then `value` needs only its key, and its version if the producer has one."""


class PythonSource:
    def __init__(self, producer: Producer, folder: Path, where: str, stop: threading.Event) -> None:
        assert producer.python is not None
        for key in sorted(producer.model_fields_set & {"format", "records", "namespaces", "dtd", "encoding"}):
            raise ConfigError(f"a `python` source yields its records ready, so it takes no `{key}`; remove it", key)
        self._function = resolve(producer.python, folder, "python")
        self._name, self._where, self._stop = name_of(self._function), where, stop
        self._options = _options(self._function, producer.options, folder)
        self._resumes = "position" in inspect.signature(self._function).parameters
        self._model, self._reads_all = producer.model, producer.delete_missing
        self._key = producer.key
        self._objects = Objects(producer, where)

    def read(self, position: batches.Position | None) -> Read:
        start = None if self._reads_all or position is None else msgspec.to_builtins(position.get("cursor"))
        return Read(self._batches(start), complete=self._reads_all)

    def close(self) -> None:
        """The generator holds what a read needs, and is closed with it."""

    def _batches(self, start: Any) -> Iterator[Batch]:
        """A source that has paused leaves time to spare, so its next position ends the batch at once."""
        held, count, room, paused = _Held(), 0, 8, False
        began = heard = time.monotonic()
        try:
            for item in self._items(start):
                if self._stop.is_set():
                    raise Stopped
                now = time.monotonic()
                paused, heard = paused or now - heard > _PAUSE_SECONDS, now
                if type(item) is Position:
                    held.position = self._position(item.value)
                else:
                    count += 1
                    self._add(held, item, count)
                if len(held.records) >= room or now - began > _BATCH_SECONDS or (paused and type(item) is Position):
                    batch, held = held.batch(self._objects), _Held()
                    size = len(msgspec.json.encode(batch.rows))
                    room = max(1, min(_BATCH_RECORDS, 8 * room, _BATCH_BYTES * (len(batch.rows) or room) // size))
                    yield batch
                    began = heard = time.monotonic()
                    paused = paused and type(item) is not Position
        except SourceError:
            yield held.batch(self._objects)
            raise
        yield held.batch(self._objects)

    def _items(self, start: Any) -> Iterator[Any]:
        try:
            yield from self._function(**self._options, **({"position": start} if self._resumes else {}))
        except Stopped:
            raise
        except GraphfeedError as error:
            raise SourceError(f"{self._where}: {error}") from None
        except (Exception, SystemExit) as error:
            cure = "mend it, or call it yourself to see the message"
            raise SourceError(f"{self._where}: the source {self._name} raised {describe(error)}; {cure}") from None

    def _position(self, value: Any) -> batches.Position:
        try:
            stored = msgspec.json.decode(msgspec.json.encode(value))
            if stored == value:
                return {"cursor": stored}
        except (TypeError, ValueError, OverflowError, RecursionError):
            pass
        cure = "use text, numbers, lists and dicts, and give a time as its isoformat()"
        raise SourceError(f"{self._where}: {self._name} yielded a position that JSON cannot hold as it is; {cure}")

    def _add(self, held: "_Held", item: Any, number: int) -> None:
        index, place, model = len(held.records), None, self._model
        if type(item) is Record:
            if item.deleted:
                held.deleted.add(index)
                model = None
            item, place = item.value, item.place
        record: dict[str, Any] = {}
        try:
            if isinstance(item, dict | Mapping):
                record = dict(item)
                if model:
                    item = model.model_validate(record, by_name=True)
            elif not isinstance(item, BaseModel):
                held.broken[index] = (
                    f"expected a dict or a pydantic model, but the source yielded {type(item).__name__}"
                )
            if isinstance(item, BaseModel):
                record = item.model_dump(mode="json", by_alias=False, warnings=False)
        except Exception as error:
            refused = refusal(error, model) if model and isinstance(error, ValidationError) else None
            held.broken[index] = refused or f"the record's model raised {describe(error)}"
            record = record or dict(item)
        if self._model and (index in held.broken or index in held.deleted):
            # Its key must be readable, or its grants would stay.
            fields = self._model.model_fields.items()
            record |= {name: record[alias] for name, each in fields if (alias := str(each.validation_alias)) in record}
            for name in record.keys() & self._key:
                with suppress(Exception):
                    alone = self._model.model_construct(**record)
                    self._model.__pydantic_validator__.validate_assignment(alone, name, record[name])
                    record[name] = alone.model_dump(mode="json", include={name}, by_alias=False, warnings=False)[name]
        held.records.append(record)
        held.places.append(place or f"{self._name} #{number}")


class _Held:
    """What the source has yielded since the last batch."""

    def __init__(self) -> None:
        self.records: list[dict[str, Any]] = []
        self.places: list[str] = []
        self.broken: dict[int, str] = {}
        self.deleted: set[int] = set()
        self.position: batches.Position | None = None

    def batch(self, objects: Objects) -> Batch:
        made = objects.batch(self.records, "")
        return Batch(made.rows, "", self.places, made.broken | self.broken, self.position, frozenset(self.deleted))


def takes(function: Callable[..., Any], option: str) -> bool:
    parameters = inspect.signature(function).parameters
    open_ended = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return option != "position" and (option in parameters or open_ended)


def _options(function: Callable[..., Any], given: Mapping[str, object], folder: Path) -> dict[str, Any]:
    """Variables are text, so text becomes the number, flag or path that a parameter's annotation asks for."""
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise ConfigError("a source is a plain generator; remove `async`", "python")
    parameters = {name: each for name, each in inspect.signature(function).parameters.items() if name != "position"}
    options = dict(given)
    for name in options:
        if not takes(function, name):
            raise ConfigError(unknown("option", name, parameters), "options", name)
    for name, parameter in parameters.items():
        if name not in options:
            if parameter.default is parameter.empty and parameter.kind not in (
                parameter.VAR_KEYWORD,
                parameter.VAR_POSITIONAL,
            ):
                raise ConfigError(f'{name_of(function)} needs the option "{name}"; add it under `options`', "python")
            continue
        annotation = unwrap(parameter.annotation)[0]
        kind = _FROM_TEXT.get(str(getattr(annotation, "__name__", annotation)).removesuffix(" | None"))
        if kind and isinstance(options[name], str | Path):
            try:
                value: Any = TypeAdapter(kind).validate_python(options[name])
            except ValidationError:
                raise ConfigError(f'the option "{name}" must be of type {kind.__name__}', "options", name) from None
            options[name] = folder / value.expanduser() if kind is Path else value
    return options
