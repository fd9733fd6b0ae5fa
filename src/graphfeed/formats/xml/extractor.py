"""Takes the finished records out of a growing XML tree, and drops the rest, so that memory stays flat."""

import re
from collections import Counter

from graphfeed import limits
from graphfeed.config.base import ConfigError
from graphfeed.errors import SourceError
from graphfeed.formats.xml.parser import Element
from graphfeed.formats.xml.rows import NAME, local

_FEEDS = {
    "rss": ["rss", "channel", "item"],
    "{http://www.w3.org/2005/Atom}feed": ["feed", "entry"],
    "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}RDF": ["RDF", "item"],
}
_SHOWN = 20


def paths_of(path: str | None) -> list[list[str]]:
    """The local names in each of the records paths that | joins. Without any, the root's children are the records."""
    paths = [
        [step.rpartition(":")[2] for step in each.strip().removeprefix("/").split("/")]
        for each in (path or "*/*").split("|")
    ]
    if not all(re.fullmatch(rf"{NAME}|\*", step) for steps in paths for step in steps):
        raise ConfigError(
            f'"{path}" is no records path; list names or * from the root down, as in feed/entry', "records"
        )
    return paths


def _through(paths: list[list[str]], depth: int, element: Element) -> list[list[str]]:
    """The paths whose step at `depth` matches the element."""
    return [steps for steps in paths if steps[depth] in ("*", local(element.tag))]


class RecordExtractor:
    """One document's records. While it grows, the last child of each open element may be unfinished."""

    def __init__(
        self, paths: list[list[str]], kept: frozenset[str], name: str, where: str, found: bool = False
    ) -> None:
        """`kept` are the names beside the records that fields refer to. `found`: records were taken out already."""
        self._wanted, self._kept, self._name, self._where = paths, kept, name, where
        self._found = found
        self._has_parent = self._has_lookalike = False
        self._paths: Counter[str] = Counter()
        self._served: dict[Element, set[str]] = {}
        self._open: list[tuple[Element, set[str]]] = []

    def ripe(self, root: Element, whole: bool) -> list[Element]:
        if not (paths := _through(self._wanted, 0, root)):
            self._note(root, "", beside=False)
            raise self._nothing()
        records = self._under(root, paths, 1, whole, local(root.tag)) if min(map(len, paths)) > 1 else [root] * whole
        self._found |= bool(records)
        suspect = self._has_lookalike or (self._paths and not self._has_parent)
        if whole and not self._found and suspect and _FEEDS.get(str(root.tag)) not in paths:
            raise self._nothing()
        return records

    def _under(self, parent: Element, paths: list[list[str]], depth: int, whole: bool, path: str) -> list[Element]:
        names, last = {steps[depth] for steps in paths}, min(map(len, paths)) == depth + 1
        children = parent[:]
        growing = None if whole or not children else children[-1]
        matches = children if "*" in names else list(parent.iterchildren(*("{*}" + name for name in names)))
        others = [child for child in children if local(child.tag) not in names] if len(matches) < len(children) else []
        self._has_parent |= last
        for other in () if self._found or matches else others:
            self._note(other, path + "/", beside=last, counted=other is not growing)
        if not whole:
            self._open.append((parent, names))
            if others and others[-1] is growing and not self._is_kept(others[-1]):
                self._hollow(others[-1])
        if max(map(len, paths)) == depth + 1:
            records = matches[:-1] if matches and matches[-1] is growing else matches
        else:
            records = []
            for match in matches:
                onward = _through(paths, depth, match)
                if min(map(len, onward)) > depth + 1:
                    records += self._under(match, onward, depth + 1, match is not growing, f"{path}/{local(match.tag)}")
                elif match is not growing:
                    records.append(match)
        if self._kept:
            self._check_kept(parent, list(filter(self._is_kept, others)), bool(records))
        return records

    def _is_kept(self, element: Element) -> bool:
        return local(element.tag) in self._kept

    def _hollow(self, element: Element) -> None:
        while len(element):
            self._open.append((element, {"*"}))
            element = element[-1]

    def _check_kept(self, parent: Element, kept: list[Element], has_records: bool) -> None:
        if len(kept) > limits.XML_KEPT_ELEMENTS:
            why = f"fields refer to more elements beside the records than the limit of {limits.XML_KEPT_ELEMENTS}"
            raise SourceError(f"{self._name}:{parent.sourceline}: {why}; read them with a producer of their own")
        for other in kept if parent in self._served else ():
            if local(other.tag) not in self._served[parent]:
                why = f"<{local(other.tag)}> comes after records that need it, in a file too large to hold"
                raise SourceError(f"{self._name}:{other.sourceline}: {why}; move it above them, or drop the field")
        if has_records:
            self._served.setdefault(parent, {local(other.tag) for other in kept})

    def prune(self) -> bool:
        """Drop what `ripe` is done with, and say whether there was any."""
        dropped = False
        for parent, names in self._open:
            before = len(parent)
            if self._kept and "*" not in names:
                for child in parent[:-1]:
                    if local(child.tag) in names or not self._is_kept(child):
                        child.clear()
                        parent.remove(child)
            else:
                del parent[:-1]
            dropped |= len(parent) < before
        self._served = {parent: self._served[parent] for parent, _ in self._open if parent in self._served}
        self._open.clear()
        return dropped

    def _note(self, element: Element, above: str, beside: bool, counted: bool = True) -> None:
        """Remember an element that is no record. One beside where records should be may be a record, misnamed."""
        path = above + local(element.tag)
        if len(self._paths) < _SHOWN or path in self._paths:
            self._paths[path] += counted
            for child in element[:_SHOWN] if path.count("/") < len(self._wanted[0]) else ():
                self._note(child, path + "/", beside=False)
        rich = len(element) or len(element.attrib) or self._paths[path] > 1 or local(element.tag).lower() == "error"
        self._has_lookalike |= beside and bool(rich)

    def _nothing(self) -> SourceError:
        return SourceError(
            f'{self._name}: the records path "{" | ".join(map("/".join, self._wanted))}" matches nothing; '
            f"the document has: {', '.join(self._paths)}; check `records:` in {self._where}"
        )
