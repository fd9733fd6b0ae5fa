"""Deletes and failures count for each parent, and a record of unknown state has no readers."""

import os
import shutil

import pytest

from graphfeed.errors import SourceError, TooManyDeletes
from graphfeed.kafka.envelope import Event
from graphfeed.records.batches import Batch, Read
from tests.producer.test_producing import envelopes
from tests.producer.test_recovery import state

LISTS = {}
"""By parent: its records' keys, or "ignored", or "failed"."""


class Lists:
    """A source with parents, whose incremental reads list nothing."""

    def __init__(self, *_):
        self.close = lambda: None

    def read(self, position):
        read, batches = Read(iter(()), complete=position is None), []
        for parent, keys in LISTS.items():
            if keys in ("ignored", "failed"):
                getattr(read, keys)[parent] = f"{parent} is {keys}"
            elif position is None:
                batches.append(Batch([[key] for key in keys], "list #", range(len(keys)), parent=parent))
        read.batches = iter([*batches, Batch(position={"cursor": 1})])
        return read


@pytest.fixture
def poll(site):
    def poll(lists, delete_missing=True, full=True, **options):
        LISTS.clear()
        LISTS.update(lists)
        definition = f"python: {__name__}:Lists\nkey: id\nfields: {{id: string}}\ndelete_missing: {delete_missing}"
        site.producer("articles", definition)
        return +site.produce(full=full, **options)

    return poll


def live_and_rejected(site):
    """The keys whose last message is an upsert, and those whose last is a reject, which revokes their grants."""
    last = {key: envelope.event for key, envelope in envelopes(site)}
    return tuple("".join(sorted(key for key in last if last[key] == event)) for event in (Event.UPSERT, Event.REJECT))


def test_a_failed_parent_keeps_its_records_also_one_that_moved_there_unchanged(site, poll):
    poll({"A": "ab", "B": "cd"})
    assert poll({"A": "a", "B": "bcd"}) == {"read": 4, "sent": 1, "unchanged": 3}
    shutil.rmtree(os.environ["GRAPHFEED_LEDGERS"])
    with pytest.raises(SourceError, match="B is failed"):
        poll({"A": "e", "B": "failed"})
    assert (live_and_rejected(site), state(site).error) == (("bcde", ""), "B is failed")


def test_a_record_under_two_parents_is_sent_once(site, poll):
    assert poll({"A": "a", "B": "a"})["sent"] == 1
    assert poll({"B": "a", "A": "a"}) == {"read": 2, "unchanged": 2}


def test_records_without_a_parent_are_spared_by_any_failure_and_then_get_one(site, poll):
    poll({"": "abc"})
    with pytest.raises(SourceError):
        poll({"A": "a", "B": "failed"})
    assert live_and_rejected(site) == ("abc", "")
    poll({"A": "a", "B": "b"})
    assert live_and_rejected(site) == ("ab", "")


@pytest.mark.parametrize("delete_missing", [True, False])
def test_an_ignored_parent_loses_its_grants_until_it_answers_again(site, poll, delete_missing):
    poll({"A": "a", "B": "bc"}, delete_missing)
    assert poll({"A": "a", "B": "ignored"}, delete_missing, full=False)["unknown"] == 2
    assert poll({"A": "a", "B": "ignored"}, delete_missing, full=False) == {}
    assert live_and_rejected(site) == ("a", "bc")
    assert all("B is ignored" in letter.reason for letter in site.letters())

    poll({"A": "a", "B": "bc"}, delete_missing, full=False)
    assert (live_and_rejected(site), site.letters()) == (("abc", ""), [])
    poll({"A": "a", "B": "ignored"}, delete_missing, allow_deletes=True)
    assert (live_and_rejected(site), site.letters()) == (("a", ""), [])


def test_an_ignored_parent_holds_up_no_delete_and_one_that_leaves_meets_the_guard(site, poll):
    poll({"A": "ab", "B": "c", "C": "defghijklmnop"})
    poll({"A": "a", "B": "ignored", "C": "defghijklmnop"})
    assert live_and_rejected(site) == ("adefghijklmnop", "c")
    for full in (True, False):
        with pytest.raises(TooManyDeletes, match="14 of 15"):
            poll({"A": "a"}, full=full)
    poll({"A": "a"}, allow_deletes=True)
    assert (live_and_rejected(site), site.letters()) == (("a", ""), [])


def test_a_failure_that_lasts_rejects_the_records_but_never_deletes_them(site, poll, monkeypatch):
    poll({"A": "a", "B": "b"})
    monkeypatch.setattr("graphfeed.producer.absences.FAILURE_SECONDS", 0)
    for options in ({"full": False}, {"allow_deletes": True}):
        with pytest.raises(SourceError):
            poll({"A": "a", "B": "failed"}, **options)
        assert live_and_rejected(site) == ("a", "b")
    poll({"A": "a", "B": "b"}, full=False)
    assert (live_and_rejected(site), state(site).error) == (("ab", ""), None)
