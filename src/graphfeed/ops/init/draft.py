"""Drafts a producer and a mapping for a file or URL, with a comment on each guess.

The steps are: read a sample, profile it, choose the key, build the definitions, probe an API, and render the YAML.
"""

import io
import os
import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from ruamel.yaml import YAML

from graphfeed.config.project import Project
from graphfeed.errors import ProjectError
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.schema import node_types_of
from graphfeed.ops.init.address import Address, escape
from graphfeed.ops.init.api import ApiProbe
from graphfeed.ops.init.definitions import Definitions
from graphfeed.ops.init.keys import collisions, content_hashes, record_key, version_of
from graphfeed.ops.init.names import camel, singular, snake, unused
from graphfeed.ops.init.profile import Profile
from graphfeed.ops.init.sample import Sample, SampleOptions, read_head, read_sample
from graphfeed.sources.compression import unpacked
from graphfeed.sources.http.request import origin, redact_url

_PATHS_SHOWN = 50
_YAML_BLOCKS = {"http", "fields", "map", "edges"}
_YAML_WIDTH = 118
_HTTP_OPTIONS = ("url", "auth", "params", "paginate", "cursor")
_MAPPING_NOTES = {
    "node": "Each record is one node, which every reader of the graph can see. `access` restricts it.",
    "edges": "Nested objects and repeated values are nodes that records share.",
}


@dataclass
class InitOptions(SampleOptions):
    name: str | None = None
    key: list[str] = field(default_factory=list)
    token: str | None = None
    """The name of the variable that holds the token."""
    header: str | None = None


@dataclass
class Draft:
    files: dict[str, str]
    guesses: list[tuple[str, str]]
    variables: dict[str, str]
    """The variables that the producer needs, each with a description."""


def draft(source: str, project: Project, options: InitOptions) -> Draft:
    """Return the files' texts. Nothing is written."""
    is_url = bool(re.match(r"[A-Za-z][\w+.-]+://", source))
    if is_url and not origin(source):
        raise ProjectError("the URL is not valid; it needs http:// or https://, a host, and at most a numeric port")
    stem = _stem(unquote(urlsplit(redact_url(source)).path) if is_url else source)
    name = options.name or unused({*project.producers, *project.consumers}, stem)
    address = Address(source, name) if is_url else None
    if address and options.token:
        address.use_token(_token_variable(options.token, project.variables), options.header)
    api = ApiProbe(address, project.variables) if address else None
    sample = api.sample(options) if api else _read_file(source, options)

    root, noun = Profile.of(sample), snake(sample.noun) or snake(name) or stem
    hashes, version = content_hashes(sample.records), version_of(root)
    key = record_key(root, hashes, noun, options.key or (api.key if api else []))
    definitions = Definitions(root, key, camel(singular(noun)), camel(singular(snake(name))), _labels(project))
    producer: dict[str, Any] = {
        "http": address and address.http,
        "file": None if address else _relative(Path(source), project.folder),
        "format": sample.format,
        "encoding": sample.encoding,
        "decimal_mark": root.decimal_mark,
        "dtd": options.dtd and _relative(options.dtd, project.folder),
        "records": sample.path and escape(sample.path),
        "every": "5m" if address else None,
        "key": definitions.key if len(definitions.key) > 1 else definitions.key[0],
        "version": definitions.field_names.get(version) if version else None,
        "delete_missing": None,
        "fields": definitions.fields,
    }
    notes = _notes(sample, root, definitions, producer)
    if lost := collisions(key, hashes):
        notes["key"] += f", and here that replaces {lost:,} of them"
    if api and address:
        notes |= _probe(api, sample, producer, version, options.dtd)
        producer["http"] = {option: address.http.get(option) for option in _HTTP_OPTIONS}
    files = {
        f"producers/{name}.yaml": _render(producer, {option: f"{option}: {text}" for option, text in notes.items()}),
        f"consumers/{name}.yaml": _render({"graph": "neo4j", "map": {name: definitions.mapping()}}, _MAPPING_NOTES),
    }
    return Draft(files, _guesses(definitions, producer, notes), address.descriptions if address else {})


def _probe(
    api: ApiProbe, sample: Sample, producer: dict[str, Any], version: Profile | None, dtd: Path | None
) -> dict[str, str]:
    """Find the API's pagination and cursor, and return a note on each."""
    trial = {option: value for option, value in producer.items() if value}
    if dtd:
        trial["dtd"] = str(dtd.absolute())
    notes = {"paginate": api.find_paging(sample, trial)}
    if version and producer["version"] and api.find_cursor(trial, producer["version"], version.value_name):
        return notes | {"cursor": "tried: the API filters by it; check that it means the time of the last change"}
    return notes | {"cursor": "none was found, so each poll reads everything and sends what changed"}


def _notes(sample: Sample, root: Profile, definitions: Definitions, producer: dict[str, Any]) -> dict[str, str]:
    notes = {
        "key": f"chosen from {len(sample.records):,} records; two that share a key count as one",
        "version": "an older one never replaces a newer" if producer["version"] else "none, so the later read wins",
        "delete_missing": "set it to true if each read lists every record, and one that is absent was deleted",
    }
    if sample.encoding:
        notes["encoding"] = "the sample is not UTF-8; check its accents"
    if left_out := [*definitions.left_out(root), *sample.unread]:
        more = f" and {len(left_out) - _PATHS_SHOWN:,} more" if len(left_out) > _PATHS_SHOWN else ""
        notes["fields"] = f"left out {', '.join(ascii(path)[1:-1] for path in left_out[:_PATHS_SHOWN])}{more}"
    if root.decimal_mark:
        notes["decimal_mark"] = "the sample has decimal commas, so 1.200 is twelve hundred"
    elif sample.delimiter == ";" and root.has_ambiguous_numbers():
        notes["decimal_mark"] = 'numbers such as 1.200 are ambiguous; set it to "," if that is 1200, or else to "."'
    return notes


def _guesses(definitions: Definitions, producer: dict[str, Any], notes: dict[str, str]) -> list[tuple[str, str]]:
    written = producer | (producer["http"] or {}) | {"fields": len(definitions.fields)}
    guesses = []
    for option in ("format", "encoding", "decimal_mark", "records", "key", "version", "paginate", "cursor", "fields"):
        parts = [_inline(written[option]) if written.get(option) else "", notes.get(option, "")]
        if any(parts):
            guesses.append((option, "; ".join(filter(None, parts))))
    edges = [f"({definitions.label})-[:{edge['type']}]->({edge['to']})" for edge in definitions.edges]
    return guesses + [("graph", edge) for edge in edges]


def _stem(path: str) -> str:
    names = (snake(part.partition(".")[0]) for part in reversed(Path(path).parts))
    return next((name for name in names if re.match(r"(?!v\d+$)[a-z]", name)), "records")


def _token_variable(name: str, variables: Mapping[str, str]) -> str:
    # The error does not quote the name, because the user may have passed the token itself.
    if not (name.isascii() and name.isidentifier() and variables.get(name)):
        raise ProjectError("--token takes the name of a variable that holds the token; export one, or put it in .env")
    return name


def _read_file(source: str, options: SampleOptions) -> Sample:
    path = Path(source)
    if not path.exists():
        raise ProjectError(f"{source}: no such file; give a file, or a URL that starts with http:// or https://")
    with unpacked(path, source, threading.Event()) as file:
        return read_sample(read_head(file), source, "", options)


def _relative(file: Path, folder: Path) -> str:
    """Return a path relative to the project's folder if the file is inside it, so that the project can be moved."""
    whole = Path(os.path.abspath(file))
    return escape(str(whole.relative_to(folder) if whole.is_relative_to(folder) else whole))


def _labels(project: Project) -> set[str]:
    elements = [each for name in project.usable_consumers() for each in ProjectMappings(project, name).layout.elements]
    return {node_type.label for node_type in node_types_of(elements)}


def _render(definition: dict[str, Any], comments: dict[str, str], indent: str = "", in_fields: bool = False) -> str:
    """YAML with one line for each field and edge. A comment goes above its key, even if that is empty and left out."""
    lines = []
    for key, value in definition.items():
        if key in comments:
            lines += [f"{indent}# {line}\n" for line in comments[key].splitlines()]
        if value in (None, [], {}):
            continue
        start, inner = f"{indent}{_inline(key)}:", indent + "  "
        is_section = not in_fields and isinstance(value, dict) and (key in _YAML_BLOCKS or "node" in value)
        if isinstance(value, list) and key in _YAML_BLOCKS:
            lines += [f"{start}\n", *(f"{inner}- {_inline(item)}\n" for item in value)]
        elif key == "fields" and isinstance(value, dict) and not in_fields:
            fields = {name: _short_form(field) for name, field in value.items()}
            lines += [f"{start}\n", _render(fields, {}, inner, in_fields=True)]
        elif isinstance(value, dict) and (is_section or len(start + _inline(value)) > _YAML_WIDTH):
            lines += [f"{start}\n", _render(value, comments, inner)]
        else:
            lines.append(f"{start} {_inline(value)}\n")
    return "".join(lines)


def _short_form(field: Any) -> Any:
    """Shorten a field that has only a type to that type's name."""
    if isinstance(field, str):
        return field
    if "fields" in field:
        return field | {"fields": {name: _short_form(inner) for name, inner in field["fields"].items()}}
    return field.get("type", "string") if field.keys() <= {"type"} else field


def _inline(value: Any) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.width = True, 10**9
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump({"_": value}, text)
    return text.getvalue().removeprefix("{_: ").removesuffix("}\n")
