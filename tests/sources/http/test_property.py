"""All pagination, against a server that hides rows, sends empty pages, repeats its last link and fails requests.

A read gives every visible row, or it fails. The producer deletes only after a read that does not fail.
"""

import random

import pytest

from graphfeed import limits
from tests.sources.http.mock_http import Answer, attempt

SEEDS = range(40)
STYLES = {
    "link_header": "link_header",
    "next_url": {"next_url": "next"},
    "token": {"token": "next_token", "param": "token"},
    "page": {"page": "page"},
    "offset": {"offset": "offset"},
    "none": None,
}
OWN_SIGNAL = {"link_header": "link", "next_url": "next", "token": "token"}


class Server:
    """It cuts a page first and hides rows after that, and it says in at least one way that there is more."""

    def __init__(self, seed, style):
        self.random = chance = random.Random(f"{style} {seed}")
        self.count, self.size = chance.randrange(60), chance.randint(1, 10)
        self.hidden = set(chance.sample(range(self.count), chance.choice([0, self.count // 10, self.count // 2])))
        for _ in range(chance.randrange(3)):
            start = chance.randrange(self.count + 1)
            self.hidden.update(range(start, start + self.size * chance.choice([1, 2, 13])))
        self.signals = {*chance.sample(["link", "next", "flag", "total"], chance.randint(1, 2)), OWN_SIGNAL.get(style)}
        self.failing = chance.choice([0, 0, 0.1, 0.3])
        self.ending = chance.choice(["clean", "clean", "repeats its last link", "links to an empty page"])
        # From here on, the server forgets its links and tokens. Its flag or total still tells the truth.
        self.forgets_at = (
            chance.choice([None, None, chance.randrange(60)]) if self.signals & {"flag", "total"} else None
        )
        self.has_answered = self.refused_first_page = False
        self.visible = [number for number in range(self.count) if number not in self.hidden]

    @property
    def is_well_behaved(self):
        """Nothing that it does excuses a failure. A total is only known to be reached if rows are seen near it."""
        has_unreachable_total = "total" in self.signals and len(self.visible) < self.count
        return not self.failing and self.forgets_at is None and self.ending == "clean" and not has_unreachable_total

    def __call__(self, asked):
        if self.random.random() < self.failing:
            status = self.random.choice([500, 503, 404, 200])
            self.refused_first_page = status == 404 and not self.has_answered
            return Answer("{", status)
        self.has_answered = True
        query = asked.query
        start = int(query.get("token") or query.get("offset") or (int(query.get("page", 1)) - 1) * self.size)
        end = start + self.size
        following = end if end < self.count else None
        if following is None and self.ending != "clean":
            following = end if self.ending == "links to an empty page" and start < self.count else start
        if self.forgets_at is not None and start >= self.forgets_at and end + self.size < self.count:
            following = None
        body = {"items": [{"id": number} for number in self.visible if start <= number < end]}
        headers = {"X-Total-Count": self.count} if "total" in self.signals else {}
        if "flag" in self.signals:
            body["has_more"] = end < self.count
        if following is not None:
            link = f"?offset={following}"
            headers |= {"Link": f'<{link}>; rel="next"'} if "link" in self.signals else {}
            body |= {"next": link} if "next" in self.signals else {}
            body |= {"next_token": str(following)} if "token" in self.signals else {}
        return Answer(body, headers=headers)


@pytest.mark.parametrize("style", STYLES)
def test_a_read_gives_every_visible_row_or_fails(bench, monkeypatch, style):
    monkeypatch.setattr(limits, "EMPTY_PAGES", 70)
    server = bench.serve(None)
    source = bench.source(server.url, {"records": "items"}, paginate=STYLES[style], ignore=[404])
    whole = 0
    for seed in SEEDS:
        server.answer = api = Server(seed, style)
        result = attempt(source)
        if api.refused_first_page:
            continue  # That status is in `ignore`, which deletes nothing either.
        if result.error is None:
            assert (result.ids, result.complete) == (api.visible, True), f"seed {seed}"
            whole += 1
        elif api.is_well_behaved and STYLES[style]:
            # Offsets that overlap on hidden rows can look like a server that ignores the parameter.
            assert (style, "sent this page before" in result.error) == ("offset", True), f"seed {seed}: {result.error}"
    assert whole >= (len(SEEDS) // 4 if STYLES[style] else 1)
