"""Python sources and models, with no server."""

import threading
import time
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import pytest
from pydantic import BaseModel, Field

from graphfeed import Position, Project, ProjectError, Record, SourceError
from graphfeed.avro.schema import schema_of, type_name
from graphfeed.sources.registry import open_source

if TYPE_CHECKING:
    from collections.abc import Iterator


class Colour(Enum):
    RED = "red"


class Part(BaseModel):
    number: int


class Thing(BaseModel):
    id: str = Field(alias="ID")
    size: int = Field(1, gt=0)
    made: datetime | None = None
    days: list[date] = []
    price: Decimal | None = None
    colour: Colour = Colour.RED
    grade: Literal[1, 2] = 1
    extra: dict[str, int] = {}
    parts: list[Part] = []


def read(function, position=None, folder=".", **keys):
    keys = keys if "model" in keys else {"fields": {"id": "string"}} | keys
    project = Project("p", {"things": {"python": function, "key": "id"} | keys}, {}, folder=folder)
    return open_source(project, "things", project.producer("things"), threading.Event()).read(position)


@pytest.mark.parametrize("number", ["nan", "inf"])
def test_a_number_that_is_not_finite_hashes_unlike_none(number):
    def source():
        yield from ({"id": "a", "sizes": [size]} for size in (None, float(number)))

    batches = read(source, fields={"id": "string", "sizes": {"type": "float", "many": True}}).batches
    assert len({text for batch in batches for text in batch.texts}) == 2


def test_a_model_gives_the_avro_schema():
    project = Project("p", {"things": {"model": Thing, "key": "id", "fields": {"id": {"path": "@id"}}}}, {})
    contract = project.contract("things")

    assert [type_name(field["type"]) for field in schema_of("p", "things", contract)["fields"]] == [
        *("string", "int", "timestamp", "many date", "decimal", "string", "int", "json", "many nested")
    ]
    assert contract.fields["id"].path == "@id"


class Tree(BaseModel):
    id: str
    below: list[Tree]


class Either(BaseModel):
    id: int | str


@pytest.mark.parametrize(
    ("model", "text"), [(Tree, "Tree.below has a"), (Either, "Either.id has a"), (dict, "subclass")]
)
def test_a_model_that_avro_cannot_hold_is_refused(model, text):
    with pytest.raises(ProjectError, match=text):
        read(list, model=model)


def test_a_position_follows_its_records_and_comes_back():
    def source(position):
        record = {}
        for number in range(position or 0, 50):
            record["id"] = str(number)
            yield record
            yield Position(number + 1)

    batches, seen = list(read(source, {"cursor": 20}).batches), []
    for batch in batches:
        seen += [int(id) for (id,) in batch.rows]
        assert batch.position is None or batch.position["cursor"] <= seen[-1] + 1
    assert seen == list(range(20, 50))
    assert [batch.position for batch in batches if batch.position][-1] == {"cursor": 50}

    full = read(source, {"cursor": 20}, delete_missing=True)
    assert (full.complete, sum(len(batch.rows) for batch in full.batches)) == (True, 50)


def test_large_records_make_small_batches():
    batches = read(lambda: ({"id": "x" * 500_000} for _ in range(40))).batches
    assert max(len(batch.rows) for batch in batches) <= 8


def test_a_bad_record_is_marked_with_its_place_and_keeps_its_key():
    def source():
        yield Thing(ID="1", made=datetime(2020, 1, 2, tzinfo=UTC))
        yield Record({"ID": "2", "size": "secret"}, place="sheet 4")
        yield "secret"
        yield Record({"ID": "4"}, deleted=True)

    (batch,) = [batch for batch in read(source, model=Thing).batches if batch.rows]

    assert [row[0] for row in batch.rows] == ["1", "2", None, "4"]
    assert list(batch.marks) == ["source #1", "sheet 4", "source #3", "source #4"]
    assert batch.broken[1].startswith('field "size" does not fit the model Thing (int_parsing)')
    assert (set(batch.broken), batch.deleted) == ({1, 2}, {3})
    assert "secret" not in str(batch.broken)


def test_a_raise_keeps_what_was_read_and_shows_no_value():
    def source():
        yield {"id": "1"}
        int("secret")

    batches = read(source).batches
    assert next(batches).rows == [("1",)]
    with pytest.raises(SourceError, match=r"ValueError at test_python.py:\d+ in source") as raised:
        list(batches)
    assert "secret" not in str(raised.value)


def test_a_position_that_would_come_back_changed_is_refused():
    with pytest.raises(SourceError, match="isoformat"):
        list(read(lambda: [Position(datetime.now(UTC))]).batches)


def sized(limit: int, file: Path | None = None):
    yield {"id": f"{limit + 1} {file}"}


def test_options_take_their_parameters_types(tmp_path):
    batch = next(read(sized, folder=tmp_path, options={"limit": "4", "file": "a.db"}).batches)
    assert batch.rows == [(f"5 {tmp_path / 'a.db'}",)]


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        ({"options": {"limt": 1}}, 'did you mean "limit"'),
        ({}, 'needs the option "limit"'),
        ({"options": {"limit": "many"}}, "must be of type int"),
        ({"format": "xml"}, "takes no `format`"),
        ({"file": "a.json"}, "exactly one of"),
    ],
)
def test_a_wrong_definition_is_explained(keys, text):
    with pytest.raises(ProjectError, match=text):
        read(sized, **keys)


def test_a_module_that_another_hides_is_refused(offline):
    offline.write("json.py", "def loads():\n    yield {}")
    offline.producer("things", "key: id\nfields: {id: string}\npython: json:loads")
    assert "things.yaml:3: cannot load json:loads" in offline.command("check", status=2, PYTHONSAFEPATH="1").stderr


def test_a_source_that_waits_has_its_records_sent_at_the_next_position():
    def trickle():
        time.sleep(0.01)
        yield from ({"id": "a"}, {"id": "b"}, Position(1))
        raise AssertionError("the source was asked for more before its records were handed on")

    batch = next(read(trickle).batches)
    assert (len(batch.rows), batch.position) == (2, {"cursor": 1})


def test_a_source_may_be_annotated_with_a_type_that_only_type_checkers_import():
    def source(count: int) -> Iterator[dict]:
        yield {"id": str(count + 1)}

    assert [row[0] for batch in read(source, options={"count": "1"}).batches for row in batch.rows] == ["2"]
