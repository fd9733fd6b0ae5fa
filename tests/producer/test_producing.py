"""Producers send what changed, and delete only after a read that can be trusted."""

import json
import os
import shutil
import signal

import pytest

from graphfeed.errors import SourceError, TooManyDeletes
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.envelope import REJECT_SUFFIX, unpack
from graphfeed.kafka.scan import scan
from graphfeed.kafka.state import read_state
from graphfeed.records.sizes import BATCH_ROWS
from tests.support import ARTICLES, article, wait_for

LISTING = ARTICLES + "delete_missing: true\n"
IDS = "MATCH (a:Article) RETURN toInteger(a.id)"


def articles(numbers):
    return [article(n) for n in numbers]


def messages_on_the_topic(site):
    cluster = Cluster(site.project)
    ends = cluster.ends(topics.ensure(cluster, ["articles"])["articles"].partitions)
    return [message for messages in scan(cluster, {}, ends) for message in messages]


def keys_on_the_topic(site):
    return [message.key() for message in messages_on_the_topic(site)]


def envelopes(site):
    """Each message's record key and envelope, in the order of sending."""
    found = [
        (message.key().decode().removesuffix(REJECT_SUFFIX), unpack(message.headers()))
        for message in messages_on_the_topic(site)
    ]
    return sorted(found, key=lambda each: each[1].sequence)


def test_only_changes_are_sent_also_from_a_new_machine(site):
    site.news(LISTING)
    assert site.produce(articles(range(20)))["sent"] == 20
    assert site.produce()["read"] == 0
    shutil.rmtree(os.environ["GRAPHFEED_LEDGERS"])

    assert +site.produce([article(0, 2), *articles(range(1, 19))]) == {
        "read": 19,
        "sent": 1,
        "unchanged": 18,
        "deleted": 1,
        "absent": 1,
    }
    assert +site.produce(full=True) == {"read": 19, "unchanged": 19}


def test_the_state_store_keeps_any_key_and_each_digit_of_a_version(site):
    definition = "file: articles.jsonl\nkey: id\nversion: v\ndelete_missing: true\nfields: {id: string, v: float}\n"
    site.producer("articles", definition)
    keys = ["007", "7", 'a"b', "a\\b", "a\\u0041", "\x01\n!", "é😀", "[1]", "null", "$.a"]

    def listing(version, keys=keys):
        return +site.produce([{"id": key, "v": version} for key in keys], full=True)

    assert listing(0.1 + 0.2) == {"read": 10, "sent": 10}
    assert listing(0.1 + 0.2) == {"read": 10, "unchanged": 10}
    assert listing(0.3) == {"read": 10, "rejected": 10}
    assert listing(1e22, keys[:2]) == {"read": 2, "sent": 2, "deleted": 8, "absent": 8}


def test_a_large_xml_dump_read_again_sends_just_what_differs(site):
    definition = "file: dump.xml\nrecords: f/r\nkey: id\ndelete_missing: true\nfields: {id: string, n: int}\n"
    site.producer("articles", definition)

    def dump(records):
        lines = (f"<r><id>{key}</id><n>{n}</n><pad>{'x' * 400}</pad></r>\n" for key, n in records)
        site.write("dump.xml", f"<f>\n{''.join(lines)}</f>")
        return +site.produce()

    records = [(key, 0) for key in range(6000)]
    assert dump(records) == {"read": 6000, "sent": 6000}
    edited = [*records[:10], (10, 1), (11, "bad"), *records[15:]]
    assert dump(edited) == {"read": 5997, "sent": 1, "rejected": 1, "unchanged": 5995, "deleted": 3, "absent": 3}
    assert [letter.place for letter in site.letters()] == ["dump.xml:13"]
    assert dump([*edited, (3000, 5)]) == {"read": 5998, "sent": 1, "unchanged": 5996, "repeated": 1}
    assert dump(records) == {"read": 6000, "sent": 6, "unchanged": 5994}


def test_a_damaged_state_store_is_rebuilt(site):
    site.news().produce(articles(range(5)))
    (store,) = [entry for entry in os.scandir(os.environ["GRAPHFEED_LEDGERS"]) if entry.name.endswith(".sqlite")]
    with open(store, "wb") as file:
        file.write(b"not a database" * 100)
    assert site.produce(articles(range(6)))["sent"] == 1


def test_an_absent_record_is_deleted_and_can_return_unchanged(site):
    site.news(LISTING).load(articles(range(3)))
    site.load(articles([0, 1]))
    assert site.column(IDS) == [0, 1]
    site.load(articles(range(3)))
    assert site.column(IDS) == [0, 1, 2]


@pytest.mark.parametrize(("kept", "cause"), [([], "came back empty"), ([*range(39), 99], "would delete 11 of 50")])
def test_a_suspect_read_sends_its_upserts_and_deletes_nothing_unless_allowed(site, kept, cause):
    site.news(LISTING).load(articles(range(50)))
    for records in (articles(kept), None):
        with pytest.raises(TooManyDeletes, match=cause):
            site.produce(records)
    site.consume()
    assert site.column(IDS) == sorted({*range(50), *kept})

    site.produce(allow_deletes=True)
    site.consume()
    assert site.column(IDS) == kept


def test_a_read_with_an_unreadable_key_deletes_nothing_until_it_is_fixed(site):
    site.news(LISTING).load(articles(range(3)))
    counts = site.produce([article(0), {"id": " ", "title": "Whose?"}])
    assert +counts == {"read": 2, "unchanged": 1, "rejected": 3, "unknown": 2}
    site.produce()
    assert "nothing is deleted" in read_state(Cluster(site.project)).producers["articles"].error
    assert site.produce(articles([0, 1]))["deleted"] == 1
    assert site.letters() == []


def test_a_file_that_ends_early_deletes_nothing_and_is_read_again(site):
    site.news(LISTING.replace("articles.jsonl", "articles.xml\nrecords: all/one"))
    whole = "<all>" + "".join(f"<one><id>{n}</id></one>" for n in range(3)) + "</all>"
    site.write("articles.xml", whole)
    site.load()
    site.write("articles.xml", whole[:-15])
    for _ in range(2):
        with pytest.raises(SourceError, match=r"articles\.xml"):
            site.produce()
    site.consume()
    assert site.column(IDS) == [0, 1, 2]


def test_a_producer_killed_inside_a_transaction_sends_nothing_twice(site):
    site.news().records(articles(range(30_000)))
    die_before_a_later_commit = """
        import os
        from graphfeed.producer import transactional_writer as module
        Writer = module.TransactionalWriter
        commit, produce, sent, committed = Writer._commit, Writer._produce, [], []
        def committing(writer, batches, state):
            commit(writer, batches, state)
            committed.extend(sent)
        def dying(writer, outgoing):
            produce(writer, outgoing)
            sent.extend(outgoing.messages)
            if outgoing.messages and committed:
                writer._kafka.flush()
                os.kill(os.getpid(), 9)
        Writer._commit, Writer._produce, module._TRANSACTION_BYTES = committing, dying, 1
    """
    assert site.start("produce", "--once", code=die_before_a_later_commit).wait(90) == -signal.SIGKILL
    assert 0 < site.produce()["sent"] < 30_000
    assert sorted(map(int, keys_on_the_topic(site))) == list(range(30_000))


def test_a_second_instance_fences_the_first_which_says_so_and_exits(site):
    site.news().records(articles([1]))
    first = site.start("produce")
    wait_for(lambda: keys_on_the_topic(site))
    second = site.start("produce")

    assert first.wait(90) == 1
    assert "a newer copy of this producer" in first.output()
    site.records(articles([1, 2]))
    wait_for(lambda: len(keys_on_the_topic(site)) == 2)
    second.terminate()
    assert second.wait(60) == 0


def test_a_deleted_topic_is_filled_again(site):
    site.news().load(articles([1]))
    cluster, name = Cluster(site.project), site.project.topic("articles")
    cluster.admin.delete_topics([name])[name].result()
    wait_for(lambda: not topics.describe(cluster, [name]))
    assert site.produce()["sent"] == 1
    site.load([article(1, 2, title="Later")])
    assert site.column("MATCH (a:Article) RETURN a.title") == ["Later"]


def test_a_refused_read_stays_refused_though_its_upserts_were_sent(site):
    site.news(LISTING).load(articles(range(100)))
    for records in (articles(range(30, 160)), None):
        with pytest.raises(TooManyDeletes, match="30 of 100"):
            site.produce(records)


def test_a_log_that_grows_never_shows_an_earlier_occurrence_again(site):
    site.news(ARTICLES.replace("version: version\n", ""))
    log = [article("k", readers=["kim"]), *articles(range(BATCH_ROWS))]
    site.load(log)
    for number, readers in enumerate((["lee"], ["lee"], [])):
        log += [article("k", readers=readers), article(f"new{number}")]
        assert site.produce(log)["sent"] == (1 if number == 1 else 2)
        assert site.consume()["rejected"] == 0
        assert site.edges("CAN_READ") == [(login, "k") for login in readers]


def test_touching_an_older_file_does_not_undo_a_later_one(site):
    site.news(ARTICLES.replace("version: version\n", "").replace("articles.jsonl", "day*.jsonl"))
    site.records([article(1, title="first")], "day1")
    site.records([article(1, title="second")], "day2")
    site.load()
    (site.folder / "day1.jsonl").chmod(0o600)
    assert site.produce()["sent"] == 0


def test_a_record_without_a_version_is_older_than_one_with(site):
    site.news().load([article(1, None, title="never edited")])
    site.load([article(1, 2, title="edited")])
    assert site.produce([article(1, None, title="never edited")])["sent"] == 0
    assert site.produce([article(1, None, removed=True)])["deleted"] == 1


@pytest.mark.parametrize("gap", [0, BATCH_ROWS])
def test_an_older_version_beside_a_rejected_one_does_not_count_as_a_correction(site, gap):
    old, bad = article("k", 1, readers=["kim"]), article("k", 3, year="rejected")
    site.news(ARTICLES.replace("articles.jsonl", "'*.jsonl'")).load([old])
    for records in ([old, *articles(range(gap)), bad], [bad, *articles(range(gap)), old]):
        site.load(records)
        assert site.edges("CAN_READ") == []
    site.records([old], "dump")
    site.load([bad])
    assert site.edges("CAN_READ") == []
    assert len(site.letters()) == 1


def test_a_file_that_is_put_back_after_a_refused_one_is_read_again(site):
    site.news(LISTING).load(articles(range(30)))
    with pytest.raises(TooManyDeletes):
        site.produce([article(1, readers=["everyone"]), article(99)])
    site.load(articles(range(30)))
    assert (site.column(IDS), site.edges("CAN_READ")) == (list(range(30)), [])


def test_a_broken_file_holds_up_no_repeated_key_in_a_later_one(site):
    site.news(ARTICLES.replace("version: version\n", "").replace("articles.jsonl", "'?.json'"))
    for number, readers in ((1, ["kim"]), (2, ["lee"])):
        site.write(f"{number}.json", json.dumps([article("k", readers=readers)]))
    site.load()
    site.write("0.json", "[{")
    site.write("3.json", json.dumps([article("k")]))
    with pytest.raises(SourceError):
        site.produce()
    site.consume()
    assert site.edges("CAN_READ") == []


def test_an_old_json_dump_does_not_count_as_a_correction(site):
    site.news(ARTICLES.replace("articles.jsonl", "'?.json'"))
    old = article("k", readers=["kim"])
    for name, record in (("a", old), ("b", article("k", 3, year="rejected")), ("c", old)):
        site.write(f"{name}.json", json.dumps([record]))
        site.load()
    assert site.edges("CAN_READ") == []
