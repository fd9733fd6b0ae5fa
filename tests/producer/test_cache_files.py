"""A producer's local files are rebuilt when damaged, named when they cannot be written, and removed when obsolete."""

import os
from pathlib import Path

from filelock import FileLock

from tests.producer.test_producing import LISTING, articles
from tests.producer.test_recovery import lose, state
from tests.support import ARTICLES, article


def state_stores():
    return set(Path(os.environ["GRAPHFEED_LEDGERS"]).glob("*.sqlite"))


def test_a_zeroed_page_in_the_middle_of_the_state_store_is_rebuilt(site):
    site.news(LISTING).produce(articles(range(3000)))
    (store,) = state_stores()
    with store.open("r+b") as file:
        file.seek(store.stat().st_size // 8192 * 4096)
        file.write(bytes(4096))
    counts = site.produce([article(0, 2), *articles(range(1, 2999))])
    assert (counts["sent"], counts["deleted"]) == (1, 1)


def test_a_full_disk_is_named_and_nothing_is_lost(site):
    site.news().records(articles(range(5000)))
    no_room = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))"
    process = site.start("produce", "--once", code=no_room)
    assert process.wait(90) == 1
    for text in (process.output(), state(site).error):
        assert all(part in text for part in ("full", os.environ["GRAPHFEED_LEDGERS"]))
    assert (site.produce(full=True)["unchanged"], state(site).error) == (5000, None)


def test_only_the_files_of_this_clusters_lost_topics_are_removed(site):
    site.news().produce([article(1)])
    (old,) = state_stores()
    elsewhere = old.with_name(old.name.replace(old.name.partition("@")[0][-11:], "x" * 11))
    elsewhere.touch()
    elsewhere.with_suffix(".lock").touch()
    lose(site, "articles")
    site.producer("others", ARTICLES)
    with FileLock(old.with_suffix(".lock")):
        site.produce(name="others")
        assert old in state_stores()
    site.produce(name="others")
    assert (old in state_stores(), elsewhere in state_stores(), len(state_stores())) == (False, True, 2)
