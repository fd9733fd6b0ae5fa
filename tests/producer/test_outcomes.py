"""Random reads, against a model of what the topic must then say of each key."""

import os
import random
import shutil

from graphfeed.kafka.envelope import Event
from graphfeed.util.tally import OUTCOMES
from tests.producer.test_producing import envelopes
from tests.support import ARTICLES, article

KEYS = "abcdefgh"


def test_each_row_has_one_outcome_and_each_key_ends_as_the_model_says(site):
    rng = random.Random(1)
    site.news(ARTICLES.replace("articles.jsonl", "'*.jsonl'") + "delete_missing: true\n")
    loaded, expected = {}, {}
    for _ in range(15):
        rows = [article(rng.choice(KEYS), rng.randint(1, 4), year=rng.randint(1, 2)) for _ in range(12)]
        for number in range(3):
            site.records(rows[number::3], f"part{number}")
        accept = rng.random() < 0.3
        if rng.random() < 0.3:
            shutil.rmtree(os.environ["GRAPHFEED_LEDGERS"], ignore_errors=True)
        counts = site.produce(accept_older=accept)

        assert sum(counts[outcome] for outcome in OUTCOMES) - counts["absent"] == counts["read"] == len(rows)
        assert min(counts.values()) >= 0
        for key in KEYS:
            if versions := [row["version"] for row in rows if row["id"] == key]:
                accepted = accept or max(versions) >= loaded.get(key, 0)
                loaded[key] = max(versions) if accepted else loaded[key]
                expected[key] = Event.UPSERT if accepted else Event.REJECT, loaded[key]
            elif key in expected:
                expected[key] = Event.DELETE, loaded[key]
        assert {key: (each.event, each.version) for key, each in envelopes(site)} == expected
        assert {letter.key for letter in site.letters()} == {
            key for key in expected if Event.REJECT is expected[key][0]
        }
