"""`check`, `schema`, and a whole run through Kafka."""

import re

import pytest

from graphfeed.errors import ProjectError
from graphfeed.ops import check
from tests.graph.backends.curiosity.feeding import CONSUMER, PEOPLE, WITH_PEOPLE, Feeder
from tests.graph.backends.curiosity.standin import Workspace
from tests.graph.test_ownership import LINES, ORDERS, order
from tests.support import ARTICLES, article, wait_for


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{name: tags}", "{name: tags}, properties: [year]", "9: Curiosity's edges have no properties"),
        ("search: [title]", "timestamp: year", "6: `timestamp` needs one timestamp or date"),
        ("search: [title]", "embedding: {property: year, dimensions: 2}", "6: graphfeed cannot fill"),
        ("last_name: last", "surname: last", '13: a User in Curiosity has only email, .*"surname"'),
        ("email: mail, ", "", "13: .* only with an email"),
        ("{name: teams}", "{name: teams}, owned: true", "15: graphfeed cannot delete"),
        ("node: User", "node: User\n    access: {}", "13: Curiosity's users and teams cannot be restricted"),
    ],
)
def test_check_refuses_what_a_workspace_cannot_hold(offline, old, new, message):
    offline.news(consumer=WITH_PEOPLE.replace(old, new)).producer("people", PEOPLE)
    with pytest.raises(ProjectError, match=f"consumers/news.yaml:{message}"):
        check.check(offline.project, consumers=["news"])


def test_two_consumers_may_not_share_a_label(offline):
    offline.news(consumer=CONSUMER).producer("people", PEOPLE)
    offline.consumer("people", "graph: curiosity\nmap: {people: {node: Person}}")
    check.check(offline.project, consumers=["news"])
    offline.consumer("people", "graph: curiosity\nmap: {people: {node: User}}")
    with pytest.raises(ProjectError, match=r"news\.yaml:1: the consumer people also writes User"):
        check.check(offline.project, consumers=["news"])


def test_two_workers_are_refused(offline):
    assert "one worker" in offline.news(consumer=CONSUMER).command("consume", "--workers", 2, status=2).stderr


def test_the_printed_types_are_all_that_a_load_needs(offline):
    orders = LINES.replace(", properties: [amount]", "").removeprefix("\nmap:\n")
    consumer = WITH_PEOPLE.replace("search:", "timestamp: year\n    search:") + orders
    offline.news(ARTICLES.replace("year: int", "year: timestamp"), consumer).producer("people", PEOPLE)
    offline.producer("orders", ORDERS)
    printed = offline.command("schema").stdout
    assert "node Article (switch access control on)\n  id: string, key\n  title: string, searchable\n" in printed
    assert "  year: timestamp, timestamp field\n  version: int\n" in printed
    assert "node Tag\n" in printed

    workspace = Workspace(may_be_public=lambda type, *_: f"node {type}\n" in printed)
    types = re.findall(r"node (\w+).*\n((?:  .*\n)+)", printed)
    edges = {name for pair in re.findall(r"edge (\w+), and backwards (\w+)", printed) for name in pair}
    workspace.schema = {name: set(re.findall(r"(\w+):", fields)) for name, fields in types}, edges
    feeder = Feeder(offline, workspace)
    feeder.load(article(1, year=5, author="ann", author_name="Ann", tags=["a"], team="red"), article(2, removed=True))
    feeder.load(order(1, readers=["kim"], lines=[{"position": 1, "sku": "pen", "note": "blue"}]), producer="orders")
    assert [workspace.readers("Line", key) for key in workspace.keys("Line")] == [{"kim"}]


def test_news_through_kafka_with_one_writer_at_a_time(site, monkeypatch):
    workspace = Workspace()
    workspace.most_bytes = 20_000
    site.news(consumer=WITH_PEOPLE).producer("people", PEOPLE)
    site.write("graphfeed.yaml", "name: site\npartitions: 2\nkafka: {session.timeout.ms: 6000}")
    with workspace.serving() as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        site.produce([{"login": "kim", "mail": "kim@example.com", "teams": ["red"]}], "people")
        site.produce([article(n, tags=["a"], team="red", readers=["lee"]) for n in range(40)])
        consumer = site.start("consume")
        wait_for(lambda: len(workspace.keys("Article")) == 40 and workspace.pairs("_MemberOf"))
        assert workspace.readers("Article", "1") == {"kim", "lee"}

        for refused in [site.start("consume"), site.start("replay")]:
            assert refused.wait(90) == 1
            assert "Curiosity takes one writer" in refused.output()

        site.produce([article(1, 2, tags=["b"]), article(2, 2, removed=True), article(3, 2, title="x" * 20_000)])
        wait_for(lambda: len(workspace.keys("Article")) == 39 and workspace.keys("Tag") == ["a", "b"])
        wait_for(lambda: workspace.readers("Article", "3") == set())
        consumer.terminate()
        consumer.wait(60)
        assert workspace.readers("Article", "1") == set()
        assert ["limit for one request" in letter.reason for letter in site.letters()] == [True]
        assert site.consume()["read"] == 0

        site.consumer("news", CONSUMER.replace("TAGGED", "ABOUT"))
        site.replay()
    assert (len(workspace.pairs("ABOUT")), workspace.pairs("TAGGED")) == (39, [])
    assert workspace.readers("Article", "3") == set()
    assert workspace.pairs("_MemberOf") == workspace.leaks == []
