"""Decoded records as a Python mapping gets them: with native times, decimals and JSON, and as their model."""

import json
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, ValidationError

from graphfeed.config.contract import Contract, Field
from graphfeed.config.models import item_of, refusal, unwrap
from graphfeed.errors import BadRecord
from graphfeed.graph.mapping.properties import EPOCH, EPOCH_DAY, MICROSECOND
from graphfeed.graph.mapping.scope import DecodedRecord

_Convert = Callable[[Any], Any]

_NATIVE: dict[str, _Convert] = {
    "timestamp": lambda micros: EPOCH + micros * MICROSECOND,
    "date": lambda days: date.fromordinal(EPOCH_DAY + days),
    "decimal": Decimal,
    "json": json.loads,
}


def from_avro(contract: Contract) -> Callable[[DecodedRecord], Any]:
    """The conversion changes the record in place, and raises BadRecord if the model refuses it."""
    model = contract.model
    convert = _object(contract.fields, model)
    if model is None:
        return convert

    def modelled(record: DecodedRecord) -> BaseModel:
        try:
            return model.model_validate(convert(record), strict=False, by_name=True, by_alias=False)
        except ValidationError as error:
            raise BadRecord(refusal(error, model)) from None

    return modelled


def _object(fields: dict[str, Field], model: type[BaseModel] | None) -> _Convert:
    kinds = {name: unwrap(info.annotation) for name, info in model.model_fields.items()} if model else {}
    defaulted = [name for name, (_, nullable) in kinds.items() if not nullable and name in fields]
    steps = []
    for name, field in fields.items():
        kind = kinds[name][0] if name in kinds else None
        inner = item_of(kind) or kind
        nested = inner if isinstance(inner, type) and issubclass(inner, BaseModel) else None
        if step := _object(field.fields, nested) if field.fields else _NATIVE.get(field.type):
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
