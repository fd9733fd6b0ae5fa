"""Reads bytes as a producer would, without servers."""

import io
from pathlib import Path

from graphfeed.config.producer import Producer
from graphfeed.formats import registry
from graphfeed.records.types import Typer

WHERE = "producers/p.yaml"


def producer(format, fields=None, **keys):
    fields = {"id": "string"} | (fields or {})
    return Producer.model_validate({"file": "in", "format": format, "key": "id", "fields": fields} | keys)


def build(format, fields=None, folder=Path(), **keys):
    return registry.build(producer(format, fields, **keys), folder, WHERE)


def stream(format, data, fields=None, **keys):
    return build(format, fields, **keys).stream(io.BytesIO(data.encode() if isinstance(data, str) else data), "in")


def typed_columns(definition, rows):
    columns, faults = Typer(definition).convert(zip(*rows, strict=True))
    return list(map(list, columns)), faults


def read(format, data, fields=None, **keys):
    """Each record as a dict of typed values, or the reason for its rejection."""
    definition = producer(format, fields, **{key: value for key, value in keys.items() if key != "folder"})
    records = []
    for batch in stream(format, data, fields, **keys):
        columns, faults = typed_columns(definition, batch.rows)
        faults |= batch.broken
        for index, values in enumerate(zip(*columns, strict=True)):
            records.append(faults.get(index) or dict(zip(definition.fields, values, strict=True)))
    return records
