"""Values written a column at a time are the bytes that fastavro writes."""

import io

import fastavro
from hypothesis import given, settings
from hypothesis import strategies as st

from graphfeed.avro import columns
from graphfeed.avro.codec import Decoder, Encoder, single_object_prefix
from graphfeed.avro.schema import schema_of, without_annotations
from graphfeed.project.contract import Contract

LONGS = st.integers(-(2**63), 2**63 - 1)
VALUES = {
    "string": st.text() | st.integers(0, 3000).map("é".__mul__),
    "int": LONGS,
    "float": st.floats(allow_nan=False),
    "bool": st.booleans(),
    "timestamp": LONGS,
    "date": st.integers(-(2**31), 2**31 - 1),
}
FIELDS = st.recursive(
    st.fixed_dictionaries({"type": st.sampled_from(list(VALUES)), "many": st.booleans()}),
    lambda inner: st.fixed_dictionaries(
        {"fields": st.dictionaries(st.sampled_from("abc"), inner, min_size=1), "many": st.booleans()}
    ),
    max_leaves=4,
)


def values_of(field):
    nested = field.get("fields", {})
    one = (
        st.fixed_dictionaries({name: values_of(each) for name, each in nested.items()})
        if nested
        else VALUES[field["type"]]
    )
    return st.lists(one, max_size=3) if field["many"] else st.none() | one


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(st.dictionaries(st.sampled_from("xyz"), FIELDS), st.data())
def test_any_records_are_written_as_fastavro_writes_them_and_read_back(fields, data):
    schema = schema_of("p", "r", Contract.model_validate({"key": "id", "fields": {"id": "int"} | fields}))
    record = st.fixed_dictionaries({"id": LONGS} | {name: values_of(field) for name, field in fields.items()})
    records, prefix = data.draw(st.lists(record, min_size=1, max_size=4)), single_object_prefix(schema)

    values = Encoder(schema, prefix).encode([[each[name] for each in records] for name in ("id", *fields)])

    for value, each in zip(values, records, strict=True):
        expected = io.BytesIO()
        fastavro.schemaless_writer(expected, without_annotations(schema), each)
        assert value == prefix + expected.getvalue()
    assert Decoder(schema, lambda _: schema).decode(values) == records


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(st.lists(LONGS | st.integers(-200, 200) | st.integers(0, 62).map((1).__lshift__), min_size=1, max_size=8))
def test_a_long_column_of_numbers_is_written_as_a_short_one(numbers):
    assert columns.longs(numbers * 200) == columns.longs(numbers) * 200
