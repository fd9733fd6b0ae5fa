"""A replay leaves the graph as a clean load under the current mapping would."""

import pytest

from graphfeed.errors import Fenced
from tests.support import ARTICLES, NEWS, article, wait_for

RECORDS = [
    article(n, year=2000 + n, author="ann", author_name="Ann", tags=["a", f"t{n}"], team="red") for n in range(6)
]
RECORDS += [article("gone", removed=True), article("all", open=True)]

MAPPINGS = {
    "a property is removed": NEWS.replace("title, year,", "title,"),
    "a property is renamed": NEWS.replace("[title, year, version]", "{title: title, when: year}"),
    "an edge type is renamed": NEWS.replace("TAGGED", "ABOUT"),
    "a shared label is renamed": NEWS.replace("to: Tag", "to: Topic"),
    "a shared property is removed": NEWS.replace(", set: {name: author_name}", ""),
    "access is removed": NEWS.partition("    access")[0],
    "the label is renamed": NEWS.replace("node: Article", "node: Story"),
    "the key is renamed": NEWS.replace("node: Article", "node: Article\n    key: {ref: id}"),
    "shared nodes become children": NEWS.replace("key: {name: tags}", "key: {name: tags}, owned: true"),
    "the record becomes an edge": """map: {articles: {edge: USES, from: {node: Author, key: {login: author}},
        to: {node: Tag, key: {name: tags}}}}""",
}


@pytest.mark.parametrize("mapping", MAPPINGS.values(), ids=MAPPINGS)
def test_a_replay_equals_a_clean_load_and_can_be_undone(site, mapping):
    site.news().load(RECORDS)
    first = site.sandbox.snapshot()
    site.news(consumer=mapping).replay()
    replayed = site.sandbox.snapshot()

    site.news().replay()
    assert site.sandbox.snapshot() == first
    site.sandbox.empty_graph()
    site.news(consumer=mapping).consume()
    assert replayed == site.sandbox.snapshot() != first


def test_a_producer_that_leaves_the_mapping_leaves_the_graph(site):
    site.news(consumer=NEWS + "  extra: {node: Extra, edges: [{type: TAGGED, to: Tag, key: {name: tags}}]}\n")
    site.producer("extra", ARTICLES)
    site.records(RECORDS)
    site.sandbox.run(site.project)
    site.news().replay()
    assert site.column("MATCH (n:Extra) RETURN n") == []
    assert site.column("MATCH (n:Article) RETURN count(n)") == [7]


def test_a_changed_mapping_says_a_replay_is_due_and_fences_the_old_one(site):
    site.news().records(RECORDS)
    site.produce()
    old = site.start("consume")
    wait_for(lambda: site.column("MATCH (a:Article) RETURN count(a)") == [7])

    site.news(consumer=NEWS.replace("TAGGED", "ABOUT"))
    assert "a replay is due" in site.command("consume", "--once").stderr
    assert old.wait(60) == 1
    assert "a newer mapping" in old.output()
    assert "6 updated" in site.command("replay").stdout
    assert "replay" not in site.command("consume", "--once").stderr
    with pytest.raises(Fenced, match="graphfeed replay"):
        site.news().consume()


def test_a_replay_from_a_time_maps_only_later_messages(site):
    site.news().load([article(1, tags=["a"])])
    (moment,) = site.column("RETURN toString(datetime() + duration('PT0.01S'))")
    site.load([article(2, tags=["a"])])
    site.news(consumer=NEWS.replace("TAGGED", "ABOUT")).command("replay", "--from", moment)

    assert (site.edges("TAGGED"), site.edges("ABOUT")) == ([("1", "a")], [("2", "a")])
    assert "a replay is due" in site.command("consume", "--once").stderr


def test_a_replay_onto_an_up_to_date_graph_writes_nothing(site):
    site.news().load(RECORDS)
    assert +site.replay() == {"read": 8, "unchanged": 8}


def test_a_renamed_producer_keeps_its_children(site):
    owning = NEWS.replace("to: Tag,", "to: Tag, owned: true, set: [year], properties: [title],")
    site.news(consumer=owning).load(RECORDS)
    expected = site.sandbox.snapshot()
    (site.folder / "producers/articles.yaml").rename(site.folder / "producers/stories.yaml")
    site.consumer("news", owning.replace("articles:", "stories:"))
    site.sandbox.run(site.project)
    site.replay()
    assert site.sandbox.snapshot() == expected
