"""The graph converges on a topic that was deleted and re-created."""

import json

from tests.support import DELETING, article, wait_for

TITLES = "MATCH (a:Article) RETURN [a.id, a.title]"
A_DAY_AHEAD = """
import time
real = time.time_ns
time.time_ns = lambda: real() + 86_400 * 10**9
"""


def test_edits_and_deletes_arrive_after_a_run_whose_clock_was_ahead(site):
    site.news(DELETING).records([article(number, readers=["eve"]) for number in (1, 2, 3)])
    assert site.start("produce", "--once", code=A_DAY_AHEAD).wait(60) == 0
    site.consume()
    site.delete_topics()
    site.records([article(1, title="Edited"), article(3, readers=["eve"])])

    # On another machine, no cache tells the producer how high its sequence numbers were.
    site.command("run", "--once", GRAPHFEED_LEDGERS=str(site.folder / "other caches"))
    assert site.column(TITLES) == [["1", "Edited"], ["3", "Title 3"]]
    assert site.edges("CAN_READ") == [("eve", "3")]
    site.command("verify")


def test_a_running_consumer_notices_the_new_topic(site):
    site.news(DELETING).load([article(1), article(2)])
    consumer = site.start("consume")
    wait_for(lambda: json.loads(site.command("status", "--json").stdout)["consumers"][0]["members"])
    site.delete_topics()
    site.produce([article(1, title="Edited")])

    wait_for(lambda: site.column(TITLES) == [["1", "Edited"]])
    assert consumer.poll() is None


def test_nothing_is_deleted_until_the_source_has_been_read_in_full(site):
    site.news(DELETING).load([article(1), article(2)])
    site.delete_topics()
    assert "was lost" in site.command("consume", "--once", status=3).stderr
    assert len(site.column(TITLES)) == 2


def test_records_that_the_producer_would_not_delete_become_dead_letters(site):
    site.news().load([article(number, readers=["eve"]) for number in (1, 2, 3)])
    site.delete_topics()
    assert site.load([article(1, readers=["eve"])])["rejected"] == 2
    assert (len(site.column(TITLES)), site.edges("CAN_READ")) == (3, [("eve", "1")])

    site.load([article(2, readers=["eve"])])
    assert site.edges("CAN_READ") == [("eve", "1"), ("eve", "2")]
    assert [letter.key for letter in site.letters()] == ["3"]


def test_the_delete_guard_holds_for_a_new_topic(site):
    site.news(DELETING).load([article(number, open=True) for number in range(30)])
    site.delete_topics()
    site.load([article(0, open=True)])
    assert (len(site.column(TITLES)), site.column("MATCH (a {_public: true}) RETURN a.id")) == (30, ["0"])

    site.command("verify", "--repair", "--allow-deletes")
    assert site.column(TITLES) == [["0", "Title 0"]]


def test_a_record_that_could_be_the_row_without_a_key_is_quarantined_and_not_deleted(site):
    site.news(DELETING).load([article(number, readers=["eve"]) for number in (1, 2)])
    site.delete_topics()
    site.load([article(1, readers=["eve"]), article(" ")])
    assert (len(site.column(TITLES)), site.edges("CAN_READ")) == (2, [("eve", "1")])
