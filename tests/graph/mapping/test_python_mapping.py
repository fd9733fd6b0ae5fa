"""Python mappings, with no server."""

import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from pydantic import BaseModel

from graphfeed import BadRecord, Project, ProjectError
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.schema import NodeSchema, is_grant
from graphfeed.graph.model.schema_table import SchemaTable
from graphfeed.testing import map_record

FIELDS = {"id": "string", "at": "timestamp", "author": "string", "tags": {"many": True}, "readers": {"many": True}}
RECORD = {"id": "1", "at": 1_000_001, "author": "ann", "tags": ["a", ""], "readers": ["kim"]}
SCHEMAS = SchemaTable()


def model(mapping, **producer):
    things = {"key": "id"} | (producer or {"fields": FIELDS})
    return ProjectMappings(Project("p", {"things": things}, {"all": {"map": {"things": mapping}}}), "all", SCHEMAS)


def mapped(mapping, records=(RECORD,), **producer):
    mapper = model(mapping, **producer).mappers["things"]
    return mapper.map([dict(each) for each in records], [each["id"] for each in records])


def described(content):
    """Each node's properties by label, and the readers of each label."""
    nodes = [(content.element, content.values)] if content.element else []
    nodes += [(id, v) for id, items in content.parts.items() if type(SCHEMAS[id]) is NodeSchema for v in items.values()]
    properties = {
        SCHEMAS[id].node_type.label: dict(zip([each.name for each in SCHEMAS[id].columns], values, strict=True))
        for id, values in nodes
    }
    grants = {
        (edge.target.label, key if edge.root else key[0])
        for id, items in content.parts.items()
        if is_grant(edge := SCHEMAS[id])
        for key in items
    }
    return properties, grants


def test_python_and_yaml_make_the_same_content():
    def function(record, graph):
        graph.node.set(at=record["at"])
        author = graph.shared("Author", login=record["author"]).set(seen=record["at"])
        graph.link(author, "WROTE", graph.node, {"at": record["at"]}, reverse="BY")
        for tag in record["tags"]:
            graph.link(graph.node, "TAGGED", graph.shared("Tag", name=tag))
        graph.grant(users=record["readers"], public=record["open"])

    wrote = {"type": "WROTE", "from": "Author", "key": {"login": "author"}, "set": {"seen": "at"}}
    edges = [wrote | {"properties": "at", "reverse": "BY"}, {"type": "TAGGED", "to": "Tag", "key": {"name": "tags"}}]
    yaml = {"node": "Thing", "set": "at", "edges": edges, "access": {"users": "readers", "public": "open"}}
    records = [RECORD | {"open": True}, RECORD | {"author": None, "readers": [], "open": None}]
    fields = FIELDS | {"open": "bool"}

    python = mapped({"node": "Thing", "python": function, "access": {}}, records, fields=fields)
    for ours, theirs in zip(python, mapped(yaml, records, fields=fields), strict=True):
        assert (ours.element, list(ours.values)) == (theirs.element, list(theirs.values))
        assert listed(ours.parts) == listed(theirs.parts)
        assert listed(ours.shared) == listed(theirs.shared)


def listed(parts):
    return {id: {key: list(values) for key, values in items.items()} for id, items in parts.items()}


def test_all_children_follow_the_grants_of_both_yaml_and_python():
    def function(record, graph):
        graph.node.set(by="python")
        graph.child("Note", id=record["id"]).set(text="x")
        graph.grant(teams=7, public=True)

    line = {"type": "HAS", "to": "Line", "owned": True, "key": {"name": "author"}, "set": "at"}
    yaml = {"node": "Thing", "set": {"at": "at", "by": "author"}, "edges": [line], "access": {"users": "readers"}}
    properties, grants = described(*mapped(yaml | {"python": function}))

    assert properties == {
        "Thing": {"at": 1_000_001, "by": "python", "_public": True},
        "Line": {"at": 1_000_001, "_public": True},
        "Note": {"text": "x", "_public": True},
    }
    assert grants == {(label, reader) for label in properties for reader in ("kim", "7")}


def test_access_fails_closed():
    def function(record, graph):
        graph.child("Note", id=record["id"])

    assert model({"node": "Thing", "python": function, "access": {}}).layout.restricted == {"Thing"}
    assert described(*mapped({"python": function, "access": {}})) == ({"Note": {"_public": None}}, set())
    assert described(*mapped({"python": function, "access": {"users": "readers"}}))[1] == {("Note", "kim")}


class Part(BaseModel):
    day: date
    count: int = 3


class Thing(BaseModel):
    id: str
    at: datetime
    price: Decimal
    extra: dict[str, int]
    parts: list[Part]


def test_a_mapping_gets_its_model_with_native_values():
    seen = []
    record = {"id": "1", "at": 5, "price": "1.10", "extra": '{"a":1}', "parts": [{"day": 1, "count": None}]}
    _, refused = mapped(
        {"python": lambda thing, _: seen.append(thing)}, [record, record | {"at": None, "parts": []}], model=Thing
    )

    at, parts = datetime(1970, 1, 1, 0, 0, 0, 5, UTC), [Part(day=date(1970, 1, 2))]
    assert seen == [Thing(id="1", at=at, price=Decimal("1.10"), extra={"a": 1}, parts=parts)]
    assert 'field "at" does not fit the model Thing (missing)' in str(refused)


@pytest.mark.parametrize(
    ("fault", "text"),
    [
        (lambda g: int("secret"), "raised ValueError at test_python_mapping.py:"),
        (lambda g: g.node.set(a={"secret": 1}), '"a" holds a dict'),
        (lambda g: g.node.set(a=[1, "secret"]), "mixed types"),
        (lambda g: g.node.set(a=[["secret"]]), '"a" holds a list'),
        (lambda g: g.node.set(a=2**63), "64 bits"),
        (lambda g: g.node.set(a=float("nan")), "not finite"),
        (lambda g: g.node.set(a="secret\ud800"), "not valid Unicode"),
        (lambda g: g.node.set(_public=True), "does not start with _"),
        (lambda g: g.node.label("User"), "a key of its own"),
        (lambda g: g.shared("Tag", name="a").label("Hot"), "use child()"),
        (lambda g: g.shared("Tag", name=5), "keyed by (name: int) here, but by (name: string)"),
        (lambda g: g.shared("Thing", code="secret"), "keyed by (code: string) here, but by (id: string)"),
        (lambda g: g.shared("New", name=["secret"]), "is a list"),
        (lambda g: g.link(g.node, "", g.node), "a type needs a name"),
        (lambda g: g.grant(users="secret"), "add `access: {}`"),
    ],
)
def test_a_fault_rejects_one_record_and_shows_no_value(fault, text):
    def function(record, graph):
        graph.link(graph.node, "TAGGED", graph.shared("Tag", name="a"))
        if record["id"] == "2":
            fault(graph)

    first, bad, last = mapped({"node": "Thing", "python": function}, [RECORD | {"id": id} for id in "123"])

    assert first.parts == last.parts != {}
    assert isinstance(bad, BadRecord)
    assert text in str(bad)
    assert "secret" not in str(bad)


def test_a_mapping_takes_two_arguments():
    with pytest.raises(ProjectError, match=r"\(record, graph\)"):
        model({"python": lambda record: None})


def test_map_record_shows_what_a_graph_would_hold():
    def function(record, graph):
        page = graph.child("Page", book=record["id"], number=1).label("Cover").set(words=3)
        graph.link(page, "SHOWS", graph.shared("Tag", name="a"), {"weight": 0.5})
        graph.link(page, "SHOWS", graph.shared("Tag", name=None))
        graph.shared("Tag", name="unlinked").set(colour="red")

    result, page = map_record(function, RECORD), ("Page", ("1", 1))

    assert result.nodes == {page: {"words": 3}, ("Tag", "a"): {}}
    assert (result.owned, result.labels) == ({page}, {page: {"Cover"}})
    assert result.links == {(page, "SHOWS", ("Tag", "a")): {"weight": 0.5}}
    with pytest.raises(BadRecord, match="True, False or None"):
        map_record(lambda _, graph: graph.grant(public="false"), RECORD)


def test_map_record_gives_each_node_the_values_that_the_mapping_set_on_it():
    def function(record, graph):
        graph.node.set(id="1", day=date(1970, 1, 4), price=Decimal("1.5"))
        graph.link(graph.node, "HAS", graph.shared("Tag", name="a").set(day=3, price="1.5"), {"day": 3})

    result = map_record(function, RECORD, node="Thing", key={"id": "1"})
    assert result.nodes["Thing", "1"] == {"id": "1", "day": date(1970, 1, 4), "price": Decimal("1.5")}
    assert result.nodes["Tag", "a"] == {"day": 3, "price": "1.5"}
    assert list(result.links.values()) == [{"day": 3}]


def test_a_mapping_may_be_annotated_with_a_name_that_only_a_type_checker_imports():
    def function(record: Undefined, graph):  # noqa: F821
        graph.node.set(title="T")

    (content,) = mapped({"node": "Thing", "python": function})
    assert list(content.values) == ["T"]


CODE = """
LIMIT = 3
seen = {}

def short(text):
    return seen.setdefault(text, text[:LIMIT])

def unrelated():
    return 1

def function(record, graph):
    graph.node.set(name=short(record["author"]))
"""


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        ("name=", "title=", True),
        ("[:LIMIT]", "[LIMIT:]", True),
        ("= 3", "= 4", True),
        ("return 1", "return 2", False),
        ("graph):\n", "graph):  # A comment.\n\n", False),
        ("seen = {}", "seen = {'a': 'b'}", False),
    ],
)
def test_an_edit_of_the_code_changes_the_fingerprint(tmp_path, monkeypatch, old, new, changes):
    def fingerprint(name, code):
        (tmp_path / name).mkdir()
        (tmp_path / name / "edited.py").write_text(code)
        monkeypatch.syspath_prepend(tmp_path / name)
        try:
            return model({"node": "Thing", "python": "edited:function"}).layout.fingerprint
        finally:
            del sys.modules["edited"]

    assert (fingerprint("before", CODE) != fingerprint("after", CODE.replace(old, new))) == changes
