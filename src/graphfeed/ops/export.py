"""Exports the nodes of one label as CSV or JSON Lines, one row at a time."""

import csv
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from graphfeed.config.base import unknown
from graphfeed.config.project import Project
from graphfeed.errors import GraphfeedError, ProjectError
from graphfeed.graph.backends import registry
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.inspection import Inspector
from graphfeed.graph.model.schema import PropertySchema
from graphfeed.util.spreadsheets import guard


def export_label(project: Project, graph: Inspector, label: str, format: str, output: Path | None) -> int:
    """Write each node's key and properties, without graphfeed's own. Returns the number of nodes."""
    mapped = _mapped_properties(project)
    labels = sorted(name for name in {*mapped, *graph.labels()} if not name.startswith("_"))
    if label not in labels:
        raise ProjectError(unknown("label", label, [*labels, "catalog", "osi"]))
    names = dict.fromkeys(mapped.get(label, []) + graph.property_names(label))
    header = [name for name in names if not name.startswith("_")]
    write = write_csv if format == "csv" else _write_jsonl
    with opened(output) as file:
        return write(file, header, graph.rows(label, header))


def _mapped_properties(project: Project) -> dict[str, list[str]]:
    """By label: its key, and then the properties that YAML mappings set."""
    mapped: dict[str, list[str]] = {}
    for consumer in project.usable_consumers():
        if not registry.can_inspect(project, consumer):
            continue
        for element in ProjectMappings(project, consumer).layout.elements:
            for node_type in element.node_types:
                mapped.setdefault(node_type.label, node_type.key_names)
            if isinstance(element, PropertySchema):
                mapped[element.node_type.label] += element.names
    return mapped


@contextmanager
def opened(path: Path | None) -> Iterator[TextIO]:
    """None stands for standard output. A file is replaced only when the block ends without an error."""
    if path is None:
        yield sys.stdout
        return
    # A pipe or a device cannot be replaced, so it is written directly.
    in_place = path.exists() and not path.is_file()
    target = path if in_place else path.resolve()
    partial = target if in_place else target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("w", encoding="utf-8", newline="") as file:
            if target.is_file():
                partial.chmod(target.stat().st_mode)
            yield file
        if not in_place:
            partial.replace(target)
    except OSError as error:
        raise GraphfeedError(f"{path}: cannot write the file: {error.strerror}; choose another output") from None
    finally:
        if not in_place:
            with suppress(OSError):
                partial.unlink()


def write_csv(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> int:
    """Returns the number of rows."""
    writer, count = csv.writer(file), 0
    writer.writerow(map(guard, header))
    for row in rows:
        writer.writerow(map(_cell, row))
        count += 1
    return count


def _write_jsonl(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> int:
    """Returns the number of rows. Nulls are left out."""
    count = 0
    for row in rows:
        file.write(_json({name: value for name, value in zip(header, row, strict=True) if value is not None}) + "\n")
        count += 1
    return count


def _as_text(value: Any) -> str:
    return value.hex() if isinstance(value, bytes | bytearray) else str(value)


_json = json.JSONEncoder(ensure_ascii=False, default=_as_text).encode


def _cell(value: Any) -> str:
    if value is None:
        return ""
    return guard(value) if isinstance(value, str) else _json(value)
