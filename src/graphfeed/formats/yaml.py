"""YAML, read whole. The field's type says what a scalar means, so 007, 1.10 and NO keep their spelling."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import Node, ScalarNode

from graphfeed import limits
from graphfeed.config.producer import Producer
from graphfeed.errors import SourceError
from graphfeed.formats.objects import Objects, Tree
from graphfeed.formats.text import Text, pieces
from graphfeed.records.batches import Batch
from graphfeed.records.sizes import BATCH_ROWS, cut_by_bytes
from graphfeed.util.exact_json import number


def _scalar(_: SafeConstructor, node: ScalarNode) -> Any:
    text = node.value
    if re.fullmatch(r"0|-?[1-9][0-9]{0,99}", text):
        return int(text)
    if re.fullmatch(r"-?(0|[1-9][0-9]*)\.[0-9]+", text):
        return number(text)
    return {"true": True, "false": False}.get(text.lower(), text)


class _Expands(Exception):
    """Aliases make the document larger than the limit."""


def _size(node: Node, known: dict[int, int]) -> int:
    if isinstance(node, ScalarNode):
        return len(node.value) + 1
    if id(node) not in known:
        children = (part for item in node.value for part in (item if isinstance(item, tuple) else (item,)))
        known[id(node)] = 1 + sum(_size(child, known) for child in children)
    return known[id(node)]


class _Constructor(SafeConstructor):
    expanded = 0

    def construct_document(self, node: Node) -> Any:
        self.expanded += _size(node, {})
        if self.expanded > 2 * limits.YAML_BYTES:
            raise _Expands
        return super().construct_document(node)


for _tag in ("int", "float", "bool", "timestamp", "value"):
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_tag}", _scalar)


class Yaml(Objects):
    def __init__(self, producer: Producer, where: str) -> None:
        super().__init__(producer, where)
        self._text = Text(producer.encoding, where)
        self._deletes = producer.delete_missing

    def _documents(self, body: bytes, name: str) -> list[Any]:
        limit = limits.YAML_BYTES // limits.MIB
        if len(body) > limits.YAML_BYTES:
            raise SourceError(f"{name}: the YAML is over the limit of {limit} MiB; split it, or convert it to JSON")
        loader = YAML(typ="safe", pure=True)
        loader.Constructor = _Constructor
        try:
            return [top for top in loader.load_all(self._text.whole(body, name)) if top is not None]
        except _Expands:
            raise SourceError(f"{name}: aliases expand the YAML past the limit of {2 * limit} MiB; split it") from None
        except RecursionError:
            raise SourceError(f"{name}: the YAML is nested too deeply, or an alias holds itself; flatten it") from None
        except (YAMLError, ValueError, TypeError) as error:
            # The library's own text quotes the document.
            mark = getattr(error, "problem_mark", None)
            why = "a key is repeated" if isinstance(error, DuplicateKeyError) else "not valid YAML"
            place = f"{name}:{mark.line + 1}" if mark else name
            raise SourceError(f"{place}: {why}; check the keys, indentation, quotes and tags there") from None

    def parse(self, body: bytes, name: str) -> Tree:
        documents = self._documents(body, name)
        return Tree(documents[0] if len(documents) == 1 else documents, name, self._where)

    def stream(self, file: BinaryIO, name: str) -> Iterator[Batch]:
        body = bytearray()
        for piece in pieces(file):
            body += piece
            if len(body) > limits.YAML_BYTES:
                break
        documents = self._documents(bytes(body), name)
        if self._deletes and not documents:
            cure = "get the whole file, or remove it to delete its records"
            raise SourceError(f"{name}: it holds no document, as after a failed export; {cure}")
        records = [record for top in documents for record in self._records_of_file(top, name)]
        # YAML that is cut inside a line is mostly still valid. The NULs are those of UTF-16.
        unterminated = not body.rstrip(b"\0").endswith((b"\n", b"\r"))
        for start in range(0, len(records), BATCH_ROWS):
            batch = self.batch(records[start : start + BATCH_ROWS], f"{name} #")
            batch.marks = range(start + 1, start + len(batch.rows) + 1)
            batch.unterminated = unterminated and start + BATCH_ROWS >= len(records)
            yield from cut_by_bytes(batch)


def build(producer: Producer, folder: Path, where: str) -> Yaml:
    return Yaml(producer, where)
