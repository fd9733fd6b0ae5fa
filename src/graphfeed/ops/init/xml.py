"""Finds the records in an XML sample, and converts each to dicts and lists."""

from collections import Counter
from typing import Any

from graphfeed.formats.xml.parser import Element
from graphfeed.formats.xml.rows import local_name

FEEDS = {"rss": "rss/channel/item", "feed": "feed/entry"}
_MAX_DEPTH = 8


def find_records_path(root: Element) -> str:
    """Guess the records path. Descend into the largest child until it repeats or its parent is named after it."""
    path = name = local_name(root.tag)
    if name in FEEDS and root.find("/".join(f"{{*}}{step}" for step in FEEDS[name].split("/")[1:])) is not None:
        return FEEDS[name]
    parent = root
    while True:
        weights: Counter[str] = Counter()
        groups: dict[str, list[Element]] = {}
        for child in parent:
            if len(child) or len(child.attrib):
                weights[local_name(child.tag)] += sum(1 + len(each.attrib) for each in child.iter())
                groups.setdefault(local_name(child.tag), []).append(child)
        if not groups:
            return path
        name = weights.most_common(1)[0][0]
        first = groups[name][0]
        if len(groups[name]) > 1 or local_name(parent.tag).lower().startswith(name.lower()):
            alike = len(groups) > 1 and all(_alike(first, group[0]) for group in groups.values())
            return f"{path}/{'*' if alike and sum(map(len, groups.values())) == len(parent) else name}"
        parent, path = first, f"{path}/{name}"


def other_elements(records: list[Element]) -> list[str]:
    """Return the paths of the records' siblings that have children, and so may be records of another kind."""
    parent = records[0].getparent() if records else None
    if parent is None:
        return []
    taken = {record.tag for record in records}
    others = dict.fromkeys(local_name(child.tag) for child in parent if len(child) and child.tag not in taken)
    return [f"../{name}" for name in others]


def _alike(one: Element, other: Element) -> bool:
    """Whether two elements share at least half of their attribute and child names."""
    names = [{*element.attrib, *(child.tag for child in element)} for element in (one, other)]
    return 2 * len(names[0] & names[1]) >= min(map(len, names))


def as_dict(element: Element, depth: int = 0) -> dict[str, Any]:
    """A repeated child becomes a list. An element with mixed content becomes its text."""
    found: dict[str, Any] = {f"@{local_name(name)}": value.strip() or None for name, value in element.items()}
    has_text = any(text and text.strip() for text in (element.text, *(child.tail for child in element)))
    if not len(element) or (depth and has_text) or depth == _MAX_DEPTH:
        return found | {".": "".join(element.itertext()).strip() or None}
    namespace = str(element.tag).removesuffix(local_name(element.tag))
    tags = {child.tag for child in element}
    children: dict[str, list[Any]] = {}
    for child in element:
        # As in a simple path, a name in the parent's namespace hides the same name in any other.
        preferred = namespace + local_name(child.tag)
        if child.tag == preferred or preferred not in tags:
            children.setdefault(local_name(child.tag), []).append(as_dict(child, depth + 1))
    return found | {name: items if len(items) > 1 else items[0] for name, items in children.items()}
