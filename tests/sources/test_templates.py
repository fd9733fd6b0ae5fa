"""Fields that are made from other fields."""

import threading
from contextlib import closing

import pytest

from graphfeed.errors import ProjectError
from graphfeed.ops.check import check
from graphfeed.sources.registry import open_source

FIELDS = 'key: name\nfields: {name: {template: "{{org}}/{{id}}"}, id: int, org: {nulls: N/A}}\n'
FILES = {
    "a.json": '[{"id": 1, "org": "red"}, {"id": 2}]',
    "a.jsonl": '{"id": 1, "org": "red"}\n{"id": 2, "org": " "}\n',
    "a.yaml": "- {id: 1, org: red}\n- {id: 2, org: null}\n",
    "a.csv": "id,org\n1,red\n2,N/A\n",
    "a.xml": "<a><b><id>1</id><org>red</org></b><b><id>2</id></b></a>",
}


@pytest.mark.parametrize("file", FILES)
def test_a_template_is_filled_in_every_format_and_is_null_if_a_value_is_missing(offline, file):
    offline.write(file, FILES[file])
    offline.producer("things", f"file: {file}\n{FIELDS}")
    project = offline.project
    with closing(open_source(project, "things", project.producer("things"), threading.Event())) as source:
        assert [row[0] for batch in source.read(None).batches for row in batch.rows] == ["red/1", None]


def test_a_large_xml_file_is_keyed_by_a_template_in_every_read(site):
    def write(numbers):
        records = "".join(f"<b><id>{id}</id><org>red</org><x>{'x' * 3000}</x></b>" for id in numbers)
        site.write("a.xml", f"<a>{records}</a>")

    site.producer("things", f"file: a.xml\nrecords: a/b\ndelete_missing: true\n{FIELDS}")
    write(range(500))
    assert site.produce(name="things")["sent"] == 500
    write(range(1, 501))
    counts = site.produce(name="things")
    assert (counts["sent"], counts["unchanged"], counts["deleted"]) == (1, 499, 1)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ('id: string, x: {template: "{{di}}"}', 'unknown field "di"'),
        ('id: string, x: {template: "{{x}}"}', "single values from the source"),
        ('id: string, y: {many: true}, x: {template: "{{y}}"}', "single values from the source"),
        ("id: string, x: {template: a, path: b}", "remove `path`"),
        ("id: {template: a}, x: string", "fixed text"),
        ("id: string, x: {from: repo}", "this producer has none"),
    ],
)
def test_check_refuses_what_cannot_work(offline, fields, cause):
    offline.producer("things", f"file: a.json\nkey: id\nfields: {{{fields}}}\n")
    with pytest.raises(ProjectError, match=f"producers/things.yaml:3: .*{cause}"):
        check(offline.project, ["things"])
