"""Checks everything about a project that can be checked without a server."""

import json
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from graphfeed.avro.evolution import check_evolution
from graphfeed.avro.schema import Schema, schema_of
from graphfeed.config.project import Project
from graphfeed.embedding.models import open_model
from graphfeed.errors import ProjectError
from graphfeed.graph.backends.curiosity import checks as curiosity_checks
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.sources.registry import open_source


def check(project: Project, producers: Iterable[str] = (), consumers: Iterable[str] = ()) -> None:
    """Raise one ProjectError with a line for each config error in the named definitions."""
    errors = []
    for checker, names in ((_check_producer, producers), (_check_consumer, consumers)):
        for name in names:
            try:
                checker(project, name)
            except ProjectError as error:
                errors.append(str(error))
    if errors:
        raise ProjectError("\n".join(dict.fromkeys(errors)))


def open_beside_restricted(project: Project, consumer: str) -> Iterator[str]:
    """Warnings for searched records that have no `access` but link to a label that has. That is often an omission."""
    restricted = ProjectMappings(project, consumer).layout.restricted
    for producer, mapping in project.consumer(consumer).map.items():
        linked = [edge for edge in mapping.edges if edge.label in restricted and edge.to]
        if linked and (mapping.search or mapping.embed) and mapping.node not in restricted:
            cause = f"{mapping.node} has no `access`, so anyone finds it, whoever may read its {linked[0].label}"
            hint = f"to close it, add `access: {{inherit: {linked[0].type}}}`"
            yield f"{project.consumers[consumer].place('map', producer)}: {cause}; {hint}"


def schema_file(project: Project, producer: str) -> Path:
    return project.folder / "avro" / f"{producer}.avsc"


def checked_schema(project: Project, producer: str) -> Schema:
    """Return the producer's schema, after checking that it can read messages written with the one saved in avro/."""
    schema = schema_of(project.settings.name, producer, project.contract(producer))
    file = schema_file(project, producer)
    if file.exists():
        where = f"avro/{file.name}"
        with project.producers[producer].locating():
            try:
                stored = json.loads(file.read_bytes())
                check_evolution(stored, schema, f"{where} (delete that file if nothing was sent under it)")
            except json.JSONDecodeError, UnicodeDecodeError, LookupError, TypeError:
                raise ProjectError(f"{where}: not a schema from `graphfeed schema`; delete it and run that") from None
    return schema


def _check_consumer(project: Project, name: str) -> None:
    model = ProjectMappings(project, name)
    if project.consumer(name).graph == "curiosity":
        curiosity_checks.check(project, name, model)
    elif model.layout.chunks:
        open_model(project, threading.Event()).close()


def _check_producer(project: Project, name: str) -> None:
    open_source(project, name, project.producer(name), threading.Event()).close()
    checked_schema(project, name)
