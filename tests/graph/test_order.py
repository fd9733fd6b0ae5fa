"""The graph never goes back in time."""

import json

from tests.support import ARTICLES, NEWS, article

BOTH = NEWS.replace("articles:", "articles: &same") + "  dump: *same\n"
TITLES = "MATCH (a:Article) RETURN a.title"


def two_sources(site):
    site.news(consumer=BOTH).producer("dump", ARTICLES.replace("articles.jsonl", "dump.jsonl"))


def test_a_producer_sends_no_lower_version_but_a_change_under_the_same_one(site):
    site.news().load([article(1, 5, readers=["kim"])])
    assert site.produce([article(1, 4, title="old", readers=["kim", "lee"])])["sent"] == 0
    assert site.produce([article(1, 5, readers=[])])["sent"] == 1
    site.consume()

    assert site.column(TITLES) == ["Title 1"]
    assert site.edges("CAN_READ") == []


def test_an_old_dump_neither_overwrites_nor_revives(site):
    two_sources(site)
    site.load([article(1, 5, title="live", tags=["new"]), article(2, 5, removed=True), article(3, 1, title="live")])
    site.load([article(n, 3, title="dump", tags=["old"], readers=["kim"]) for n in (1, 2, 3)], "dump")
    expected = site.sandbox.snapshot()

    assert site.column("MATCH (a:Article) RETURN [a.id, a.title]") == [["1", "live"], ["3", "dump"]]
    assert site.edges("TAGGED") == [("1", "new"), ("3", "old")]
    assert site.edges("CAN_READ") == [("kim", "3")]
    site.replay()
    assert site.sandbox.snapshot() == expected
    site.sandbox.empty_graph()
    site.consume()
    assert site.sandbox.snapshot() == expected


def test_a_second_producer_can_join_a_loaded_label(site):
    site.news().load([article(1, 5, title="live", tags=["a"])])
    two_sources(site)
    site.load([article(1, 3, title="dump", tags=["a", "b"])], "dump")
    site.replay()
    assert (site.column(TITLES), site.edges("TAGGED")) == (["live"], [("1", "a")])


def test_a_repeated_key_ends_at_its_last_occurrence_and_never_swings_back(site):
    site.news(ARTICLES.replace("version: version\n", ""))
    filler = [article(f"n{n}") for n in range(6000)]
    records = [article(1, title="first"), article(2, title="first"), article(2, title="last"), *filler]
    site.load([*records, article(1, title="last")])
    assert site.column("MATCH (a:Article) WHERE a.id IN ['1', '2'] RETURN a.title") == ["last", "last"]

    assert site.produce([*records, article(1, title="last"), article("new")])["sent"] == 1


def test_search_shows_each_user_only_what_they_may_read(site):
    site.news()
    site.producer("teams", "file: teams.jsonl\nkey: name\nfields: {name: string, size: int, members: {many: true}}")
    site.consumer("teams", "map: {teams: {node: Team, edges: [{type: MEMBER_OF, from: User, key: {login: members}}]}}")
    site.produce([{"name": "red", "members": ["lee"]}], "teams")
    site.load([article(1, readers=["kim"]), article(2, team="red"), article(3, open=True), article(4, readers=[""])])

    def found(*arguments):
        lines = site.command("search", 'title" OR (', "--json", *arguments).stdout.splitlines()
        return sorted(json.loads(line)["properties"]["id"] for line in lines)

    assert (found("--as", "kim"), found("--as", "lee"), found()) == (["1", "3"], ["2", "3"], ["3"])
    site.load([{"name": "red", "members": ["lee"], "size": "rejected"}], "teams")
    assert found("--as", "lee") == ["3"]

    site.sandbox.empty_graph()
    assert "being rebuilt" in site.command("search", "title", status=1).stderr
    site.consume()
    assert found("--as", "kim") == ["1", "3"]


def test_within_a_partition_the_last_message_names_a_shared_node(site):
    site.news().write("graphfeed.yaml", "name: site\npartitions: 1\n")
    site.load([article(1, author="ann", author_name="first")])
    new_then_updated = [(2, 1), (1, 2)]
    updated_then_new = [(1, 3), (3, 1)]
    one_key_twice = [(1, 4), (2, 2), (1, 5)]
    for messages in new_then_updated, updated_then_new, one_key_twice:
        for id, version in messages:
            name = f"from {id} at {version}"
            site.produce([article(id, version, author="ann", author_name=name)])
        site.consume()
        assert site.column("MATCH (n:Author) RETURN n.name") == [name]
