"""Finds the values that a reply holds beside its records: in its headers, and in its JSON or XML.

Only the objects on the way to the records are searched, with those of their members that are named like paging
metadata. So a record's own field is never taken for a statement about the list.
"""

import functools
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

LINK_HEADER = "header:Link"

_LINK = re.compile(r'<([^<>]*)>((?:[^<"]|"[^"]*")*)')
_REL_NEXT = re.compile(r';\s*rel\s*=\s*(?:"(?:[^"]*\s)?next(?:\s[^"]*)?"|next(?![\w-]))', re.IGNORECASE)
_NO_RESULTS = re.compile(r';\s*results\s*=\s*"?false', re.IGNORECASE)
_HEADER_PREFIX = re.compile(r"^(x-)?(wp-|ms-|pagination-|paging-)?")
_KEY = r'[A-Za-z_][A-Za-z0-9_]*|"[^"\\]+"'
_HOLDS_METADATA = re.compile(
    r"\w*(meta(data)?|paging|pagination|pager|pageinfo|links?)|pages?|pageable|cursors?|(result|search)?info"
    r"|nav(igation)?|view|continue|next(page|link)?|total"
)
_PART_OF_NEXT = {"href", "url", "uri", "link", "after", "cursor", "token", "offset", "page"}
_DEPTH = 3
_SIBLINGS = 200


class Item(NamedTuple):
    path: str
    """Where the value is, as `paginate` would name it."""
    name: str
    """Its name in lower-case letters, without a prefix: `@odata.nextLink` is "nextlink"."""
    value: Any
    in_entity: bool = False
    """The object that holds it has an id, so a word such as `total` probably describes that object."""


def next_link(headers: Mapping[str, str]) -> str | None:
    """The Link header's next page. Sentry names one on the last page too, and marks it as having no results."""
    for link, params in _LINK.findall(headers.get("link", "")):
        if _REL_NEXT.search(params) and not _NO_RESULTS.search(params):
            return str(link)
    return None


def in_headers(headers: Mapping[str, str]) -> Iterator[Item]:
    if (link := next_link(headers)) is not None:
        yield Item(LINK_HEADER, "nexturl", link)
    for name, value in headers.items():
        if name == "content-range":
            if not value.startswith("bytes"):
                yield Item("header:Content-Range", "totalcount", value.rpartition("/")[2])
        elif name != "link":
            yield Item(f"header:{name.title()}", _plain(_HEADER_PREFIX.sub("", name)), value)


def leading_keys(path: str | None) -> list[str]:
    """The plain keys that a JMESPath starts with: `data.items[?open]` starts with data and items."""
    start = re.match(rf"(?:{_KEY})(?:\.(?:{_KEY}))*(?![\w(])", path or "")
    return [key.strip('"') for key in re.findall(_KEY, start[0])] if start else []


def in_json(top: Any, keys: list[str]) -> Iterator[Item]:
    """`keys` lead to the records."""
    above = ""
    for key in keys:
        if not isinstance(top, dict):
            return
        yield from _members({name: value for name, value in top.items() if name != key}, above, "", 0)
        top, above = top.get(key), f"{above}{json_step(key)}."


def _members(holder: dict[Any, Any], above: str, holder_name: str, depth: int) -> Iterator[Item]:
    in_entity = "id" in holder
    for key, value in holder.items():
        if not isinstance(key, str):
            continue
        path, name = above + json_step(key), _plain(key)
        if key.endswith("odata.count") or key == "__count" or (holder_name, name) == ("total", "value"):
            name = "totalcount"
        elif holder_name.startswith("next") and name in _PART_OF_NEXT:
            name = f"next{name}"
        if isinstance(value, list):
            yield from _listed_link(path, value) if name in ("link", "links") else ()
        elif isinstance(value, dict) and _HOLDS_METADATA.fullmatch(name):
            yield from _members(value, f"{path}.", name, depth + 1) if depth < _DEPTH else ()
        else:
            yield Item(path, name, value, in_entity)


def _listed_link(path: str, links: list[Any]) -> Iterator[Item]:
    """Some APIs list their links as objects, such as {"rel": "next", "href": ...}."""
    for link in links:
        if not isinstance(link, dict):
            continue
        relation = next((key for key in ("rel", "relation") if link.get(key) == "next"), None)
        target = next((key for key in ("href", "url", "uri") if key in link), None)
        if relation and target:
            yield Item(f"{path}[?{relation}=='next'].{target} | [0]", "nexturl", link[target])


def in_xml(root: Any, steps: list[str]) -> Iterator[Item]:
    """`steps` are the names in the records path, from the root's own."""
    holder, above = root, _local(root.tag)
    for step in steps[1:]:
        others = [] if step == "*" else _other_children(holder, step)
        yield from _elements(holder, others, above, 0)
        holder = holder.find("{*}" + step)
        if holder is None:
            return
        above = f"{above}/{_local(holder.tag)}"


def _other_children(holder: Any, name: str) -> list[Any]:
    return list(holder.xpath(f"*[local-name() != $name][position() <= {_SIBLINGS}]", name=name))


def _elements(holder: Any, children: list[Any], above: str, depth: int) -> Iterator[Item]:
    in_entity = "id" in holder.attrib or any(_local(child.tag) == "id" for child in children)
    for key, value in holder.attrib.items():
        yield Item(f"{above}/@{_local(key)}", _plain(_local(key)), value, in_entity)
    for child in children:
        path, name = f"{above}/{_local(child.tag)}", _plain(_local(child.tag))
        if name == "link" and child.get("rel") == "next":
            yield Item(f"{above}/*[local-name()='link'][@rel='next']/@href", "nexturl", child.get("href"))
        elif name != "link" and _HOLDS_METADATA.fullmatch(name) and depth < _DEPTH:
            yield from _elements(child, _other_children(child, ""), path, depth + 1)
        if not len(child):
            yield Item(path, name, (child.text or "").strip(), in_entity)


def json_step(key: str) -> str:
    """A key as JMESPath."""
    return key if key.isascii() and key.isidentifier() else json.dumps(key, ensure_ascii=False)


def _local(tag: str) -> str:
    return tag.rpartition("}")[2]


@functools.lru_cache(1024)
def _plain(name: str) -> str:
    return re.sub(r"^.*[.:]|[^a-z]", "", name.lower())
