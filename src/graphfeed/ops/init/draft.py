"""A producer and a mapping for one sample, with a comment on each guess."""

import os
import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from graphfeed.config.project import Project
from graphfeed.errors import ProjectError
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.schema import node_types_in
from graphfeed.ops.init.address import Address, check_address, literal
from graphfeed.ops.init.api import Api
from graphfeed.ops.init.design import Design
from graphfeed.ops.init.keys import lost_under, record_key, version_of
from graphfeed.ops.init.numbers import is_ambiguous
from graphfeed.ops.init.outline import Outline
from graphfeed.ops.init.render import inline, render
from graphfeed.ops.init.sample import Given, Sample, head_of, read_sample
from graphfeed.ops.init.words import camel, singular, snake, unused
from graphfeed.sources.compression import unpacked
from graphfeed.sources.http.calls import shown


@dataclass
class Wishes(Given):
    name: str | None = None
    key: list[str] = field(default_factory=list)
    token: str | None = None
    """The name of the variable that holds it."""
    header: str | None = None


@dataclass
class Draft:
    files: dict[str, str]
    guesses: list[tuple[str, str]]
    variables: dict[str, str]
    """Those that the producer needs, each with what it stands for."""


def draft(source: str, project: Project, wishes: Wishes) -> Draft:
    """Reads the sample, and writes nothing."""
    is_url = bool(re.match(r"[A-Za-z][\w+.-]+://", source))
    if is_url:
        check_address(source)
    stem = _stem(unquote(urlsplit(shown(source)).path) if is_url else source)
    name = wishes.name or unused({*project.producers, *project.consumers}, stem)
    address = Address(source, name) if is_url else None
    if address and wishes.token:
        address.sign_with(_token_variable(wishes.token, project.variables), wishes.header)
    api = Api(address, project.variables) if address else None
    sample = api.sample(wishes) if api else _read_file(source, wishes)

    top, noun = Outline.of(sample), snake(sample.noun) or snake(name) or stem
    key, version = record_key(top, sample.records, noun, wishes.key or (api.key if api else [])), version_of(top)
    design = Design(top, key, camel(singular(noun)), camel(singular(snake(name))), _labels(project))
    producer: dict[str, Any] = {
        "http": address and address.http,
        "file": None if address else _relative(Path(source), project.folder),
        "format": sample.format,
        "encoding": sample.encoding,
        "decimal_mark": top.decimal_mark,
        "dtd": wishes.dtd and _relative(wishes.dtd, project.folder),
        "records": sample.path and literal(sample.path),
        "every": "5m" if address else None,
        "key": design.key if len(design.key) > 1 else design.key[0],
        "version": design.names.get(version) if version else None,
        "delete_missing": None,
        "fields": design.fields,
    }
    notes = _notes(sample, design, producer) | _number_notes(sample, top)
    if lost := lost_under(key, sample.records):
        notes["key"] += f", and here that replaces {lost:,} of them"
    if api and address:
        trial = {option: value for option, value in producer.items() if value}
        trial |= {"dtd": str(wishes.dtd.absolute())} if wishes.dtd else {}
        notes["paginate"] = api.find_paging(sample, trial)
        notes["cursor"] = "none was found, so each poll reads everything and sends what changed"
        rising = producer["version"] if "paginate" in address.http else None
        if version and rising and api.find_cursor(trial, rising, version.called):
            notes["cursor"] = "tried: the API filters by it; check that it means the time of the last change"
        producer["http"] = {option: address.http.get(option) for option in _HTTP}
    files = {
        f"producers/{name}.yaml": render(producer, {option: f"{option}: {text}" for option, text in notes.items()}),
        f"consumers/{name}.yaml": render({"graph": "neo4j", "map": {name: design.mapping()}}, _MAPPING_NOTES),
    }
    return Draft(files, _guesses(design, producer, notes), address.origins if address else {})


_LISTED = 50
_HTTP = ("url", "auth", "params", "paginate", "cursor")
_MAPPING_NOTES = {
    "node": "Each record is one node, which every reader of the graph can see. `access` restricts it.",
    "edges": "Nested objects and repeated values are nodes that records share.",
}


def _notes(sample: Sample, design: Design, producer: dict[str, Any]) -> dict[str, str]:
    notes = {
        "key": f"chosen from {len(sample.records):,} records; two that share a key count as one",
        "version": "an older one never replaces a newer" if producer["version"] else "none, so the later read wins",
        "delete_missing": "set it to true if each read lists every record, and one that is absent was deleted",
    }
    if sample.encoding:
        notes["encoding"] = "the sample is not UTF-8; check its accents"
    if left_out := design.left_out() + sample.unread:
        more = f" and {len(left_out) - _LISTED:,} more" if len(left_out) > _LISTED else ""
        notes["fields"] = f"left out {', '.join(ascii(path)[1:-1] for path in left_out[:_LISTED])}{more}"
    return notes


def _number_notes(sample: Sample, top: Outline) -> dict[str, str]:
    if top.decimal_mark:
        return {"decimal_mark": "the sample has decimal commas, so 1.200 is twelve hundred"}
    if sample.delimiter == ";" and any(map(is_ambiguous, top.number_texts())):
        return {"decimal_mark": 'numbers such as 1.200 are ambiguous; set it to "," if that is 1200, or else to "."'}
    return {}


def _guesses(design: Design, producer: dict[str, Any], notes: dict[str, str]) -> list[tuple[str, str]]:
    written = producer | (producer["http"] or {}) | {"fields": len(design.fields)}
    guesses = []
    for option in ("format", "encoding", "decimal_mark", "records", "key", "version", "paginate", "cursor", "fields"):
        parts = [inline(written[option]) if written.get(option) else "", notes.get(option, "")]
        guesses += [(option, "; ".join(filter(None, parts)))] if any(parts) else []
    return guesses + [("graph", f"({design.label})-[:{edge['type']}]->({edge['to']})") for edge in design.edges]


def _stem(path: str) -> str:
    names = (snake(part.partition(".")[0]) for part in reversed(Path(path).parts))
    return next((name for name in names if re.match(r"(?!v\d+$)[a-z]", name)), "records")


def _token_variable(name: str, variables: Mapping[str, str]) -> str:
    # The name is not quoted: it may be the token itself.
    if not (name.isascii() and name.isidentifier() and variables.get(name)):
        raise ProjectError("--token takes the name of a variable that holds the token; export one, or put it in .env")
    return name


def _read_file(source: str, given: Given) -> Sample:
    path = Path(source)
    if not path.exists():
        raise ProjectError(f"{source}: no such file; give a file, or a URL that starts with http:// or https://")
    with unpacked(path, source, threading.Event()) as file:
        return read_sample(head_of(file), source, "", given)


def _relative(file: Path, folder: Path) -> str:
    """From the project's folder if it lies inside, so that the project can move."""
    whole = Path(os.path.abspath(file))
    return literal(str(whole.relative_to(folder) if whole.is_relative_to(folder) else whole))


def _labels(project: Project) -> set[str]:
    shapes = [shape for name in project.usable_consumers() for shape in ProjectMappings(project, name).layout.elements]
    return {kind.label for shape in shapes for kind in node_types_in(shape)}
