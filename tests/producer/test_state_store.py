"""The state store, with a list in place of its topic."""

import random
from types import SimpleNamespace

import pytest

from graphfeed.kafka.envelope import FORMAT, HEADER, REJECT_SUFFIX, Envelope, Event, pack
from graphfeed.producer import state_store
from graphfeed.producer.state_store import FileEnd, StateStore

PARTITION = ("articles", 0)


class FakeTopic:
    """One partition. It stands in for the cluster too, and `scanned` counts the messages that were read."""

    name, partitions = PARTITION[0], [PARTITION]

    def __init__(self, monkeypatch):
        self.messages, self.scanned = [], 0
        monkeypatch.setattr(state_store, "scan", self.scan)

    def append(self, messages):
        for key, _, envelope in messages:
            self.append_raw(key.encode(), [(HEADER, pack(envelope))])

    def append_raw(self, key, headers):
        self.messages.append(SimpleNamespace(key=lambda: key, headers=lambda: headers))

    def ends(self, partitions=None):
        return {PARTITION: len(self.messages)}

    def scan(self, cluster, starts, ends):
        messages = self.messages[starts.get(PARTITION, 0) : ends[PARTITION]]
        self.scanned += len(messages)
        yield messages


def message(key, sequence, event=Event.UPSERT, content=1, version=None, place="a.csv:1", **more):
    suffix = REJECT_SUFFIX if event is Event.REJECT else ""
    return key + suffix, None, Envelope(FORMAT, event, sequence, content, version, place, **more)


def absent(store, except_parents=()):
    return [state.key for page in store.absent(set(except_parents)) for state in page]


@pytest.fixture
def topic(monkeypatch):
    return FakeTopic(monkeypatch)


@pytest.fixture
def open_store(tmp_path):
    stores = []

    def open_store(name="store"):
        stores.append(StateStore(tmp_path / name, tracks_files=True))
        return stores[-1]

    yield open_store
    for store in stores:
        store.close()


@pytest.fixture
def store(open_store):
    return open_store()


def test_a_key_is_unchanged_only_with_the_same_hash_and_parent(store):
    store.record([message("same", 1), message("edited", 1), message("moved", 1, parent="A")])
    store.begin_read(1)
    unchanged, states = store.mark_listed({"same": 1, "edited": 2, "moved": 1, "new": 1}, "", "a.csv")
    assert (unchanged, set(states)) == ({"same"}, {"edited", "moved"})


def test_listing_a_key_counts_for_one_read(store):
    store.record([message("a", 1)])
    flags = []
    for listings in (0, 1, 2, 0):
        store.begin_read(1)
        for _ in range(listings):
            store.mark_listed({"a": 1}, "", "a.csv")
        state = store.find(["a"])["a"]
        flags.append((state.listed, state.confirmed, state.listed_twice))
    assert flags == [(False, False, False), (True, True, False), (True, True, True), (False, False, False)]


@pytest.mark.parametrize("version", [None, 0, -(2**63), 2**63 - 1, 0.1 + 0.2, 1e22, -5e-324])
def test_any_key_hash_and_version_come_back_exactly(store, version):
    keys = ["007", "7", 'a"b', "a\\u0041", "\x01\n!", "é😀", "[1]", "null", "$.a"]
    store.record([message(key, 1, content=2**63 - 1, version=version) for key in keys])
    found = {key: (state.content, state.version) for key, state in store.find(keys).items()}
    assert found == dict.fromkeys(keys, (2**63 - 1, version))


def test_a_reject_keeps_the_last_accepted_version_until_an_upsert_replaces_it(store):
    store.record([message("a", 1, version=1), message("a", 2, Event.REJECT, content=2, version=5)])
    state = store.find(["a"])["a"]
    assert (state.is_rejected, state.live, state.content, state.rejected_file) == (True, True, 2, "a.csv")
    assert (state.version, state.highest_version) == (1, 5)

    store.record([message("a", 3, content=3, version=2)])
    state = store.find(["a"])["a"]
    assert (state.is_rejected, state.content, state.highest_version) == (False, 3, 2)


def test_rejects_count_as_changed_while_their_dead_letters_are_lost(store):
    store.record([message("good", 1), message("bad", 1, Event.REJECT)])
    assert store.mark_listed({"good": 1, "bad": 1}, "", "")[0] == {"good", "bad"}
    store.resend_rejects = True
    assert store.mark_listed({"good": 1, "bad": 1}, "", "")[0] == {"good"}


def test_the_order_in_which_messages_are_recorded_does_not_matter(open_store):
    events = [Event.UPSERT, Event.REJECT, Event.DELETE, Event.UPSERT, Event.REJECT]
    messages = [message("a", n, event, content=n, version=n, parent=str(n)) for n, event in enumerate(events, 1)]
    for seed in range(10):
        store = open_store(str(seed))
        for each in random.Random(seed).sample(messages, len(messages)):
            store.record([each])
        state = store.find(["a"])["a"]
        assert (state.sequence, state.version, state.live) == (4, 4, True)
        assert (state.rejected_sequence, state.content, state.parent) == (5, 5, "5")


def test_absent_records_are_the_live_and_rejected_ones_that_were_not_listed(store):
    store.record([message("listed", 1), message("gone", 1, parent="A"), message("other", 1, parent="B")])
    store.record([message("deleted", 2, Event.DELETE), message("rejected", 2, Event.REJECT)])
    store.begin_read(2)
    store.mark_listed({"listed": 1}, "", "")
    assert (absent(store), store.count_live(set())) == (["gone", "other", "rejected"], (3, 2))
    assert (absent(store, "B"), store.count_live({"B"})) == (["gone", "rejected"], (3, 1))


def test_absent_records_can_be_deleted_while_they_are_paged_through(store):
    store.record([message(str(n), 1) for n in range(2500)])
    store.begin_read(1)
    sizes = []
    for page in store.absent(set()):
        sizes.append(len(page))
        store.record([message(state.key, 2, Event.DELETE) for state in page])
    assert (len(sizes) > 1, sum(sizes), store.has_live(), store.is_empty()) == (True, 2500, False, False)


def test_a_file_has_lost_records_only_if_no_other_file_lists_them(store):
    store.record([message("a", 1), message("b", 1)], "a.csv")
    end = FileEnd("a.csv", store.read_id, "b", False, 10, "id")
    store.record_file_ends([end])
    store.begin_read(1)
    assert (store.file_end("a.csv"), store.has_lost_records(end, except_key="b")) == (end, True)
    store.mark_listed({"a": 1}, "", "other.csv")
    assert not store.has_lost_records(end, except_key="b")
    store.forget_unread_files()
    assert store.file_ends() == []


def test_a_new_store_is_rebuilt_from_the_topic_and_skips_other_messages(store, topic):
    topic.append([message("a", 1), message("b", 1), message("a", 2, Event.DELETE), message("b", 3, Event.REJECT)])
    topic.append_raw(b"no header", None)
    topic.append_raw(b"\xff", topic.messages[0].headers())
    assert store.catch_up(topic, topic, None) == 3
    states = store.find(["a", "b", "no header"])
    assert {key: (each.live, each.is_rejected) for key, each in states.items()} == {
        "a": (False, False),
        "b": (True, True),
    }
    assert store.file_end("a.csv").unterminated


def test_after_a_crash_only_the_messages_since_the_last_save_are_read(store, open_store, topic):
    saved, committed = [message("a", 1)], [message("b", 2)]
    topic.append(saved)
    store.record(saved)
    store.save(1, topic.ends())
    topic.append(committed)
    store.record([*committed, message("aborted", 3)])
    store.close()

    store = open_store()
    assert (store.catch_up(topic, topic, 2), topic.scanned) == (2, 1)
    assert set(store.find(["a", "b", "aborted"])) == {"a", "b"}
    assert (store.catch_up(topic, topic, 2), topic.scanned) == (2, 1)


def test_a_store_that_is_ahead_of_kafka_starts_again_but_keeps_its_sequence_number(store, topic):
    topic.append([message("a", 1)])
    store.record([message("a", 1), message("lost", 2)])
    store.save(2, {PARTITION: 2})
    assert store.catch_up(topic, topic, 1) == 2
    assert set(store.find(["a", "lost"])) == {"a"}
