"""YAML, parsed whole. A scalar such as 007, 1.10 or NO keeps its spelling, and the field's type says what it means."""

import re
from collections.abc import Iterator
from typing import Any, BinaryIO

from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from graphfeed import limits
from graphfeed.errors import SourceError
from graphfeed.formats.objects import ObjectFormat, Tree
from graphfeed.formats.text import read_at_least, read_chunks
from graphfeed.records.batches import Batch
from graphfeed.util.exact_json import number


def _scalar(_: SafeConstructor, node: ScalarNode) -> Any:
    text = node.value
    if re.fullmatch(r"0|-?[1-9][0-9]{0,99}", text):
        return int(text)
    if re.fullmatch(r"-?(0|[1-9][0-9]*)\.[0-9]+", text):
        return number(text)
    return {"true": True, "false": False}.get(text.lower(), text)


class _ExpansionTooLarge(Exception):
    """Aliases make the document larger than the limit."""


def _expanded_size(node: Node, known: dict[int, int]) -> int:
    """Return a node's size with every alias written out. `known` has the sizes found so far, by node id."""
    if isinstance(node, ScalarNode):
        return len(node.value) + 1
    if id(node) not in known:
        children = [*pair for pair in node.value] if isinstance(node, MappingNode) else node.value
        known[id(node)] = 1 + sum(_expanded_size(child, known) for child in children)
    return known[id(node)]


class _Constructor(SafeConstructor):
    expanded = 0

    def construct_document(self, node: Node) -> Any:
        self.expanded += _expanded_size(node, {})
        if self.expanded > 2 * limits.YAML_BYTES:
            raise _ExpansionTooLarge
        return super().construct_document(node)


for _tag in ("int", "float", "bool", "timestamp", "value"):
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_tag}", _scalar)


class Yaml(ObjectFormat):
    def parse(self, body: bytes, name: str) -> Tree:
        documents = self._documents(body, name)
        return Tree(documents[0] if len(documents) == 1 else documents, name, self._where)

    def stream(self, file: BinaryIO, name: str) -> Iterator[Batch]:
        body = read_at_least(read_chunks(file), limits.YAML_BYTES + 1)
        documents = self._documents(body, name)
        if self._producer.delete_missing and not documents:
            hint = "get the whole file, or remove it to delete its records"
            raise SourceError(f"{name}: it holds no document, as after a failed export; {hint}")
        records = [record for top in documents for record in self.file_records(top, name)]
        # YAML that is cut off inside a line is usually still valid. UTF-16 can put a NUL after the last line break.
        unterminated = not body.rstrip(b"\0").endswith((b"\n", b"\r"))
        yield from self.numbered_batches(records, name, unterminated=unterminated)

    def _documents(self, body: bytes, name: str) -> list[Any]:
        limit = limits.YAML_BYTES // limits.MIB
        if len(body) > limits.YAML_BYTES:
            raise SourceError(f"{name}: the YAML is over the limit of {limit} MiB; split it, or convert it to JSON")
        loader = YAML(typ="safe", pure=True)
        loader.Constructor = _Constructor
        try:
            return [top for top in loader.load_all(self.decoder.decode(body, name)) if top is not None]
        except _ExpansionTooLarge:
            raise SourceError(f"{name}: aliases expand the YAML past the limit of {2 * limit} MiB; split it") from None
        except RecursionError:
            raise SourceError(f"{name}: the YAML is nested too deeply, or an alias holds itself; flatten it") from None
        except (YAMLError, ValueError, TypeError) as error:
            # The library's own message quotes the document, so only its line number is used.
            mark = getattr(error, "problem_mark", None)
            why = "a key is repeated" if isinstance(error, DuplicateKeyError) else "not valid YAML"
            place = f"{name}:{mark.line + 1}" if mark else name
            raise SourceError(f"{place}: {why}; check the keys, indentation, quotes and tags there") from None
