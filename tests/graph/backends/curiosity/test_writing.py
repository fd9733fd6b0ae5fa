"""What lands in a workspace."""

import pytest

from graphfeed.config.project import Project
from graphfeed.errors import BadRecord, GraphfeedError
from graphfeed.graph.backends import registry
from graphfeed.graph.backends.curiosity.names import NOBODY
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.changes import Change, Changes
from graphfeed.graph.model.conflicts import former_record_types
from tests.graph.backends.curiosity.feeding import CONSUMER, PEOPLE, VARIABLES, WITH_PEOPLE, Feeder
from tests.graph.backends.curiosity.standin import READINGS, Workspace, uid_of
from tests.support import article

EVENTS = "file: events.jsonl\nkey: [day, number]\nfields: {day: date, number: int, at: timestamp, a: int, b: int}"


@pytest.fixture(params=[READINGS[0], READINGS[-1]], ids=str)
def workspace(request):
    return Workspace(request.param)


@pytest.fixture
def people(offline, workspace):
    offline.news(consumer=WITH_PEOPLE).producer("people", PEOPLE)
    return Feeder(offline, workspace)


def test_a_new_version_replaces_fields_edges_and_grants(people, workspace):
    people.load(article(1, year=1999, author="ann", author_name="Ann", tags=["a", "b"], readers=["kim"]))
    outcome = people.load(article(1, 2, author="ann", tags=["b", "c"]))

    assert workspace.content("Article", "1") == {"id": "1", "title": "Title 1", "version": 2}
    assert workspace.content("Author", "ann") == {"login": "ann"}
    assert workspace.pairs("TAGGED") == [("1", "b"), ("1", "c")]
    assert workspace.pairs("TAGGED_REVERSE") == [("b", "1"), ("c", "1")]
    assert workspace.keys("Tag") == ["b", "c"]
    assert workspace.readers("Article", "1") == set()
    assert outcome.records == {"updated": 1}
    assert outcome.by_type["Tag", "created"] == outcome.by_type["Tag", "deleted"] == 1


def test_a_reject_withdraws_the_grants_and_keeps_the_fields(people, workspace):
    people.load(article(1, readers=["kim"]))
    people.load(article(1, 2, rejected=True))

    assert workspace.readers("Article", "1") == set()
    assert workspace.content("Article", "1")["title"] == "Title 1"


def test_users_teams_and_membership(people, workspace, caplog):
    caplog.set_level("INFO")
    kim = {"login": "kim", "mail": "kim@example.com", "first": "K", "last": "M"}
    people.load(article(1, team="red", readers=["lee"]))
    people.load(kim | {"teams": ["red"]}, producer="people")
    assert workspace.content("_User", "kim") == {"email": "kim@example.com", "firstName": "K", "lastName": "M"}
    assert workspace.readers("Article", "1") == {"kim", "lee"}

    people.load(kim | {"mail": "k@example.com", "teams": ["blue"]}, producer="people")
    assert workspace.content("_User", "kim")["email"] == "k@example.com"
    assert workspace.pairs("_MemberOf") == [("kim", "blue")]
    assert workspace.readers("Article", "1") == {"lee"}

    people.load({"login": "kim", "removed": True}, producer="people")
    assert workspace.pairs("_MemberOf") == workspace.pairs("_HasMember") == []
    assert "example.com" not in caplog.text


def test_a_grant_leaves_an_existing_account_as_it_is(people, workspace):
    workspace.nodes[uid_of({"T": "_User", "K": "kim"})] = "_User", "kim", {"email": "kim@example.com"}
    people.load(article(1, readers=["kim"]))

    assert workspace.readers("Article", "1") == {"kim"}
    assert workspace.content("_User", "kim") == {"email": "kim@example.com"}


def test_logins_stay_apart_where_users_are_told_apart_by_email(people, workspace):
    workspace.users_by_email = True
    people.load(article(1, readers=["kim"]), article(2, readers=["lee"]))
    assert [workspace.readers("Article", key) for key in "12"] == [{"kim"}, {"lee"}]
    with pytest.raises(BadRecord, match="second account"):
        people.load({"login": "kim", "mail": "kim@example.com"}, producer="people")


def test_nobody_can_join_the_empty_team(people, workspace):
    with pytest.raises(BadRecord, match="must stay empty"):
        people.load({"login": "kim", "teams": [NOBODY.upper()]}, producer="people")
    assert workspace.pairs("_MemberOf") == []


def test_nodes_that_the_user_made_or_linked_stay(people, workspace):
    mine, noted = (uid_of({"T": "Tag", "K": name}) for name in ("mine", "noted"))
    workspace.nodes[mine] = "Tag", "mine", {"name": "mine", "colour": "red"}
    people.load(article(1, tags=["mine", "noted", "a"]))
    workspace.edges.add((noted, "LIKE", mine))
    people.load(article(1, 2, removed=True))

    assert (workspace.keys("Article"), workspace.keys("Tag")) == ([], ["mine", "noted"])
    assert workspace.content("Tag", "mine") == {"name": "mine", "colour": "red"}


def test_compound_keys_and_times_are_text(offline):
    offline.producer("events", EVENTS)
    offline.consumer("news", "graph: curiosity\nmap: {events: {node: Event, set: [at], timestamp: at}}")
    feeder = Feeder(offline, workspace := Workspace(may_be_public=lambda type, *_: type == "Event"))
    feeder.load({"day": 1, "number": 7, "at": -500_000}, producer="events")

    key = '["1970-01-02",7]'
    fields = {"_key": key, "day": "1970-01-02", "number": 7, "at": "1969-12-31T23:59:59.500000+00:00"}
    assert workspace.content("Event", key) == fields


def test_an_edge_stays_while_any_record_gives_it(offline, workspace):
    ends = "from: {node: Tag, key: {name: a}}, to: {node: Tag, key: {name: b}}"
    offline.producer("events", EVENTS)
    offline.consumer("news", f"graph: curiosity\nmap: {{events: {{edge: LIKE, {ends}}}}}")
    feeder = Feeder(offline, workspace)
    feeder.load(*[{"day": 1, "number": number, "a": 5, "b": 6} for number in (1, 2)], producer="events")

    feeder.load({"day": 1, "number": 1, "removed": True}, producer="events")
    assert workspace.pairs("LIKE") == [("5", "6")]
    feeder.load({"day": 1, "number": 2, "removed": True}, producer="events")
    assert workspace.pairs("LIKE") == workspace.pairs("LIKE_REVERSE") == workspace.keys("Tag") == []


def test_access_closes_earlier_loads_at_once_and_opens_only_after_a_replay(offline, workspace):
    without = CONSUMER.partition("    access")[0]
    workspace.may_be_public = lambda type, *_: not type.startswith("_")
    Feeder(offline.news(consumer=without), workspace).load(article(1))
    assert workspace.readers("Article", "1") == "anyone"

    Feeder(offline.news(consumer=CONSUMER), workspace)
    assert workspace.readers("Article", "1") == set()
    assert workspace.content("Article", "1")["title"] == "Title 1"

    feeder = Feeder(offline.news(consumer=without.replace("year, ", "")), workspace)
    assert workspace.readers("Article", "1") == set()
    feeder.graph.mark_replayed()
    assert workspace.readers("Article", "1") == "anyone"


def test_what_an_earlier_mapping_left_is_found_and_retracted(offline, people, workspace):
    people.load(article(1, author="ann", author_name="Ann"))
    people.load({"login": "kim"}, {"login": "lee", "removed": True}, producer="people")
    feeder = Feeder(offline.news(consumer=CONSUMER.replace(", set: {name: author_name}", "")), workspace)
    graph = feeder.graph

    (record_type,) = former_record_types(feeder.model.layout, graph.consumer_states()[feeder.project.group("news")])
    assert [key for keys in graph.records(record_type) for key in keys] == ["kim", "lee"]
    feeder.load(article(1, author="ann", author_name="Ann"))
    assert workspace.content("Author", "ann") == {"login": "ann"}


def test_a_type_keeps_its_key(offline, people, workspace):
    with pytest.raises(GraphfeedError, match="another key for Tag"):
        Feeder(offline.news(consumer=WITH_PEOPLE.replace("{name: tags}", "{word: tags}")), workspace)
    assert people.load(article(1, tags=["a"])).records == {"created": 1}


def test_a_python_mapping_closes_its_children_and_cannot_give_second_labels(offline):
    workspace = Workspace()
    offline.write(
        "curious.py",
        """
        def notes(record, graph):
            graph.link(graph.node, "HAS", graph.child("Note", id=record["id"]))
            if record["year"]:
                graph.node.label("Dated")
        """,
    )
    mapping = "{node: Article, access: {users: readers}, python: 'curious:notes'}"
    feeder = Feeder(offline.news(consumer=f"graph: curiosity\nmap: {{articles: {mapping}}}"), workspace)
    feeder.load(article(1), article(2, readers=["kim"]))

    assert [workspace.readers("Note", key) for key in "12"] == [set(), {"kim"}]
    with pytest.raises(BadRecord, match="has one type"):
        feeder.load(article(3, year=1999))


def test_a_renamed_consumer_opens_after_its_former_group_is_dropped(offline, workspace):
    def map_article(record, graph):
        graph.node.set(title=record["title"])

    def connect(consumer):
        mapping = {"graph": "curiosity", "map": {"articles": {"node": "Article", "python": map_article}}}
        project = Project("site", {"articles": offline.folder / "producers/articles.yaml"}, {consumer: mapping})
        model = ProjectMappings(project.varied(VARIABLES, {}), consumer)
        graph = registry.connect(project.varied(VARIABLES, {}), consumer, model.layout, workspace.client())
        graph.open({})
        return graph, model.mappers["articles"]

    offline.news()
    workspace.may_be_public = lambda type, *_: type == "Article"
    former, mapper = connect("former")
    (content,) = mapper.map([{"id": "1", "title": "One"}], ["1"])
    former.apply(Changes([Change(mapper.record_type.id, "1", 1, None, content)]), {})
    connect("renamed")
    former.drop()
    graph, mapper = connect("renamed")
    assert [key for page in graph.records(mapper.record_type) for key in page] == ["1"]
