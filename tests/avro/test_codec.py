"""Values written and read a column at a time are what fastavro writes and reads."""

import io

import fastavro
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphfeed.avro import columnar_decoder
from graphfeed.avro.codec import Decoder, single_object_prefix
from graphfeed.avro.columnar_encoder import Encoder
from graphfeed.avro.schema import schema_of, without_annotations
from graphfeed.config.contract import Contract
from graphfeed.errors import BadRecord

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
    records, prefix = data.draw(st.lists(record, min_size=1, max_size=6)), single_object_prefix(schema)

    values = Encoder(schema, prefix).encode([[each[name] for each in records] for name in ("id", *fields)])

    for value, each in zip(values, records, strict=True):
        expected = io.BytesIO()
        fastavro.schemaless_writer(expected, without_annotations(schema), each)
        assert value == prefix + expected.getvalue()
    assert Decoder(schema, lambda _: schema).decode(values) == records
    plain = without_annotations(schema)
    # repr also tells 1 from 1.0 and True, and 0.0 from -0.0.
    assert repr(columnar_decoder.read(plain, values, len(prefix))) == repr(
        [fastavro.schemaless_reader(io.BytesIO(value[len(prefix) :]), plain) for value in values]
    )


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(st.lists(LONGS | st.integers(-200, 200) | st.integers(0, 62).map((1).__lshift__), min_size=1, max_size=8))
def test_a_long_column_of_numbers_is_written_as_a_short_one(numbers):
    encoder = Encoder(schema_of("p", "r", Contract.model_validate({"key": "id", "fields": {"id": "int"}})), b"")
    assert encoder.encode([numbers * 200]) == encoder.encode([numbers]) * 200
    assert [fastavro.schemaless_reader(io.BytesIO(value), "long") for value in encoder.encode([numbers])] == numbers


def drawn(fields, data):
    """A schema, and the values of some records, without a prefix."""
    schema = schema_of("p", "r", Contract.model_validate({"key": "id", "fields": {"id": "int"} | fields}))
    record = st.fixed_dictionaries({"id": LONGS} | {name: values_of(field) for name, field in fields.items()})
    records = data.draw(st.lists(record, min_size=1, max_size=6))
    values = Encoder(schema, b"").encode([[each[name] for each in records] for name in ("id", *fields)])
    return without_annotations(schema), values


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.dictionaries(st.sampled_from("xyz"), FIELDS), st.data())
def test_a_damaged_value_is_read_by_column_as_fastavro_reads_it_or_not_at_all(fields, data):
    schema, values = drawn(fields, data)
    at = data.draw(st.integers(0, len(values[0])))
    values[0] = values[0][:at] + data.draw(st.binary(max_size=2)) + values[0][at + data.draw(st.integers(0, 2)) :]

    if (records := columnar_decoder.read(schema, values, 0)) is not None:
        streams = list(map(io.BytesIO, values))
        assert repr(records) == repr([fastavro.schemaless_reader(stream, schema) for stream in streams])
        assert not any(stream.read() for stream in streams)


@pytest.mark.parametrize("longest", [2, 5000])
@pytest.mark.parametrize("damage", [lambda value: value[:-1], lambda value: value + b"\0", lambda value: value[:10]])
def test_a_damaged_value_in_a_large_batch_spoils_no_other(damage, longest):
    fields = {"id": "int", "tags": {"many": True}}
    schema = schema_of("p", "r", Contract.model_validate({"key": "id", "fields": fields}))
    records = [{"id": n, "tags": ["é"] * (longest if n == 7 else n % 3)} for n in range(300)]
    values = Encoder(schema, single_object_prefix(schema)).encode([[each[f] for each in records] for f in fields])
    decoder = Decoder(schema, lambda _: schema)
    assert decoder.decode(values) == records

    values[100] = damage(values[100])
    read = decoder.decode(values)

    assert isinstance(read.pop(100), BadRecord)
    assert read == records[:100] + records[101:]
