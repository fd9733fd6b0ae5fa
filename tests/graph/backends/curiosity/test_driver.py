"""Our requests, against those that the official driver sends for the same operations."""

import json
from datetime import UTC, datetime

import curiosity
from curiosity import Node, Query

from graphfeed.graph.backends.curiosity.client import Client, Ref
from graphfeed.graph.backends.curiosity.names import NOBODY
from tests.graph.backends.curiosity.feeding import PEOPLE, VARIABLES, WITH_PEOPLE, Feeder
from tests.graph.backends.curiosity.standin import TOKEN, Workspace
from tests.support import ARTICLES, article


def calls(workspace):
    """Each request but queries, without our bookkeeping. A commit's operations are sorted."""
    found = []
    for name, parameters, body in workspace.requests:
        if name == "commit":
            body = [each for each in body if not {each["S"]["T"], each.get("T", {}).get("T")} & {"_Account", "_Record"}]
            for content in [each["C"] for each in body if "C" in each]:
                content.pop("_gf", None), content.pop("_gf_state", None)
            body = sorted(json.dumps(each, sort_keys=True) for each in body)
        found += [(name, parameters, body)] * (name != "query")
    return found


def test_writes_are_the_drivers(offline):
    consumer = WITH_PEOPLE.replace("[title, year, version]", "[title, year]")
    offline.news(ARTICLES.replace("year: int", "year: timestamp"), consumer).producer("people", PEOPLE)
    ours, theirs = Workspace(), Workspace()
    feeder = Feeder(offline, ours)
    ours.requests.clear()
    feeder.load(
        {"login": "kim", "mail": "k@example.com", "first": "K", "last": "M", "teams": ["red"]}, producer="people"
    )
    feeder.load(article(1, year=1_500_000, tags=["a"], readers=["kim"], team="red"))
    feeder.load(article(1, 2, year=1_500_000, team="red"))

    with theirs.serving() as variables:
        graph = curiosity.Graph.connect(variables["CURIOSITY_ENDPOINT"], TOKEN, "site.news")
        nobody = graph.create_team(NOBODY, "")
        theirs.requests.clear()
        kim, red = graph.create_user("kim", "k@example.com", "K", "M"), graph.create_team("red", "")
        graph.add_user_to_team(kim, red)
        graph.commit_pending()

        content = {"id": "1", "title": "Title 1", "year": datetime.fromtimestamp(1.5, UTC)}
        node, tag = (
            graph.add_or_update_by_key("Article", "1", content),
            graph.add_or_update_by_key("Tag", "a", {"name": "a"}),
        )
        graph.link_bidirect(node, tag, "TAGGED", "TAGGED_REVERSE")
        graph.restrict_access_to_user(node, kim)
        graph.restrict_access_to_team(node, red)
        graph.restrict_access_to_team(node, nobody)
        graph.commit_pending()

        graph.add_or_update(node, content)
        graph.unlink_bidirect(node, tag, "TAGGED", "TAGGED_REVERSE")
        graph.unlink_bidirect(node, kim, "_OwnedBy", "_Owns")
        graph.delete(tag)
        graph.commit_pending()

    assert len(calls(theirs)) == 11
    assert calls(ours) == calls(theirs)


def test_queries_are_the_drivers():
    """The driver cannot name `fields`, so that argument is not compared."""
    ours, theirs = Workspace(), Workspace()
    client = Client(VARIABLES, "site.news", ours.client())
    client.read([Ref("Tag", "a")])
    client.read([Ref("Tag", "a")], edges=True)
    list(client.scan("Tag", []))

    with theirs.serving() as variables:
        graph = curiosity.Graph.connect(variables["CURIOSITY_ENDPOINT"], TOKEN, "site.news")
        graph.query(Query().start_at([Node.key("Tag", "a")]).emit("nodes"))
        graph.query(Query().start_at([Node.key("Tag", "a")]).emit_with_edges("nodes"))
        graph.query(Query().start_at("Tag").skip(0).take(500).emit("nodes"))

    assert ours.requests == theirs.requests
