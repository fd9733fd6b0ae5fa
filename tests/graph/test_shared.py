"""A value on a shared node or a shared child comes from a living record, and only that record's readers find it."""

import pytest

from tests.support import ARTICLES, DELETING, article, found

MAPPING = """
map:
  articles:
    node: Article
    access: {users: readers, public: open}
    edges:
      - {type: ON, to: Topic, key: {name: tags}, set: {note: title}, search: [name, note], owned: OWNED}
      - {type: SEES, to: Topic, key: {name: author}}
"""
SHARED_NODE, SHARED_CHILD = (MAPPING.replace("OWNED", owned) for owned in ("false", "true"))
NOTES = "MATCH (t:Topic) RETURN coalesce(t.note, '-')"

CODE = """
def without_a_node(record, graph):
    topic = graph.child("Topic", name=record["team"]).set(note=record["title"])
    if record["author"]:
        graph.link(graph.shared("Author", login=record["author"]).set(name=record["author_name"]), "ON", topic)
    graph.grant(users=record["readers"], public=record["open"])
"""
CODED = """
map:
  articles:
    python: topics:without_a_node
    access: {}
    search_labels: {Topic: [note], Author: [login, name]}
"""


def note(id, text, version=1, **fields):
    return article(id, version, tags=["t"], **fields) | {"title": text}


@pytest.mark.parametrize("mapping", [SHARED_NODE, SHARED_CHILD], ids=["node", "child"])
def test_a_restricted_value_is_never_found_and_goes_with_its_record(site, mapping):
    site.news(consumer=mapping).load([note(1, "plain", open=True)])
    site.load([note(2, "secret", readers=["kim"])])
    assert found(site, "secret") == []
    assert found(site, "t secret") == [{"name": "t"}]
    assert found(site, "secret", "kim") == [{"name": "t", "note": "secret"}]

    site.load([article(2, 2, removed=True)])
    assert site.column(NOTES) == ["plain"]
    assert found(site, "plain") == [{"name": "t", "note": "plain"}]
    site.command("verify")


def test_a_shared_node_is_found_only_through_a_record_that_the_user_reads(site):
    site.news(consumer=SHARED_NODE).load([note(1, "secret", readers=["kim"])])
    assert (found(site, "t"), found(site, "t", "eve")) == ([], [])
    assert found(site, "t", "kim") == [{"name": "t", "note": "secret"}]


def test_the_readers_of_any_record_that_sets_the_value_find_it(site):
    many = [note(number, "same", readers=["kim"]) for number in range(200)]
    site.news(consumer=SHARED_NODE).load([note("first", "same", readers=["lee"])])
    site.load(many)
    assert found(site, "same", "lee") == [{"name": "t", "note": "same"}]


@pytest.mark.parametrize("mapping", [SHARED_NODE, SHARED_CHILD], ids=["node", "child"])
def test_a_value_is_found_again_among_many_records_that_set_none(site, mapping):
    site.news(consumer=mapping).load([note("old", "old")])
    site.load([note(number, None) for number in range(200)])
    site.load([note("new", "new")])
    site.load([note("new", None, 2)])
    assert site.column(NOTES) == ["old"]
    site.load([article("old", 2, removed=True)])
    assert site.column(NOTES) == ["-"]


def test_a_value_returns_when_the_nodes_own_record_goes(site):
    site.news()
    fields = "{login: string, name: string, gone: bool}"
    site.producer("authors", f"file: authors.jsonl\nkey: login\ndeleted_when: gone\nfields: {fields}")
    site.consumer("people", "map: {authors: {node: Author, set: [name]}}")
    site.load([{"login": "ann", "name": "Ann Lee"}], "authors")
    site.load([article(1, author="ann", author_name="A.")])
    site.load([{"login": "ann", "gone": True}], "authors")
    assert site.column("MATCH (a:Author) RETURN a.name") == ["A."]


def test_a_record_that_is_an_edge_retracts_its_values(site):
    ends = "from: {node: Author, key: {login: author}, set: {name: author_name}}, to: {node: Tag, key: {name: team}}"
    site.news(consumer=f"map: {{articles: {{edge: USES, {ends}}}}}")
    site.load([article(1, author="ann", author_name="First", team="a")])
    site.load([article(2, author="ann", author_name="Second", team="a")])
    site.load([article(2, 2, removed=True)])
    assert site.column("MATCH (a:Author) RETURN a.name") == ["First"]


def test_records_without_nodes_keep_their_values_and_readers_apart(site):
    site.write("topics.py", CODE)
    site.news(consumer=CODED).load([article(1, team="t", title="plain", open=True)])
    site.load([article(2, team="t", title="secret", readers=["kim"], author="ann", author_name="Ann")])
    assert found(site, "secret ann") == []
    assert found(site, "secret ann", "kim") == [{"login": "ann", "name": "Ann"}, {"name": "t", "note": "secret"}]

    site.load([article(2, 2, removed=True)])
    assert found(site, "plain ann") == [{"name": "t", "note": "plain"}]


def test_a_childs_bookkeeping_does_not_grow_with_its_parents(site):
    mapping = SHARED_CHILD.replace("users: readers, ", "")
    site.news(DELETING, mapping)
    site.load([note(number, f"note {number}", open=number == 7) for number in range(3000)])
    assert site.column("MATCH (t:Topic) RETURN [size(t._gf) < 1000, t._public]") == [[True, True]]

    site.produce([note(2999, "note 2999")], allow_deletes=True)
    site.consume()
    assert site.column("MATCH (t:Topic) RETURN [t.note, t._public]") == [["note 2999", None]]
    site.load([article(2999, 2, removed=True)])
    assert not site.sandbox.snapshot().nodes


@pytest.mark.parametrize("mapping", [SHARED_NODE, SHARED_CHILD], ids=["node", "child"])
@pytest.mark.parametrize("damage", ["SET t.note = 'by hand'", "REMOVE t.note", "DETACH DELETE t"])
def test_verify_finds_and_repairs_a_value_that_no_record_sets(site, mapping, damage):
    site.news(consumer=mapping).load([note(number, "right", open=True) for number in range(12)])
    before = site.sandbox.snapshot()
    site.sandbox.query(f"MATCH (t:Topic) {damage}")
    assert "all repaired" in site.command("verify", "--repair").stdout
    assert site.sandbox.snapshot() == before
    site.load([article(number, 2, removed=True) for number in range(11)])
    assert site.column(NOTES) == ["right"]


def test_the_child_of_a_shared_child_is_shared_too(site):
    remarks = "edges: [{type: HAS, to: Remark, key: year, owned: true, set: {text: title}, search: [text]}]"
    site.news(consumer=SHARED_CHILD.replace("set: {note: title}, search: [name, note]", remarks))
    site.load([note(1, "plain", year=1, open=True)])
    site.load([note(2, "secret", year=1, readers=["kim"])])
    assert (found(site, "secret"), found(site, "secret", "kim")) == ([], [{"year": 1, "text": "secret"}])
    site.load([article(2, 2, removed=True)])
    assert found(site, "plain") == [{"year": 1, "text": "plain"}]


def test_a_restricted_value_stays_hidden_on_an_open_child_that_is_back_to_one_parent(site):
    owning = "{type: HAS, to: Topic, key: {name: tags}, owned: true, set: {note: title}}"
    site.producer("pages", ARTICLES.replace("articles.jsonl", "pages.jsonl"))
    site.news(consumer=SHARED_NODE + f"  pages: {{node: Page, edges: [{owning}]}}\n")
    site.write("graphfeed.yaml", "name: site\npartitions: 1\n")
    site.load([note(1, "secret", readers=["kim"])])
    site.load([note(1, None), note(2, None)], "pages")
    site.load([article(2, 2, removed=True)], "pages")
    assert found(site, "secret") == []


def test_a_child_keeps_count_of_its_parents_when_their_producer_is_renamed(site):
    site.news(consumer=SHARED_CHILD).load([note(number, "plain", readers=["kim"]) for number in range(20)])
    (site.folder / "producers/articles.yaml").rename(site.folder / "producers/stories.yaml")
    site.consumer("news", SHARED_CHILD.replace("articles:", "stories:"))
    site.load(name="stories")
    site.replay()
    site.command("verify")
