"""The four shapes of data: seeded records, and graphfeed's definitions for them.

Each run adds a suffix of its own to the labels, so that it need not empty the graph first.
"""

import random
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

_pick = random.Random(0)
WORDS = ["".join(_pick.choices("etaoinshrdlucmfw", k=_pick.randint(3, 9))) for _ in range(5000)]
START = datetime(2024, 1, 1, tzinfo=UTC)


def _words(pick, count):
    return " ".join(pick.choices(WORDS, k=count))


def _time(seconds):
    return (START + timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


def _skewed(pick, count):
    """A number below `count`. Low ones are far more likely, and the tail is long."""
    return int(count ** pick.random()) - 1


def _news(n, count, pick, again):
    author, first = _skewed(pick, 10_000), _skewed(pick, 500)
    second = (first + 1 + again.randrange(100)) % 600
    return {
        "title": _words(again, 7),
        "body": _words(pick, 78),
        "published": _time(n),
        "author_login": f"author{author}",
        "author_name": f"Author {author}",
        "tags": [f"tag{first}", f"tag{second}"],
        "team": f"team{pick.randrange(20)}",
    }


def _papers(n, count, pick, again):
    people = {pick.randrange(count // 2 + 1) for _ in range(pick.randint(1, 5))}
    cited = {each.randrange(n + 1, count) for each in (pick, pick, again)} if n + 1 < count else set()
    return {
        "title": _words(again, 10),
        "year": 1990 + n % 35,
        "authors": [{"name": f"Person {each}", "orcid": f"0000-{each:011}"} for each in sorted(people)],
        "cites": [f"r{each}" for each in sorted(cited)],
    }


def _hub(n, count, pick, again):
    return {"title": _words(again, 7), "site": "the one site"}


_WIDE = {f"text{i}": "string" for i in range(28)} | {f"count{i}": "int" for i in range(18)}
_WIDE |= {f"share{i}": "float" for i in range(8)} | {f"time{i}": "timestamp" for i in range(4)}


def _wide(n, count, pick, again):
    makers = {
        "string": lambda: _words(pick, 2),
        "int": lambda: pick.randrange(10**6),
        "float": lambda: round(pick.random(), 4),
        "timestamp": lambda: _time(pick.randrange(10**7)),
    }
    return {name: makers[kind]() for name, kind in _WIDE.items()} | {"text0": _words(again, 2)}


class Link(NamedTuple):
    type: str
    outgoing: bool
    label: str
    key: str
    field: str
    gift: tuple[str, str] | None = None
    """A property of the other node, and its field."""
    each: str | None = None


class Shape(NamedTuple):
    label: str
    make: Callable
    fields: dict
    """Beside `id` and `updated`: a type, a list of one type, or a list of one dict of nested fields."""
    properties: list[str]
    links: list[Link]

    @property
    def all_fields(self):
        return {"id": "string", "updated": "timestamp"} | self.fields

    def records(self, count, seed, changed=lambda n: False):
        """A changed record has a later version, another title and, where it has a list, another edge."""
        for n in range(count):
            edition = int(changed(n))
            pick, again = random.Random(seed * 10**8 + n), random.Random(-(seed * 10**8 + 2 * n + edition))
            yield {"id": f"r{n}", "updated": _time(n + edition * 10**7)} | self.make(n, count, pick, again)

    def producer(self, source):
        def field(kind):
            if not isinstance(kind, list):
                return kind
            return {"many": True} | ({"fields": kind[0]} if isinstance(kind[0], dict) else {"type": kind[0]})

        fields = {name: field(kind) for name, kind in self.all_fields.items()}
        return source | {"key": "id", "version": "updated", "fields": fields}

    def mapping(self, suffix):
        mapping = {"node": self.label + suffix, "set": self.properties, "edges": []}
        for link in self.links:
            if link.type == "CAN_READ":
                mapping["access"] = {"teams": link.field}
                continue
            edge = {"type": link.type, "to" if link.outgoing else "from": link.label + suffix}
            edge |= {"key": {link.key: link.field}, "set": dict([link.gift] if link.gift else [])}
            mapping["edges"].append(edge | ({"each": link.each} if link.each else {}))
        return mapping


SHAPES = {
    "news": Shape(
        "Article",
        _news,
        dict.fromkeys(["title", "body", "author_login", "author_name", "team"], "string")
        | {"published": "timestamp", "tags": ["string"]},
        ["title", "body", "published", "updated"],
        [
            Link("WROTE", False, "Author", "login", "author_login", ("name", "author_name")),
            Link("TAGGED", True, "Tag", "name", "tags"),
            Link("CAN_READ", False, "Team", "name", "team"),
        ],
    ),
    "papers": Shape(
        "Paper",
        _papers,
        {"title": "string", "year": "int", "authors": [{"name": "string", "orcid": "string"}], "cites": ["string"]},
        ["title", "year", "updated"],
        [
            Link("WROTE", False, "Person", "name", "name", ("orcid", "orcid"), each="authors"),
            Link("CITES", True, "Paper", "id", "cites"),
        ],
    ),
    "hub": Shape(
        "Page",
        _hub,
        {"title": "string", "site": "string"},
        ["title", "updated"],
        [Link("ON", True, "Site", "name", "site")],
    ),
    "wide": Shape("Row", _wide, _WIDE, [*_WIDE, "updated"], []),
}


def label_of(link, suffix):
    """The script and the ceiling give their teams a label of their own, as graphfeed keeps each project's apart."""
    return link.label + suffix
