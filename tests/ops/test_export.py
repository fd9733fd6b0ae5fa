"""Any label as CSV or JSON Lines."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphfeed import GraphfeedError
from graphfeed.ops.export import opened
from graphfeed.util.spreadsheets import guard, unguard

NOTES = "file: {}\nkey: id\nfields: {{id: int, text: string, at: timestamp, done: bool}}\n"


def test_a_label_is_exported_without_bookkeeping_and_reads_back_the_same(site):
    site.producer("notes", NOTES.format("notes.jsonl"))
    site.consumer("notes", "map: {notes: {node: Note, set: [text, at, done]}}")
    first = {"id": -1, "text": "=A1,\n“é”", "at": "2024-06-03T10:00:00.000001Z", "done": False}
    site.load([first, {"id": 2, "text": "'@home"}], "notes")
    before = site.sandbox.snapshot()

    rows = sorted(map(json.loads, site.command("export", "Note", "--format", "jsonl").stdout.splitlines()), key=len)
    assert rows == [{"id": 2, "text": "'@home"}, first | {"at": "2024-06-03T10:00:00.000001000+00:00"}]
    site.command("export", "Note", "-o", "notes.csv")
    text = (site.folder / "notes.csv").read_text(encoding="utf-8")
    assert text.startswith("id,text,at,done\n")
    assert "\n-1,\"'=A1," in text
    assert 'did you mean "Note"' in site.command("export", "Notes", status=2).stderr

    site.command("export", "Note", "--format", "jsonl", "-o", "again.jsonl")
    site.producer("notes", NOTES.format("again.jsonl"))
    site.sandbox.run(site.project)
    assert site.sandbox.snapshot() == before


@given(st.text("'=+-@ \t\ra"))
def test_guarded_text_is_no_formula_and_comes_back(text):
    assert not guard(text).lstrip().startswith(tuple("=+-@"))
    assert unguard(guard(text)) == text


def test_a_failed_export_leaves_the_old_file(tmp_path):
    def fail_halfway():
        with opened(tmp_path / "old.csv") as file:
            file.write("half")
            raise OSError(28, "No space left")

    (tmp_path / "old.csv").write_text("whole")
    with pytest.raises(GraphfeedError, match="No space left"):
        fail_halfway()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["whole"]
