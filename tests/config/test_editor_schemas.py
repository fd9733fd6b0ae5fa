"""The JSON Schemas for editors."""

import json

from jsonschema import Draft7Validator

from graphfeed.config.definition import Definition
from graphfeed.config.editor_schemas import editor_schema
from graphfeed.connectors.ready_made import ready_made
from tests.cli.in_process import call


def errors(kind, data):
    return [error.message for error in Draft7Validator(editor_schema(kind)).iter_errors(data)]


def test_the_ready_made_files_fit_their_schemas():
    project = ready_made()
    for kind, definitions in (("producer", project.producers), ("consumer", project.consumers)):
        Draft7Validator.check_schema(editor_schema(kind))
        assert not [error for definition in definitions.values() for error in errors(kind, definition.data)]


def test_the_schemas_take_variables_and_refuse_invalid_files():
    producer = {"file": "a.csv", "key": "id", "fields": {"id": None}}
    assert not errors("producer", producer | {"delete_missing": "${ALL:-true}"})
    assert errors("producer", producer | {"fields": {"id": "datetime"}})
    assert errors("consumer", {"map": {"a": {"node": "A", "sett": []}}})
    assert errors("project", {"name": "a", "partitions": "many"})


def test_each_new_file_points_at_a_schema_that_it_fits(offline):
    (offline.folder / "graphfeed.yaml").unlink()
    call(offline, "init", "--from", "rss")
    offline.write(".schemas/producer.json", "{")
    call(offline, "editor")
    files = list(offline.folder.rglob("*.yaml"))

    assert len(files) == 3
    for file in files:
        schema = file.parent / file.read_text().splitlines()[0].partition("$schema=")[2]
        assert Draft7Validator(json.loads(schema.read_text())).is_valid(Definition("", file).data)
