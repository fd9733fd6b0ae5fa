"""The change detector and the rules for absent records, on a real state store and without Kafka."""

from collections import Counter
from types import SimpleNamespace

import msgspec
import pytest

from graphfeed.avro.columnar_encoder import Encoder
from graphfeed.avro.schema import schema_of
from graphfeed.config.contract import Contract
from graphfeed.errors import TooManyDeletes
from graphfeed.kafka.envelope import REJECT_SUFFIX, Event
from graphfeed.kafka.state import ProducerState
from graphfeed.producer import dead_letters
from graphfeed.producer.absences import AbsentRecords, ReadResult
from graphfeed.producer.change_detector import ChangeDetector, OlderVersions
from graphfeed.producer.state_store import StateStore
from graphfeed.records.batches import Batch, Read
from graphfeed.records.rows import RowReader
from tests.producer.test_state_store import FakeTopic

CONTRACT = Contract.model_validate(
    {"key": "id", "version": "v", "fields": {"id": "string", "v": "int", "year": "int", "text": "string"}}
)
UPSERT, DELETE, REJECT = Event.UPSERT, Event.DELETE, Event.REJECT


def row(key, version=1, year=2000, text=""):
    return [key, version, year, text]


def batch(*rows, file="a.jsonl", **more):
    """A string stands for the default row with that key."""
    rows = [row(each) if isinstance(each, str) else each for each in rows]
    return Batch(rows, f"{file}:", range(1, len(rows) + 1), **more)


class Producer:
    """Takes the steps of a poll. `sent` has the key, event and version of each message since the poll began."""

    def __init__(self, monkeypatch, loses_cache):
        self.topic, self.state, self.dead_letters = FakeTopic(monkeypatch), ProducerState(), {}
        self.loses_cache, self.store = loses_cache, None
        monkeypatch.setattr(dead_letters, "read_dead_letters", self.read_dead_letters)
        self.start()

    def read_dead_letters(self, cluster, prefix):
        return {id: each for id, each in self.dead_letters.items() if id.startswith(prefix)}

    def start(self):
        if self.store:
            self.store.close()
        self.store = StateStore(":memory:", tracks_files=False)
        sequence = self.store.catch_up(self.topic, self.topic, None)
        reader, encoder = RowReader(CONTRACT), Encoder(schema_of("p", "articles", CONTRACT), b"")
        self.dlq = dead_letters.DeadLetters(SimpleNamespace(), "articles", reader)
        self.detector = ChangeDetector(reader, encoder, self.store, self.dlq, sequence, max_bytes=1000)

    def begin(self):
        if self.loses_cache:
            self.start()
        self.detector.begin_read()
        self.detector.counts.clear()
        self.sent, self.envelopes, self.dlq.opened = [], [], 0

    def send(self, batches):
        for outgoing in batches:
            self.topic.append(outgoing.messages)
            for key, value, envelope in outgoing.messages:
                assert (value is not None) == (envelope.event is UPSERT)
                assert key.endswith(REJECT_SUFFIX) == (envelope.event is REJECT)
                self.sent.append((key.removesuffix(REJECT_SUFFIX), envelope.event, envelope.version))
                self.envelopes.append(envelope)
            merged = self.dead_letters | outgoing.dead_letters
            self.dead_letters = {id: each for id, each in merged.items() if each}

    def poll(self, *batches, older=OlderVersions.REJECT, trusted_files=None, allow_deletes=False, **read):
        """Returns the counts that are not zero."""
        self.begin()
        self.send(map(self.detector.diff, batches))
        self.send(self.detector.flush_repeated(trusted_files))
        self.send(self.detector.resolve_deferred(older))
        rows = sum(len(each.rows) for each in batches)
        result = ReadResult(Read(iter(()), **read), True, rows, self.detector.unreadable_keys)
        absent = AbsentRecords("articles", True, self.store, self.detector, self.state)
        absent.track_failures(result)
        self.send(absent.handle(result, allow_deletes))
        counts = Counter(self.detector.counts, rejected=self.dlq.opened)
        return {name: count for name, count in counts.items() if count}

    def reasons(self):
        return {each.key: each.reason for each in self.dead_letters.values()}


@pytest.fixture(params=[False, True], ids=["kept cache", "rebuilt cache"])
def producer(request, monkeypatch):
    """Every test runs twice: the second time, the state store is rebuilt from the topic before each poll."""
    producer = Producer(monkeypatch, loses_cache=request.param)
    yield producer
    producer.store.close()


def test_only_new_and_changed_rows_are_sent(producer):
    assert producer.poll(batch("a", "b")) == {"read": 2, "sent": 2}
    first = producer.envelopes[0].sequence
    assert producer.poll(batch("a", "b")) == {"read": 2, "unchanged": 2}
    assert producer.poll(batch("a", row("b", year=1), "c")) == {"read": 3, "unchanged": 1, "sent": 2}
    assert producer.sent == [("b", UPSERT, 1), ("c", UPSERT, 1)]
    assert [(each.place, each.sequence > first) for each in producer.envelopes] == [
        ("a.jsonl:2", True),
        ("a.jsonl:3", True),
    ]


def test_a_delete_without_a_version_takes_the_last_one_and_is_sent_once(producer):
    producer.poll(batch(row("a", 5)))
    deleted = batch(row("a", None, "not an int"), deleted=frozenset({0}))
    assert (producer.poll(deleted), producer.sent) == ({"read": 1, "deleted": 1}, [("a", DELETE, 5)])
    assert producer.poll(deleted) == {"read": 1, "unchanged": 1}


@pytest.mark.parametrize(("bad", "cause"), [(row("a", 2, "x"), '"year"'), (row("a", 2, text="x" * 1000), "limit")])
def test_a_bad_row_is_rejected_once_and_its_correction_closes_the_dead_letter(producer, bad, cause):
    assert producer.poll(batch("b", bad)) == {"read": 2, "sent": 1, "rejected": 1}
    assert (("a", REJECT, 2) in producer.sent, cause in producer.reasons()["a"]) == (True, True)
    assert producer.poll(batch(bad)) == {"read": 1, "unchanged": 1}
    assert (producer.poll(batch(row("a", 2))), producer.reasons()) == ({"read": 1, "sent": 1}, {})


def test_a_row_without_a_key_gets_one_dead_letter_and_no_message(producer):
    assert (producer.poll(batch(" ")), producer.sent) == ({"read": 1, "rejected": 1}, [])
    assert (producer.poll(batch(" ")), list(producer.reasons())) == ({"read": 1, "unchanged": 1}, [None])


def test_a_lower_version_alone_is_rejected_until_the_higher_one_returns(producer):
    producer.poll(batch(row("a", 5)))
    assert (producer.poll(batch(row("a", 3))), producer.sent) == ({"read": 1, "rejected": 1}, [("a", REJECT, 5)])
    assert "only version 3, but version 5 was loaded" in producer.reasons()["a"]
    assert producer.poll(batch(row("a", 3))) == {"read": 1, "older": 1}
    assert (producer.poll(batch(row("a", 5))), producer.reasons()) == ({"read": 1, "sent": 1}, {})


def test_a_null_version_is_the_lowest(producer):
    producer.poll(batch(row("a", None), row("b", -5)))
    assert producer.sent == [("a", UPSERT, None), ("b", UPSERT, -5)]
    producer.poll(batch(row("a", -5), row("b", None)))
    assert producer.sent == [("a", UPSERT, -5), ("b", REJECT, -5)]


@pytest.mark.parametrize("versions", [(3, 5), (5, 3)])
def test_a_lower_version_beside_the_higher_one_is_only_counted(producer, versions):
    producer.poll(batch(row("a", 5)))
    counts = producer.poll(*(batch(row("a", version)) for version in versions))
    assert (counts, producer.sent) == ({"read": 2, "unchanged": 1, "older": 1}, [])


def test_an_accepted_lower_version_is_noted_in_every_later_message(producer):
    producer.poll(batch(row("a", 5)))
    producer.poll(batch(row("a", 3)), older=OlderVersions.ACCEPT)
    (accepted,) = producer.envelopes
    assert (producer.sent, accepted.restarted) == ([("a", UPSERT, 3)], accepted.sequence)
    producer.poll(batch(row("a", 4)))
    assert (producer.sent, producer.envelopes[0].restarted) == ([("a", UPSERT, 4)], accepted.sequence)


@pytest.mark.parametrize(
    ("older", "sent"), [(OlderVersions.COUNT, []), (OlderVersions.REJECT_IF_DELETED, [("deleted", REJECT, 5)])]
)
def test_a_lower_version_is_only_counted_if_the_source_may_still_have_the_higher_one(producer, older, sent):
    producer.poll(batch(row("deleted", 5), row("live", 5), deleted=frozenset({0})))
    counts = producer.poll(batch(row("deleted", 3), row("live", 3)), older=older)
    assert (producer.sent, counts["older"]) == (sent, 2 - len(sent))


def test_a_skipped_file_can_confirm_the_higher_version(producer):
    producer.poll(batch(row("a", 5), row("b", 5)))
    producer.begin()
    detector = producer.detector
    producer.send([detector.diff(batch(row("a", 3), row("b", 3), file="old.jsonl"))])
    assert (detector.count_unconfirmed(), detector.confirm(batch(row("a", 5), row("b", 4), "c"))) == (2, 1)
    producer.send(detector.resolve_deferred(OlderVersions.REJECT))
    assert producer.sent == [("b", REJECT, 5)]


@pytest.mark.parametrize(("file", "sent"), [("a.jsonl", [("a", UPSERT, 2)]), ("old.jsonl", [])])
def test_a_row_below_a_rejected_version_is_a_correction_only_in_the_same_file(producer, file, sent):
    producer.poll(batch(row("a", 3, "bad")))
    producer.poll(batch(row("a", 2), file=file), older=OlderVersions.COUNT)
    assert producer.sent == sent


@pytest.mark.parametrize("same_batch", [True, False])
def test_an_earlier_occurrence_of_a_key_is_never_sent_again(producer, same_batch):
    first, last = row("a", text="first"), row("a", text="last")
    batches = [batch(first, last)] if same_batch else [batch(first), batch(last)]
    assert producer.poll(*batches) == {"read": 2, "sent": 1, "repeated": 1}
    assert producer.envelopes[-1].content == RowReader(CONTRACT).hashes(batch(last))[0]
    assert (producer.poll(*batches), producer.sent) == ({"read": 2, "unchanged": 1, "repeated": 1}, [])


def test_after_a_failed_read_a_repeated_key_needs_a_trusted_file_or_a_higher_version(producer):
    producer.poll(batch(row("a", text="first"), row("a", text="last")))
    assert producer.poll(batch(row("a", text="first")), trusted_files=set()) == {"read": 1, "repeated": 1}
    assert producer.poll(batch(row("a", text="first")), trusted_files={"a.jsonl"}) == {"read": 1, "sent": 1}
    assert producer.poll(batch(row("a", 2)), trusted_files=set()) == {"read": 1, "sent": 1}


def test_a_redrive_does_not_overwrite_a_later_message(producer):
    producer.poll(batch(row("a", 1, "bad"), row("b", 1, "bad")))
    rejected_sequence = producer.envelopes[0].sequence
    producer.poll(batch(row("b", text="later")))
    producer.begin()
    producer.send(producer.detector.resend(batch(key), rejected_sequence) for key in "ab")
    assert producer.sent == [("a", UPSERT, 1)]


def test_only_a_complete_read_deletes_and_a_deleted_record_can_return_unchanged(producer):
    producer.poll(batch("a", "b", row("c", 1, "bad")))
    assert producer.poll(batch("a")) == {"read": 1, "unchanged": 1}
    assert producer.poll(batch("a"), complete=True) == {"read": 1, "unchanged": 1, "deleted": 1, "absent": 1}
    assert (producer.sent, producer.reasons()) == ([("b", DELETE, 1), ("c", DELETE, None)], {})
    assert producer.poll(batch("a"), complete=True) == {"read": 1, "unchanged": 1}
    assert producer.poll(batch("a", "b"), complete=True) == {"read": 2, "unchanged": 1, "sent": 1}


def test_too_many_deletes_stay_refused_until_they_are_allowed(producer):
    producer.poll(batch(*map(str, range(100))))
    shifted = batch(*map(str, range(30, 160)))
    for _ in range(2):
        with pytest.raises(TooManyDeletes, match="30 of 100"):
            producer.poll(shifted, complete=True)
        assert DELETE not in [event for _, event, _ in producer.sent]
    assert producer.poll(shifted, complete=True, allow_deletes=True)["deleted"] == 30


def test_an_empty_read_deletes_nothing(producer):
    producer.poll(batch("a"))
    with pytest.raises(TooManyDeletes, match="came back empty"):
        producer.poll(complete=True)


def test_an_unreadable_key_makes_absent_records_unknown_and_deletes_nothing(producer):
    producer.poll(batch("a", "b"))
    assert producer.poll(batch("a", " "), complete=True)["unknown"] == 1
    assert (producer.sent, "nothing is deleted" in producer.state.deletes_blocked_by) == ([("b", REJECT, 1)], True)
    producer.poll(batch("a"), complete=True)
    assert (producer.sent, producer.state.deletes_blocked_by) == ([("b", DELETE, 1)], None)


def test_deletes_are_decided_for_each_parent(producer):
    producer.poll(batch("a1", "a2", parent="A"), batch("b", parent="B"), batch("c", parent="C"), batch("none"))
    trouble = {"complete": True, "failed": {"B": "B answered 500"}, "ignored": {"C": "C answered 404"}}
    producer.poll(batch("a1", parent="A"), **trouble)
    assert producer.sent == [("c", REJECT, 1), ("none", REJECT, 1), ("a2", DELETE, 1)]
    assert "C answered 404" in producer.reasons()["c"]
    producer.poll(batch("a1", parent="A"), allow_deletes=True, **trouble)
    assert producer.sent == [("c", DELETE, 1)]


def test_a_record_changes_its_parent_only_once_the_old_one_stops_listing_it(producer):
    producer.poll(batch("a", parent="A"))
    assert producer.poll(batch("a", parent="B"), batch("a", parent="A")) == {"read": 2, "unchanged": 2}
    producer.poll(batch("a", parent="B"))
    assert [each.parent for each in producer.envelopes] == ["B"]


def test_rows_of_every_kind_in_one_batch_keep_their_own_place_and_outcome(producer):
    producer.poll(batch("same", "edited", "deleted", row("lower", 5)))
    rows = ["same", row("edited", 2), row("deleted", 2, text="x" * 1000), "lower", row("bad", 1, "x"), "new"]
    counts = producer.poll(batch(*rows, deleted=frozenset({2})))
    assert counts == {"read": 6, "unchanged": 1, "sent": 2, "deleted": 1, "rejected": 2}
    places = {key: (event, each.place) for (key, event, _), each in zip(producer.sent, producer.envelopes, strict=True)}
    assert places == {
        "edited": (UPSERT, "a.jsonl:2"),
        "deleted": (DELETE, "a.jsonl:3"),
        "lower": (REJECT, "a.jsonl:4"),
        "bad": (REJECT, "a.jsonl:5"),
        "new": (UPSERT, "a.jsonl:6"),
    }
    assert producer.detector.new_records == 1


def test_the_producer_state_keeps_its_stored_names():
    assert " ".join(msgspec.to_builtins(ProducerState())) == (
        "format copy topic_id definition position stamp refused_among polled_at error whole has_gaps own_topic_ids "
        "letters_lost deletes_wait keyless_rows closed_parents failing_since"
    )
