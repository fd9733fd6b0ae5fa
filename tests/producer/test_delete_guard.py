"""What `delete_guard` does with a read that lacks very many records."""

import pytest

from graphfeed.errors import TooManyDeletes
from tests.support import DELETING, article, wait_for

ARTICLES = [article(id, readers=["kim"]) for id in range(20)]


def test_close_keeps_the_records_without_their_grants_until_they_are_listed_again(site):
    site.news(DELETING + "delete_guard: close\n").load(ARTICLES)
    with pytest.raises(TooManyDeletes):
        site.produce(ARTICLES[:1])
    site.consume()
    assert site.edges("CAN_READ") == [("kim", "0")]
    assert len(site.column("MATCH (a:Article) RETURN a.title")) == 20

    site.load(ARTICLES)
    assert len(site.edges("CAN_READ")) == 20
    assert not site.letters()


def test_close_lets_a_running_producer_send_later_revocations(site):
    site.news(DELETING + "delete_guard: close\n").load(ARTICLES)
    site.records(ARTICLES[:1])
    process = site.start("run")
    wait_for(lambda: site.edges("CAN_READ") == [("kim", "0")])
    site.records([article(0, readers=["lee"])])
    wait_for(lambda: site.edges("CAN_READ") == [("lee", "0")])
    process.terminate()
    process.wait()


def test_off_deletes_them(site):
    site.news(DELETING + "delete_guard: off\n").load(ARTICLES)
    site.load([])
    assert site.column("MATCH (a:Article) RETURN a.id") == []
