"""A source written in Python: a generator of records and positions."""

import inspect
import math
import threading
import time
from annotationlib import Format
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from pydantic import BaseModel, TypeAdapter, ValidationError

from graphfeed.config.base import ConfigError, unknown
from graphfeed.config.code import describe, name_of, resolve
from graphfeed.config.models import refusal, unwrap
from graphfeed.config.producer import Producer
from graphfeed.errors import GraphfeedError, SourceError, Stopped
from graphfeed.formats.objects import Objects
from graphfeed.records import batches
from graphfeed.records.batches import Batch, Read
from graphfeed.records.sizes import BATCH_BYTES, BATCH_ROWS

_BATCH_SECONDS = 0.2
_PAUSE_SECONDS = 0.004
_FROM_TEXT = {kind.__name__: kind for kind in (int, float, bool, Path)}


@dataclass(frozen=True, slots=True)
class Position:
    """Yield this after some records. Once they are stored, the next read gets `value`, which is JSON, as `position`."""

    value: Any


@dataclass(frozen=True, slots=True)
class Record:
    """Wraps a record to give its place in the source, which dead letters show, or to say that it was deleted."""

    value: Mapping[str, Any] | BaseModel
    place: str | None = None
    deleted: bool = False
    """A deleted record's `value` needs only its key, and its version if the producer has one."""


@dataclass
class _Pending:
    """What the generator has yielded since the last batch."""

    records: list[dict[str, Any]] = field(default_factory=list)
    places: list[str] = field(default_factory=list)
    broken: dict[int, str] = field(default_factory=dict)
    deleted: set[int] = field(default_factory=set)
    position: batches.Position | None = None


class PythonSource:
    def __init__(self, producer: Producer, folder: Path, where: str, stop: threading.Event) -> None:
        assert producer.python is not None
        if unused := producer.model_fields_set & {"format", "records", "namespaces", "dtd", "encoding"}:
            key = min(unused)
            raise ConfigError(f"a `python` source yields its records ready, so it takes no `{key}`; remove it", key)
        self._function = resolve(producer.python, folder, "python")
        self._name, self._where, self._stop = name_of(self._function), where, stop
        self._options = _options(self._function, producer.options, folder)
        self._resumes = "position" in _parameters(self._function)
        self._model, self._delete_missing = producer.model, producer.delete_missing
        self._key = producer.key
        self._objects = Objects(producer, where)

    def read(self, position: batches.Position | None) -> Read:
        start = None if self._delete_missing or position is None else msgspec.to_builtins(position.get("cursor"))
        return Read(self._batches(start), complete=self._delete_missing)

    def close(self) -> None:
        """Nothing stays open between reads, since each read has its own generator."""

    def _batches(self, start: Any) -> Iterator[Batch]:
        """Batches start small and grow. After the generator has paused, its next position ends the batch at once."""
        pending, count, max_rows, paused = _Pending(), 0, 8, False
        batch_began = last_item_at = time.monotonic()
        try:
            for item in self._items(start):
                if self._stop.is_set():
                    raise Stopped
                now = time.monotonic()
                paused = paused or now - last_item_at > _PAUSE_SECONDS
                last_item_at = now
                is_position = type(item) is Position
                if is_position:
                    pending.position = self._position(item.value)
                else:
                    count += 1
                    self._add(pending, item, count)
                if len(pending.records) >= max_rows or now - batch_began > _BATCH_SECONDS or (paused and is_position):
                    batch, pending = self._batch(pending), _Pending()
                    rows_that_fit = BATCH_BYTES * (len(batch.rows) or max_rows) // len(msgspec.json.encode(batch.rows))
                    max_rows = max(1, min(BATCH_ROWS, 8 * max_rows, rows_that_fit))
                    yield batch
                    batch_began = last_item_at = time.monotonic()
                    paused = paused and not is_position
        except SourceError:
            yield self._batch(pending)
            raise
        yield self._batch(pending)

    def _batch(self, pending: _Pending) -> Batch:
        batch = self._objects.batch(pending.records, "")
        broken, texts = batch.broken | pending.broken, list(map(msgspec.json.encode, batch.rows))
        for index, text in enumerate(texts):
            # JSON writes NaN and infinity as null, so a change between those and None would go unnoticed.
            if b"null" in text and not _is_finite(batch.rows[index]):
                texts[index] += b"!"
        return Batch(batch.rows, "", pending.places, broken, pending.position, frozenset(pending.deleted), texts)

    def _items(self, start: Any) -> Iterator[Any]:
        try:
            yield from self._function(**self._options, **({"position": start} if self._resumes else {}))
        except Stopped:
            raise
        except GraphfeedError as error:
            raise SourceError(f"{self._where}: {error}") from None
        except (Exception, SystemExit) as error:
            hint = "fix it, or call it yourself to see the message"
            raise SourceError(f"{self._where}: the source {self._name} raised {describe(error)}; {hint}") from None

    def _position(self, value: Any) -> batches.Position:
        with suppress(TypeError, ValueError, OverflowError, RecursionError):
            stored = msgspec.json.decode(msgspec.json.encode(value))
            if stored == value:
                return {"cursor": stored}
        hint = "use text, numbers, lists and dicts, and give a time as its isoformat()"
        raise SourceError(f"{self._where}: {self._name} yielded a position that JSON cannot hold as it is; {hint}")

    def _add(self, pending: _Pending, item: Any, number: int) -> None:
        index, place, model = len(pending.records), None, self._model
        if type(item) is Record:
            if item.deleted:
                pending.deleted.add(index)
                model = None
            item, place = item.value, item.place
        record: dict[str, Any] = {}
        try:
            if isinstance(item, dict | Mapping):
                record = dict(item)
                if model:
                    item = model.model_validate(record, by_name=True)
            elif not isinstance(item, BaseModel):
                kind = type(item).__name__
                pending.broken[index] = f"expected a dict or a pydantic model, but the source yielded {kind}"
            if isinstance(item, BaseModel):
                record = item.model_dump(mode="json", by_alias=False, warnings=False)
        except Exception as error:
            refused = refusal(error, model) if model and isinstance(error, ValidationError) else None
            pending.broken[index] = refused or f"the record's model raised {describe(error)}"
            record = record or dict(item)
        if self._model and (index in pending.broken or index in pending.deleted):
            self._recover_key(self._model, record)
        pending.records.append(record)
        pending.places.append(place or f"{self._name} #{number}")

    def _recover_key(self, model: type[BaseModel], record: dict[str, Any]) -> None:
        """Validate only the key of a rejected or deleted record. Without its key, the record would keep its grants."""
        aliases = {name: str(info.validation_alias) for name, info in model.model_fields.items()}
        record |= {name: record[alias] for name, alias in aliases.items() if alias in record}
        for name in record.keys() & self._key:
            with suppress(Exception):
                partial = model.model_construct(**record)
                model.__pydantic_validator__.validate_assignment(partial, name, record[name])
                record[name] = partial.model_dump(mode="json", include={name}, by_alias=False, warnings=False)[name]


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """An annotation may name a type that the user's module imports only for type checkers."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


def takes(function: Callable[..., Any], option: str) -> bool:
    parameters = _parameters(function)
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return option != "position" and (option in parameters or takes_any)


def _options(function: Callable[..., Any], given: Mapping[str, object], folder: Path) -> dict[str, Any]:
    """Check the options. Variables are text, so text is converted to the type that its parameter is annotated with."""
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise ConfigError("a source is a plain generator; remove `async`", "python")
    parameters = {name: each for name, each in _parameters(function).items() if name != "position"}
    options = dict(given)
    for name in options:
        if not takes(function, name):
            raise ConfigError(unknown("option", name, parameters), "options", name)
    for name, parameter in parameters.items():
        if name not in options:
            is_variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
            if parameter.default is parameter.empty and not is_variadic:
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


def _is_finite(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_finite, value))
    return not isinstance(value, float) or math.isfinite(value)
