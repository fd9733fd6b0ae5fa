"""A row with a lower version than was sent is always counted or reported."""

import os
import shutil

import pytest

from graphfeed.kafka.envelope import Event
from graphfeed.records.sizes import BATCH_ROWS
from tests.producer.test_producing import LISTING, articles, envelopes
from tests.sources.http.mock_http import bench_fixture  # noqa: F401
from tests.support import ARTICLES, article

FOLDER = ARTICLES.replace("articles.jsonl", "'*.jsonl'")


def test_a_recreated_record_loses_its_grants_until_one_command_accepts_it(site):
    site.news(LISTING).load([article(1, 5555, readers=["eve"]), article(2)])
    site.records([article(1, 1111, readers=["kim"]), article(2)])
    done = site.command("run", "--once", status=3)
    assert "2 read, 1 unchanged, 1 rejected" in done.stdout
    assert "5555" not in done.stderr
    assert site.edges("CAN_READ") == []
    (letter,) = site.letters()
    assert all(text in letter.reason for text in ("1111", "5555", "--accept-older"))
    assert "--accept-older" in site.command("dlq", "redrive", status=3).stderr

    shutil.rmtree(os.environ["GRAPHFEED_LEDGERS"])
    assert +site.produce(full=True) == {"read": 2, "unchanged": 1, "older": 1}
    site.command("run", "--once", "--accept-older")
    assert (site.edges("CAN_READ"), site.letters()) == ([("kim", "1")], [])


def test_every_message_after_an_accepted_one_repeats_its_sequence(site):
    site.news(LISTING).produce([article(1, 5), article(2)])
    site.produce([article(1, 1, year="bad"), article(2)], accept_older=True)
    for records in ([article(1, 2)], [article(1, 1)], [], [article(1, 3)]):
        shutil.rmtree(os.environ["GRAPHFEED_LEDGERS"])
        site.produce([*records, article(2)])
    first, *later = [envelope for key, envelope in envelopes(site) if key == "1"]
    assert [each.event for each in later] == [Event.REJECT, Event.UPSERT, Event.REJECT, Event.DELETE, Event.UPSERT]
    assert (first.restarted, {each.restarted for each in later}) == (0, {later[0].sequence})


def test_when_every_version_becomes_null_every_record_loses_its_grants(site):
    site.news().load([article(n, 2, open=True) for n in range(150)])
    site.load([article(n, None, open=True) for n in range(150)])
    assert (len(site.letters()), site.column("MATCH (a:Article) WHERE a._public RETURN a.id")) == (150, [])


def test_a_corrected_year_is_named_and_a_lagging_replica_recovers_by_itself(site, bench):
    rows = [{"id": 1, "updated": "2062-01-01T00:00:00Z"}]
    url = bench.serve(lambda _: rows).url
    site.producer(
        "articles", f"http: {{url: '{url}'}}\nkey: id\nversion: updated\nfields: {{id: int, updated: timestamp}}"
    )
    site.produce()
    rows[0]["updated"] = "2026-01-01T00:00:00Z"
    assert site.produce()["rejected"] == 1
    assert all(year in site.letters()[0].reason for year in ("2026-01-01", "2062-01-01"))
    rows[0]["updated"] = "2062-01-01T00:00:00Z"
    assert (site.produce()["sent"], site.letters()) == (1, [])


@pytest.mark.parametrize("gap", [0, BATCH_ROWS])
def test_an_older_copy_in_the_same_read_is_only_counted(site, gap):
    old, new, others = article("k", 1), article("k", 2), articles(range(gap))
    assert +site.news().produce([old, *others, new]) == {"read": gap + 2, "sent": gap + 1, "older": 1}
    for records in ([new, *others, old], [old, *others, new]):
        assert +site.produce(records) == {"read": gap + 2, "unchanged": gap + 1, "older": 1}


def test_an_old_dump_is_only_counted_while_another_file_has_the_newer_version(site):
    site.news(FOLDER).produce([article(1, 5), article(2, 5)])
    site.records([article(1, 1)], "dump")
    assert +site.produce() == {"read": 1, "older": 1}
    site.produce([article(1, 5)])
    site.records([article(2, 1)], "later")
    assert +site.produce() == {"read": 1, "rejected": 1}


@pytest.mark.parametrize("gap", [0, BATCH_ROWS])
def test_a_key_listed_twice_is_counted_with_one_warning(site, gap, caplog):
    site.news(ARTICLES.replace("version: version\n", ""))
    records = [article("SECRET", title="first"), *articles(range(gap)), article("SECRET", title="last")]
    assert +site.produce(records) == {"read": gap + 2, "sent": gap + 1, "repeated": 1}
    assert (caplog.text.count("the same key (id)"), "SECRET" in caplog.text) == (1, False)
    assert +site.produce(full=True) == {"read": gap + 2, "unchanged": gap + 1, "repeated": 1}
