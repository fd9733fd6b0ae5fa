"""What a reply says about records beyond it, whichever way of paging is configured."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from graphfeed.sources.http.metadata import LINK_HEADER, Item

_KINDS = {
    "next": r"next(page|url|uri|link|cursor|token|href|records|results|marker|offset|start|after|continuation|key)*"
    r"|(continuation|resumption)(token)?|\w*continue|lastevaluatedkey",
    "more": r"has(more\w*|next(page)?)|more(results|items|records|data|pages)?(available|incollection)?",
    "partial": r"(is)?truncated|exceededtransferlimit|incomplete(results|search)",
    "last": r"(is)?last(page)?|done|endof(stream|records)",
    "total": r"total(count|size|(numberof)?(results?|items|records|elements|entries|rows|hits)(count)?)?"
    r"|numfound|nbhits|numbermatched|recordstotal",
    "pages": r"(total|num|nb|numberof)?pages|totalpagecount",
    "count": r"count",
    "cursor": r"(end)?cursor|after|offset|lastid|bookmark",
}
_EVERYDAY_WORDS = {"next", "more", "last", "done", "total", "pages", "count", "after", "offset", "truncated"}
_NO_VALUE: tuple[Any, ...] = (None, False, "", "0", "-1", "null", "false", -1, {})


@dataclass(slots=True)
class Signs:
    links: list[Item] = field(default_factory=list)
    tokens: list[Item] = field(default_factory=list)
    flags: list[Item] = field(default_factory=list)
    """Flags that say that more records remain."""
    cursors: list[Item] = field(default_factory=list)
    """Tokens that many APIs send on the last page too."""
    is_last: bool = False
    """A flag says that nothing remains, which outweighs a link or a token."""
    says_no_next: bool = False
    """The reply has a place for the next page's link or token, and it is empty."""
    total: Item | None = None
    pages: Item | None = None
    names: dict[str, Item] = field(default_factory=dict)
    """All values in the body beside the records, by name."""

    @property
    def onward(self) -> list[Item]:
        """Everything that says outright that there is a next page."""
        return self.flags + ([] if self.is_last else self.links + self.tokens)


def disregards(disregard: list[str], path: str) -> bool:
    return any(each == "all" or each.casefold() == path.casefold() for each in disregard)


def read_signs(items: Iterable[Item], url: str, disregard: list[str]) -> Signs:
    """`url` is the request's, whose parameters a reply may echo."""
    signs, count = Signs(), None
    for item in items:
        if not item.path.startswith("header:"):
            signs.names.setdefault(item.name, item)
        kind = _kind(item.name)
        is_link = kind == "next" and (item.path == LINK_HEADER or _is_link(item.value))
        if not kind or disregards(disregard, item.path):
            continue
        if item.in_entity and item.name in _EVERYDAY_WORDS and not is_link:
            continue
        flag, number = _flag(item.value), whole_number(item.value)
        if is_link:
            signs.links.append(item)
        elif kind == "next" and item.value is True:
            signs.flags.append(item)
        elif kind == "next" and item.value in _NO_VALUE:
            signs.says_no_next = True
        elif kind == "next":
            signs.tokens.append(item)
        elif (kind in ("more", "partial") and (flag or number == 1)) or (kind == "last" and flag is False):
            signs.flags.append(item)
        elif (kind == "more" and (flag is False or number == 0)) or (kind == "last" and flag):
            signs.is_last = True
        elif number is None:
            if (
                kind == "cursor"
                and isinstance(item.value, str)
                and item.value not in (*_NO_VALUE, *query(url).values())
            ):
                signs.cursors.append(item)
        elif kind == "total" and (signs.total is None or number > signs.total.value):
            signs.total = item._replace(value=number)
        elif kind == "pages" or item.name == "lastpage":
            signs.pages = item._replace(value=number)
        elif kind == "count":
            count = item._replace(value=number)
    # Beside `start`, or where the request has a parameter of that name, `count` is the size of a page.
    if count and not signs.total and "start" not in signs.names and "count" not in query(url):
        signs.total = count
    return signs


def query(url: str) -> dict[str, str]:
    return dict(parse_qsl(urlsplit(url).query, keep_blank_values=True))


def whole_number(value: Any) -> int | None:
    return int(value) if isinstance(value, int | str) and re.fullmatch(r"[0-9]{1,18}", str(value)) else None


@functools.lru_cache(1024)
def _kind(name: str) -> str | None:
    return next((kind for kind, names in _KINDS.items() if re.fullmatch(names, name)), None)


def _is_link(value: Any) -> bool:
    return isinstance(value, str) and bool(re.match(r"https?://|/|[\w./-]*\?", value))


def _flag(value: Any) -> bool | None:
    if isinstance(value, str):
        return {"true": True, "false": False}.get(value.lower())
    return value if isinstance(value, bool) else None
