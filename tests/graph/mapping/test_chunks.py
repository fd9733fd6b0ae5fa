"""What `embed` makes of a record, without servers."""

import pytest

from graphfeed import Project, ProjectError
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.ops.check import check, open_beside_restricted

FIELDS = {"id": "string", "title": "string", "parts": {"many": True}, "year": "int"}


def project(embedder=True, others=(), **mapping):
    settings = {"name": "p"} | ({"embedder": {"model": "m", "url": "http://127.0.0.1"}} if embedder else {})
    producers = {name: {"file": "a.jsonl", "key": "id", "fields": FIELDS} for name in ("pages", *others)}
    mappings = {"pages": {"node": "Page", "set": ["title", "parts", "year"]} | mapping} | dict(others)
    return Project(settings, producers, {"wiki": {"map": mappings}})


def chunks(record, **mapping):
    model = ProjectMappings(project(**mapping), "wiki")
    (content,) = model.mappers["pages"].map([{"id": "1", "title": None, "parts": [], "year": 1} | record], ["1"])
    if isinstance(content, Exception):
        return str(content)
    return [values for items in content.parts.values() for values in items.values() if values]


def test_text_is_split_at_natural_boundaries_and_each_chunk_comes_once():
    record = {"title": "One sentence here. A second one too.\n\nShort.", "parts": [" ", "Short.", "Last"]}
    expected = [("One sentence here.", 0), ("A second one too.", 1), ("Short.", 2), ("Last", 3)]
    assert chunks(record, embed=["title", "parts"], chunk_size=20) == expected
    assert chunks({}, embed=["title", "parts"]) == []


def test_a_python_mappings_properties_are_split_too():
    def mapping(record, graph):
        graph.node.set(summary=record["title"] or 5)

    assert chunks({"title": "Text"}, embed="summary", python=mapping) == [("Text", 0)]
    assert 'the property "summary" is not text' in chunks({}, embed="summary", python=mapping)
    assert "not valid Unicode" in chunks({"title": "x\ud800"}, embed="summary", python=mapping)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"embed": "titel"}, 'did you mean "title"'),
        ({"embed": "year"}, "only text can be embedded"),
        ({"embed": "title", "embedder": False}, "needs a model; add a line such as embedder:"),
        ({"embed": "title", "others": {"other": {"node": "PageChunk"}}}, "PageChunk is keyed by"),
        (
            {"embed": "title", "others": {"other": {"node": "Page", "set": {"more": "title"}, "embed": "more"}}},
            "pages and other both have `embed` on Page",
        ),
    ],
)
def test_check_names_what_cannot_be_embedded(options, text):
    with pytest.raises(ProjectError, match=text):
        check(project(**options), consumers=["wiki"])


def test_check_warns_of_an_open_record_under_a_restricted_parent():
    link = {"embed": "title", "edges": [{"type": "IN", "to": "Space", "key": {"id": "title"}}]}
    spaces = {"spaces": {"node": "Space", "access": {}}}
    (warning,) = open_beside_restricted(project(others=spaces, **link), "wiki")
    assert "Page has no `access`" in warning
    assert "`access: {inherit: IN}`" in warning
    assert list(open_beside_restricted(project(others=spaces, access={"inherit": "IN"}, **link), "wiki")) == []
