"""Turns a decoded Avro record into what a Python mapping gets: Python's own types, or an instance of its model."""

import json
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, ValidationError

from graphfeed.config.contract import Contract, Field
from graphfeed.config.models import item_of, refusal, unwrap
from graphfeed.errors import BadRecord
from graphfeed.graph.mapping.scope import DecodedRecord
from graphfeed.util.epoch import from_days, from_micros

_Convert = Callable[[Any], Any]

_NATIVE: dict[str, _Convert] = {"timestamp": from_micros, "date": from_days, "decimal": Decimal, "json": json.loads}


def from_avro(contract: Contract) -> Callable[[DecodedRecord], Any]:
    """The conversion changes the record in place, and raises BadRecord if the model refuses it."""
    model = contract.model
    convert = _object(contract.fields, model)
    if model is None:
        return convert

    def to_model(record: DecodedRecord) -> BaseModel:
        try:
            return model.model_validate(convert(record), strict=False, by_name=True, by_alias=False)
        except ValidationError as error:
            raise BadRecord(refusal(error, model)) from None

    return to_model


def _object(fields: dict[str, Field], model: type[BaseModel] | None) -> _Convert:
    annotations = {name: unwrap(info.annotation) for name, info in model.model_fields.items()} if model else {}
    # A null is left out for a field that cannot be None, so that the model uses its default.
    defaulted = [name for name, (_, nullable) in annotations.items() if not nullable and name in fields]
    steps = []
    for name, field in fields.items():
        annotation = annotations[name][0] if name in annotations else None
        inner = item_of(annotation) or annotation
        nested = inner if isinstance(inner, type) and issubclass(inner, BaseModel) else None
        step = _object(field.fields, nested) if field.fields else _NATIVE.get(field.type)
        if step:
            steps.append((name, step, field.many))

    def convert(record: DecodedRecord) -> DecodedRecord:
        for name, step, many in steps:
            if (value := record[name]) is not None:
                record[name] = list(map(step, value)) if many else step(value)
        for name in defaulted:
            if record[name] is None:
                del record[name]
        return record

    return convert
