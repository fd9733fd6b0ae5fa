"""Schemas for editors, and shell completion."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from graphfeed.config.definition import Definition
from graphfeed.config.editor_schemas import editor_schema
from graphfeed.connectors.ready_made import ready_made


def faults(kind, data):
    return [error.message for error in Draft7Validator(editor_schema(kind)).iter_errors(data)]


def test_the_ready_made_files_fit_their_schemas():
    project = ready_made()
    for kind, definitions in (("producer", project.producers), ("consumer", project.consumers)):
        Draft7Validator.check_schema(editor_schema(kind))
        assert not [fault for definition in definitions.values() for fault in faults(kind, definition.data)]


def test_the_schemas_take_variables_and_refuse_mistakes():
    producer = {"file": "a.csv", "key": "id", "fields": {"id": None}}
    assert not faults("producer", producer | {"delete_missing": "${ALL:-true}"})
    assert faults("producer", producer | {"fields": {"id": "datetime"}})
    assert faults("consumer", {"map": {"a": {"node": "A", "sett": []}}})
    assert faults("project", {"name": "a", "partitions": "many"})


def test_each_new_file_points_at_a_schema_that_it_fits(cli):
    cli("init", "--from", "rss")
    Path(".schemas/producer.json").write_text("{")
    cli("editor")
    files = list(Path().rglob("*.yaml"))

    assert len(files) == 3
    for file in files:
        schema = file.parent / file.read_text().splitlines()[0].partition("$schema=")[2]
        assert Draft7Validator(json.loads(schema.read_text())).is_valid(Definition("", file).data)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("-C p run ", "rss"), ("produce -C p ", "rss_items"), ("init --from ji", "jira"), ("prev", "preview")],
)
def test_bash_completes_commands_and_names(cli, typed, offered):
    cli("-C", "p", "init", "--from", "rss")
    script = cli("completion", "bash") + '\n_python_argcomplete graphfeed 2>/dev/null; echo "${COMPREPLY[@]}"'
    line = f"graphfeed {typed}"
    variables = {"COMP_LINE": line, "COMP_POINT": str(len(line)), "COMP_TYPE": "9"}
    variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(["bash", "-c", script], env=os.environ | variables, capture_output=True, text=True)

    assert [word for word in done.stdout.split() if not word.startswith("-")] == [offered]
