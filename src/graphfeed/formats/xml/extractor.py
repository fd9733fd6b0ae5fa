"""Takes the finished records out of a tree that is still being parsed, and prunes the tree so memory stays flat."""

import re
from collections import Counter

from graphfeed import limits
from graphfeed.config.base import ConfigError
from graphfeed.errors import SourceError
from graphfeed.formats.xml.parser import Element
from graphfeed.formats.xml.rows import NAME, local_name

_FEEDS = {
    "rss": ["rss", "channel", "item"],
    "{http://www.w3.org/2005/Atom}feed": ["feed", "entry"],
    "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}RDF": ["RDF", "item"],
}
"""The usual records path for each root. A feed without entries is empty, whatever else it holds."""
_PATHS_SHOWN = 20


def paths_of(path: str | None) -> list[list[str]]:
    """Split a records path such as a/b | a/c into lists of local names. The default is the root's children."""
    paths = [
        [step.rpartition(":")[2] for step in each.strip().removeprefix("/").split("/")]
        for each in (path or "*/*").split("|")
    ]
    if not all(re.fullmatch(rf"{NAME}|\*", step) for steps in paths for step in steps):
        hint = "list names or * from the root down, as in feed/entry"
        raise ConfigError(f'"{path}" is no records path; {hint}', "records")
    return paths


def _matching(paths: list[list[str]], depth: int, element: Element) -> list[list[str]]:
    return [steps for steps in paths if steps[depth] in ("*", local_name(element.tag))]


class RecordExtractor:
    """Finds one document's records. Until parsing is complete, the last child of an open element may be unfinished.

    `referenced` names the elements outside the records that fields read, as in ../title. Those are never pruned.
    """

    def __init__(self, paths: list[list[str]], name: str, where: str, referenced: frozenset[str] = frozenset()) -> None:
        self._paths, self._referenced, self._name, self._where = paths, referenced, name, where
        self.has_records = False
        # These three tell an empty document from a wrong records path, and describe the document in the error.
        self._has_parent = self._has_lookalike = False
        self._other_paths: Counter[str] = Counter()
        self._seen_above_records: dict[Element, set[str]] = {}
        """For each open parent, the referenced names that it had when its first records were returned."""
        self._to_prune: list[tuple[Element, set[str]]] = []
        """The open elements, each with the names of its children that the records paths match."""

    def finished_records(self, root: Element, complete: bool) -> list[Element]:
        """Return the finished records in document order. Call `prune` before calling this again."""
        paths = _matching(self._paths, 0, root)
        if not paths:
            self._note_other(root, "", among_records=False)
            raise self._no_match()
        if min(map(len, paths)) > 1:
            records = self._records_under(root, paths, 1, complete, local_name(root.tag))
        else:
            records = [root] if complete else []
        self.has_records |= bool(records)
        path_seems_wrong = self._has_lookalike or (self._other_paths and not self._has_parent)
        if complete and not self.has_records and path_seems_wrong and _FEEDS.get(str(root.tag)) not in paths:
            raise self._no_match()
        return records

    def _records_under(
        self, parent: Element, paths: list[list[str]], depth: int, complete: bool, path: str
    ) -> list[Element]:
        names, holds_records = {steps[depth] for steps in paths}, min(map(len, paths)) == depth + 1
        children = parent[:]
        unfinished = None if complete or not children else children[-1]
        matches = children if "*" in names else list(parent.iterchildren(*("{*}" + name for name in names)))
        others = []
        if len(matches) < len(children):
            others = [child for child in children if local_name(child.tag) not in names]
        self._has_parent |= holds_records
        if not self.has_records and not matches:
            for other in others:
                self._note_other(other, path + "/", holds_records, counted=other is not unfinished)
        if not complete:
            self._to_prune.append((parent, names))
            if others and others[-1] is unfinished and not self._is_referenced(others[-1]):
                self._prune_inside(others[-1])
        if max(map(len, paths)) == depth + 1:
            records = matches[:-1] if matches and matches[-1] is unfinished else matches
        else:
            records = []
            for match in matches:
                onward, is_finished = _matching(paths, depth, match), match is not unfinished
                if min(map(len, onward)) > depth + 1:
                    below = f"{path}/{local_name(match.tag)}"
                    records += self._records_under(match, onward, depth + 1, is_finished, below)
                elif is_finished:
                    records.append(match)
        if self._referenced:
            self._check_referenced(parent, list(filter(self._is_referenced, others)), bool(records))
        return records

    def _is_referenced(self, element: Element) -> bool:
        return local_name(element.tag) in self._referenced

    def _prune_inside(self, element: Element) -> None:
        """An unfinished element that nothing reads may be huge, so its finished descendants are pruned too."""
        while len(element):
            self._to_prune.append((element, {"*"}))
            element = element[-1]

    def _check_referenced(self, parent: Element, referenced: list[Element], has_records: bool) -> None:
        if len(referenced) > limits.XML_KEPT_ELEMENTS:
            why = f"fields refer to more elements beside the records than the limit of {limits.XML_KEPT_ELEMENTS}"
            raise SourceError(f"{self._name}:{parent.sourceline}: {why}; read them with a producer of their own")
        if parent in self._seen_above_records:
            for other in referenced:
                if local_name(other.tag) not in self._seen_above_records[parent]:
                    why = f"<{local_name(other.tag)}> comes after records that need it, in a file too large to hold"
                    raise SourceError(f"{self._name}:{other.sourceline}: {why}; move it above them, or drop the field")
        elif has_records:
            self._seen_above_records[parent] = {local_name(other.tag) for other in referenced}

    def prune(self) -> bool:
        """Remove the finished elements that are no longer needed. Return whether there were any."""
        pruned = False
        for parent, names in self._to_prune:
            before = len(parent)
            if self._referenced and "*" not in names:
                for child in parent[:-1]:
                    if local_name(child.tag) in names or not self._is_referenced(child):
                        child.clear()
                        parent.remove(child)
            else:
                del parent[:-1]
            pruned |= len(parent) < before
        seen = self._seen_above_records
        self._seen_above_records = {parent: seen[parent] for parent, _ in self._to_prune if parent in seen}
        self._to_prune.clear()
        return pruned

    def _note_other(self, element: Element, above: str, among_records: bool, counted: bool = True) -> None:
        """Remember an element that no path matches. If it stands where records should and looks like one, note that."""
        path = above + local_name(element.tag)
        if len(self._other_paths) < _PATHS_SHOWN or path in self._other_paths:
            self._other_paths[path] += counted
            if path.count("/") < len(self._paths[0]):
                for child in element[:_PATHS_SHOWN]:
                    self._note_other(child, path + "/", among_records=False)
        is_error = local_name(element.tag).lower() == "error"
        if among_records and (len(element) or len(element.attrib) or self._other_paths[path] > 1 or is_error):
            self._has_lookalike = True

    def _no_match(self) -> SourceError:
        return SourceError(
            f'{self._name}: the records path "{" | ".join(map("/".join, self._paths))}" matches nothing; '
            f"the document has: {', '.join(self._other_paths)}; check `records:` in {self._where}"
        )
