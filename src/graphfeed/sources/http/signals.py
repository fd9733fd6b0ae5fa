"""Finds the signals in a response that there are more records, whichever style of pagination is configured.

It searches the headers, the objects on the way to the records, and those of their members that are named like
pagination metadata. So a record's own field is never mistaken for a statement about the list.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

lazy from graphfeed.formats.xml.rows import local_name

LINK_HEADER = "header:Link"

_LINK = re.compile(r'<([^<>]*)>((?:[^<"]|"[^"]*")*)')
_REL_NEXT = re.compile(r';\s*rel\s*=\s*(?:"(?:[^"]*\s)?next(?:\s[^"]*)?"|next(?![\w-]))', re.IGNORECASE)
_NO_RESULTS = re.compile(r';\s*results\s*=\s*"?false', re.IGNORECASE)
_HEADER_PREFIX = re.compile(r"^(x-)?(wp-|ms-|pagination-|paging-)?")
_HOLDS_METADATA = re.compile(
    r"\w*(meta(data)?|paging|pagination|pager|pageinfo|links?)|pages?|pageable|cursors?|(result|search)?info"
    r"|nav(igation)?|view|continue|next(page|link)?|total"
)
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
_PARTS_OF_NEXT = {"href", "url", "uri", "link", "after", "cursor", "token", "offset", "page"}
_EVERYDAY_WORDS = {"next", "more", "last", "done", "total", "pages", "count", "after", "offset", "truncated"}
_NO_VALUE: tuple[Any, ...] = (None, False, "", "0", "-1", "null", "false", -1, {})
_MAX_DEPTH = 3
_MAX_SIBLINGS = 200


class Metadata(NamedTuple):
    """A value in a response that is not part of a record."""

    path: str
    """Where the value is, as `paginate` would name it."""
    name: str
    """Its name in lower-case letters, without a prefix: `@odata.nextLink` is "nextlink"."""
    value: Any
    in_entity: bool = False
    """The object that holds it has an id, so a word such as `total` probably describes that object."""


@dataclass(slots=True)
class Signals:
    links: list[Metadata] = field(default_factory=list)
    tokens: list[Metadata] = field(default_factory=list)
    flags: list[Metadata] = field(default_factory=list)
    """Flags that say that more records remain."""
    cursors: list[Metadata] = field(default_factory=list)
    """Tokens that many APIs send on the last page too."""
    is_last: bool = False
    """A flag says that nothing remains, which outweighs a link or a token."""
    has_empty_next: bool = False
    """The response has a field for the next page's link or token, and it is empty."""
    total: Metadata | None = None
    pages: Metadata | None = None
    names: dict[str, Metadata] = field(default_factory=dict)
    """All metadata in the body, by name."""

    @property
    def next_page(self) -> list[Metadata]:
        """The signals that say explicitly that there is a next page."""
        return self.flags + ([] if self.is_last else self.links + self.tokens)


def find_signals(metadata: Iterable[Metadata], url: str, disregard: list[str]) -> Signals:
    """`url` is the request's URL, whose parameters the response may echo."""
    signals, count = Signals(), None
    for item in metadata:
        if not item.path.startswith("header:"):
            signals.names.setdefault(item.name, item)
        kind = _kind(item.name)
        if not kind or disregards(disregard, item.path):
            continue
        flag, number = _as_flag(item.value), whole_number(item.value)
        if kind == "next" and (item.path == LINK_HEADER or _is_link(item.value)):
            signals.links.append(item)
        elif item.in_entity and item.name in _EVERYDAY_WORDS:
            continue
        elif kind == "next" and item.value is True:
            signals.flags.append(item)
        elif kind == "next" and item.value in _NO_VALUE:
            signals.has_empty_next = True
        elif kind == "next":
            signals.tokens.append(item)
        elif (kind in ("more", "partial") and (flag or number == 1)) or (kind == "last" and flag is False):
            signals.flags.append(item)
        elif (kind == "more" and (flag is False or number == 0)) or (kind == "last" and flag):
            signals.is_last = True
        elif number is None:
            is_token = kind == "cursor" and isinstance(item.value, str) and item.value not in _NO_VALUE
            if is_token and item.value not in query(url).values():
                signals.cursors.append(item)
        elif kind == "total" and (signals.total is None or number > signals.total.value):
            signals.total = item._replace(value=number)
        elif kind == "pages" or item.name == "lastpage":
            signals.pages = item._replace(value=number)
        elif kind == "count":
            count = item._replace(value=number)
    # Beside `start`, or where the request has a parameter of that name, `count` is the size of a page.
    if count and not signals.total and "start" not in signals.names and "count" not in query(url):
        signals.total = count
    return signals


def header_metadata(headers: Mapping[str, str]) -> Iterator[Metadata]:
    if (link := next_link(headers)) is not None:
        yield Metadata(LINK_HEADER, "nexturl", link)
    for name, value in headers.items():
        if name == "content-range" and not value.startswith("bytes"):
            yield Metadata("header:Content-Range", "totalcount", value.rpartition("/")[2])
        elif name != "link":
            yield Metadata(f"header:{name.title()}", _normalize(_HEADER_PREFIX.sub("", name)), value)


def json_metadata(node: Any, keys: list[str]) -> Iterator[Metadata]:
    """`keys` lead from the top of the document to the records."""
    prefix = ""
    for key in keys:
        if not isinstance(node, dict):
            return
        yield from _json_members({name: value for name, value in node.items() if name != key}, prefix, "", 0)
        node, prefix = node.get(key), f"{prefix}{jmespath_key(key)}."


def _json_members(node: dict[Any, Any], prefix: str, node_name: str, depth: int) -> Iterator[Metadata]:
    for key, value in node.items():
        if not isinstance(key, str):
            continue
        path, name = prefix + jmespath_key(key), _normalize(key)
        if key.endswith("odata.count") or key == "__count" or (node_name, name) == ("total", "value"):
            name = "totalcount"
        elif node_name.startswith("next") and name in _PARTS_OF_NEXT:
            name = f"next{name}"
        if isinstance(value, list):
            if name in ("link", "links"):
                yield from _link_objects(path, [link for link in value if isinstance(link, dict)])
        elif not (isinstance(value, dict) and _HOLDS_METADATA.fullmatch(name)):
            yield Metadata(path, name, value, "id" in node)
        elif depth < _MAX_DEPTH:
            yield from _json_members(value, f"{path}.", name, depth + 1)


def _link_objects(path: str, links: list[dict[Any, Any]]) -> Iterator[Metadata]:
    """Some APIs list their links as objects, such as {"rel": "next", "href": ...}."""
    for link in links:
        relation = next((key for key in ("rel", "relation") if link.get(key) == "next"), None)
        target = next((key for key in ("href", "url", "uri") if key in link), None)
        if relation and target:
            yield Metadata(f"{path}[?{relation}=='next'].{target} | [0]", "nexturl", link[target])


def xml_metadata(node: Any, steps: list[str]) -> Iterator[Metadata]:
    """`steps` are the element names in the records path, starting with that of the root, `node`."""
    prefix = local_name(node.tag)
    for step in steps[1:]:
        yield from _xml_members(node, [] if step == "*" else _children_except(node, step), prefix, 0)
        node = node.find("{*}" + step)
        if node is None:
            return
        prefix = f"{prefix}/{local_name(node.tag)}"


def _children_except(node: Any, name: str) -> list[Any]:
    return list(node.xpath(f"*[local-name() != $name][position() <= {_MAX_SIBLINGS}]", name=name))


def _xml_members(node: Any, children: list[Any], prefix: str, depth: int) -> Iterator[Metadata]:
    in_entity = "id" in node.attrib or any(local_name(child.tag) == "id" for child in children)
    for key, value in node.attrib.items():
        yield Metadata(f"{prefix}/@{local_name(key)}", _normalize(local_name(key)), value, in_entity)
    for child in children:
        path, name = f"{prefix}/{local_name(child.tag)}", _normalize(local_name(child.tag))
        if name == "link" and child.get("rel") == "next":
            yield Metadata(f"{prefix}/*[local-name()='link'][@rel='next']/@href", "nexturl", child.get("href"))
        elif name != "link" and _HOLDS_METADATA.fullmatch(name) and depth < _MAX_DEPTH:
            yield from _xml_members(child, _children_except(child, ""), path, depth + 1)
        if not len(child):
            yield Metadata(path, name, (child.text or "").strip(), in_entity)


def next_link(headers: Mapping[str, str]) -> str | None:
    """The Link header's next page. Sentry names one on the last page too, and marks it as having no results."""
    for link, params in _LINK.findall(headers.get("link", "")):
        if _REL_NEXT.search(params) and not _NO_RESULTS.search(params):
            return str(link)
    return None


def disregards(disregard: list[str], path: str) -> bool:
    return any(each == "all" or each.casefold() == path.casefold() for each in disregard)


def query(url: str) -> dict[str, str]:
    return dict(parse_qsl(urlsplit(url).query, keep_blank_values=True))


def whole_number(value: Any) -> int | None:
    return int(value) if isinstance(value, int | str) and re.fullmatch(r"[0-9]{1,18}", str(value)) else None


def jmespath_key(key: str) -> str:
    return key if key.isascii() and key.isidentifier() else json.dumps(key, ensure_ascii=False)


def _normalize(name: str) -> str:
    return re.sub(r"^.*[.:]|[^a-z]", "", name.lower())


def _kind(name: str) -> str | None:
    return next((kind for kind, names in _KINDS.items() if re.fullmatch(names, name)), None)


def _is_link(value: Any) -> bool:
    return isinstance(value, str) and bool(re.match(r"https?://|/|[\w./-]*\?", value))


def _as_flag(value: Any) -> bool | None:
    return {"true": True, "false": False}.get(str(value).lower()) if isinstance(value, str | bool) else None
