"""A project: its settings, producers and consumers, each validated when first used."""

import copy
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from graphfeed.config.base import ConfigError, unknown
from graphfeed.config.consumer import Consumer
from graphfeed.config.contract import Contract
from graphfeed.config.definition import Definition
from graphfeed.config.producer import Producer
from graphfeed.config.settings import Settings, check_name
from graphfeed.errors import ProjectError, UnsetVariable

Content = Path | Mapping[str, Any]


def environment(folder: Path) -> dict[str, str]:
    """The variables in the folder's .env, overridden by the process's environment."""
    try:
        stored = dotenv_values(folder / ".env", encoding="utf-8-sig", interpolate=False)
    except UnicodeDecodeError:
        raise ProjectError(".env: not UTF-8 text; save the file as UTF-8") from None
    return {name: value for name, value in stored.items() if value is not None} | dict(os.environ)


class Project:
    """Definitions by name. Each is a YAML file or a dict with the same keys; `load` finds those of a folder."""

    def __init__(
        self,
        settings: str | Content,
        producers: Mapping[str, Content],
        consumers: Mapping[str, Content],
        *,
        folder: str | Path = ".",
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self.folder = Path(folder).absolute()
        self.variables = environment(self.folder) | dict(variables or {})
        content = {"name": settings} if isinstance(settings, str) else settings
        self.settings = Definition("graphfeed.yaml", content).validate(Settings, self.variables)
        self.name = _valid_name(self.variables.get("GRAPHFEED_NAME") or self.settings.name, "GRAPHFEED_NAME")
        self.producers = _definitions("producers", producers)
        self.consumers = _definitions("consumers", consumers)
        self._options: dict[str, dict[str, Any]] = {}
        self._contracts: dict[str, Contract] = {}
        self._consumers: dict[str, Consumer] = {}

    @classmethod
    def load(cls, folder: str | Path = ".", variables: Mapping[str, str] | None = None) -> Project:
        root = Path(folder)
        settings = next((file for file in (root / "graphfeed.yaml", root / "graphfeed.yml") if file.is_file()), None)
        if settings is None:
            hint = "go to a project's folder, name it with -C, or make one with `graphfeed init`"
            raise ProjectError(f"{root / 'graphfeed.yaml'}: no such file; {hint}")
        return cls(settings, _files(root / "producers"), _files(root / "consumers"), folder=root, variables=variables)

    def topic(self, producer: str) -> str:
        return f"{self.name}.{producer}"

    def group(self, consumer: str) -> str:
        return f"{self.name}.{consumer}"

    def producer(self, name: str) -> Producer:
        producer = self.producers[name].validate(Producer, self.variables, context=self.folder)
        producer.options = producer.options | self._options.get(name, {})
        return producer

    def varied(self, variables: Mapping[str, str], options: Mapping[str, dict[str, Any]]) -> Project:
        """A copy for one run, with more variables, and with more options for the Python sources that are named."""
        other = copy.copy(self)
        other.variables, other._options = self.variables | dict(variables), self._options | dict(options)
        other._contracts, other._consumers = {}, {}
        return other

    def contract(self, name: str) -> Contract:
        """A producer's fields, key and version. The variables of its source need no value."""
        if name not in self._contracts:
            definition = self.producers[name]
            self._contracts[name] = definition.validate(Contract, self.variables, Contract.model_fields, self.folder)
        return self._contracts[name]

    def consumer(self, name: str) -> Consumer:
        if name not in self._consumers:
            definition = self.consumers[name]
            consumer = definition.validate(Consumer, self.variables)
            if missing := sorted(consumer.map.keys() - self.producers.keys()):
                place = definition.place("map", missing[0])
                raise ProjectError(f"{place}: {unknown('producer', missing[0], self.producers)}")
            self._consumers[name] = consumer
        return self._consumers[name]

    def producer_names(self, names: Iterable[str] = ()) -> list[str]:
        """The named producers, or all of them."""
        return _choose("producer", names, self.producers)

    def consumer_names(self, names: Iterable[str] = ()) -> list[str]:
        """The named consumers, or all of them."""
        return _choose("consumer", names, self.consumers)

    def select(self, names: Collection[str]) -> tuple[list[str], list[str]]:
        """The named producers and consumers, or all of them. A named consumer includes the producers that it reads."""
        chosen = _choose("producer or consumer", names, self.producers | self.consumers)
        if not names:
            return list(self.producers), list(self.consumers)
        consumers = [name for name in chosen if name in self.consumers]
        producers = [name for name in chosen if name in self.producers] + self.producers_of(consumers)
        return list(dict.fromkeys(producers)), consumers

    def usable_producers(self) -> Iterator[str]:
        """The producers whose contract needs no variable that is unset."""
        for name in self.producers:
            with suppress(UnsetVariable):
                self.contract(name)
                yield name

    def usable_consumers(self, *needed: str) -> Iterator[str]:
        """The consumers that need no variable that is unset. Raises UnsetVariable if that excludes one of `needed`."""
        for name in self.consumers:
            try:
                for producer in self.consumer(name).map:
                    self.contract(producer)
            except UnsetVariable:
                if name in needed:
                    raise
            else:
                yield name

    def producers_of(self, consumers: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(producer for name in consumers for producer in self.consumer(name).map))


def _files(folder: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for file in sorted(folder.glob("[!.]*.y*ml")):
        if files.setdefault(file.stem, file) != file:
            raise ProjectError(f"{folder.name}/{file.name}: {files[file.stem].name} has the same name; remove one")
    return files


def _definitions(side: str, contents: Mapping[str, Content]) -> dict[str, Definition]:
    definitions = {}
    for name, content in contents.items():
        where = f"{side}/{content.name}" if isinstance(content, Path) else f"{side[:-1]} {name}"
        definitions[_valid_name(name, where)] = Definition(where, content)
    return definitions


def _valid_name(name: str, where: str) -> str:
    try:
        return check_name(name)
    except ConfigError as error:
        raise ProjectError(f"{where}: {error}") from None


def _choose(what: str, names: Iterable[str], known: Collection[str]) -> list[str]:
    chosen = list(dict.fromkeys(names))
    for name in chosen:
        if name not in known:
            raise ProjectError(unknown(what, name, known))
    return chosen or list(known)
