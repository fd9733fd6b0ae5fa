"""Parses XML safely: an entity never reads a file or URL, and an undefined entity is an error instead of lost text.

The document's DOCTYPE is rewritten to name a DTD that is served from memory. That DTD holds the producer's `dtd:` file
and the HTML entities, such as &nbsp;, which feeds often use without declaring them.
"""

import codecs
import functools
import re
from collections.abc import Iterable, Iterator
from html.entities import html5
from itertools import chain
from typing import Any

from lxml import etree

from graphfeed import limits
from graphfeed.errors import SourceError
from graphfeed.formats.text import TextDecoder, read_at_least, wrong_encoding

Element = etree._Element

_OUR_DTD = "graphfeed:dtd"
_BOMS = {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16", codecs.BOM_UTF8: "utf-8"}
_QUOTED = rb"""(?:"[^"]*+"|'[^']*+')"""
_MISC = rb"<!--.*?-->|<\?.*?\?>"  # A comment or processing instruction.
PROLOG = re.compile(
    rb"(?P<blank>\s*+)(?P<declaration><\?xml\s.*?\?>)?+(?P<before>(?:\s|%b)*+)"
    rb"(?P<doctype><!(?i:DOCTYPE)\s(?:%b|[^\[>\"'])*+(?P<subset>\[(?:%b|%b|[^\]\"'])*+\])?\s*+>)?+"
    rb"(?=(?:\s|%b)*+<(?P<root>[^\s/>!?]++)[\s/>])" % (_MISC, _QUOTED, _MISC, _QUOTED, _MISC),
    re.DOTALL,
)
_CAUSES = {
    "ERR_TAG_NOT_FINISHED": "the document ends inside an element; get the whole of it",
    "ERR_TAG_NAME_MISMATCH": "an end tag does not match its start tag; fix the document",
    "ERR_DOCUMENT_END": "more follows the root element; put each document in a file of its own",
    "ERR_INVALID_CHAR": "XML does not allow a control character that is there; remove it",
    "ERR_NAME_REQUIRED": "a & or < stands alone; write it as &amp; or &lt;",
    "ERR_ENTITYREF_SEMICOL_MISSING": "a & stands alone; write it as &amp;",
    "ERR_ENTITY_LOOP": "entities expand past the limit; remove the nested entity definitions",
    "ERR_RESOURCE_LIMIT": "entities expand, or elements nest, past the limit; flatten the document",
    "NS_ERR_UNDEFINED_NAMESPACE": "a namespace prefix is not declared; add its xmlns to the document",
}


def _declarations(names: Iterable[str]) -> bytes:
    """Return DTD declarations for those of the names that are HTML entities."""
    declarations = []
    for name in names:
        if f"{name};" in html5 and name not in ("amp", "lt", "gt", "quot", "apos"):
            value = "".join(f"&#38;#{ord(char)};" for char in html5[f"{name};"])
            declarations.append(f'<!ENTITY {name} "{value}">')
    return "".join(declarations).encode()


@functools.cache
def _all_html_entities() -> bytes:
    return _declarations(name[:-1] for name in html5 if name.endswith(";"))


class _ExternalEntity(Exception):
    """The document refers to a file or URL."""


class _Resolver(etree.Resolver):
    """Serves our DTD once, and refuses every other request."""

    def __init__(self, dtd: bytes) -> None:
        super().__init__()
        self._unread = [dtd]

    def resolve(self, system_url: str | None, public_id: str | None, context: Any, /) -> Any:
        if system_url != _OUR_DTD or not self._unread:
            raise _ExternalEntity
        return self.resolve_string(self._unread.pop() + b"\n", context, base_url=_OUR_DTD)


class Parser:
    def __init__(self, encoding: str | None, dtd: bytes, where: str) -> None:
        self.encoding, self.dtd, self._where = encoding, dtd, where

    def parse_chunks(self, source: Iterator[bytes], name: str, skipped: int = 0) -> Iterator[tuple[Element, int]]:
        """After each chunk, yield the root of the tree so far and the chunk's size. Size 0 means that it is complete.

        `skipped` is added to the line numbers in errors, for a document whose first records were taken out.
        """
        source, encoding = self._decoded(source, name, skipped)
        head = read_at_least(source, limits.XML_PROLOG_BYTES + 1)
        if len(head) <= limits.XML_PROLOG_BYTES:
            yield self._parse_whole(head, encoding, name, skipped), 0
            return
        head, root_name = self._with_our_dtd(head, name)
        tag = "{*}" + root_name.decode().rpartition(":")[2] if root_name.isascii() else None
        parser = self._parser(etree.XMLPullParser, encoding, _all_html_entities(), events=("start",), tag=tag)
        root: Any = None
        for chunk in chain([head], source, [b""]):
            self._feed(parser, chunk, name, skipped)
            for _, element in parser.read_events():
                if root is None:
                    root = element
            if root is not None:
                yield root, len(chunk)

    def parse(self, document: bytes, name: str) -> Element:
        source, encoding = self._decoded(iter([document]), name, 0)
        return self._parse_whole(b"".join(source), encoding, name, 0)

    def _parse_whole(self, document: bytes, encoding: str | None, name: str, skipped: int) -> Element:
        """Declare only the HTML entities that are used. Declaring all of them makes a read 50% slower."""
        used = set(re.findall(rb"&(\w+);", document)) if b"&" in document else set()
        used.update(re.findall(rb"&(\w+);", self.dtd))
        parser = self._parser(etree.XMLParser, encoding, _declarations(map(bytes.decode, used)))
        self._feed(parser, self._with_our_dtd(document, name)[0], name, skipped)
        root: Element = self._feed(parser, b"", name, skipped)
        return root

    def _decoded(self, source: Iterator[bytes], name: str, skipped: int) -> tuple[Iterator[bytes], str | None]:
        """Convert the chunks to UTF-8 if `encoding:` or a byte-order mark applies. Else the document's own applies."""
        first = next(source, b"")
        encoding = self.encoding or _BOMS.get(first[:2]) or _BOMS.get(first[:3])
        source = chain([first], source)
        if not encoding:
            return source, None
        texts = TextDecoder(encoding, self._where).chunks(source, name, 1 + skipped)
        return (text.encode() for text in texts if text), "utf-8"

    def _parser(self, kind: Any, encoding: str | None, entities: bytes, **options: Any) -> Any:
        parser = kind(
            encoding=encoding,
            load_dtd=True,
            resolve_entities=True,
            no_network=True,
            remove_comments=True,
            remove_pis=True,
            huge_tree=etree.LIBXML_VERSION >= (2, 11),  # Before that, it also lifted the limit on entities.
            **options,
        )
        parser.resolvers.add(_Resolver(self.dtd + entities))
        return parser

    def _with_our_dtd(self, head: bytes, name: str) -> tuple[bytes, bytes]:
        """Rewrite the start of a document to name our DTD, keeping its line numbers. Also return the root's name."""
        prolog = PROLOG.match(head)
        if not prolog:
            limit = limits.XML_PROLOG_BYTES // limits.MIB
            why = f"no XML root element starts it, within the limit of {limit} MiB" if head.strip() else "it is empty"
            raise SourceError(f"{name}:1: {why}; check the source, `format:` and `encoding:` in {self._where}")
        part = prolog.groupdict(b"")
        declaration = re.sub(rb"standalone(\s*=\s*.)yes", rb"standalone\1no", part["declaration"])
        lines = b"\n" * (part["doctype"].count(b"\n") - part["subset"].count(b"\n"))
        doctype = b'<!DOCTYPE %b SYSTEM "%b" %b%b>' % (part["root"], _OUR_DTD.encode(), lines, part["subset"])
        return declaration + part["blank"] + part["before"] + doctype + head[prolog.end() :], part["root"]

    def _feed(self, parser: Any, chunk: bytes, name: str, skipped: int) -> Any:
        """Parse one chunk. An empty chunk ends the document, and returns its root."""
        root, failed = None, False
        try:
            root = parser.feed(chunk) if chunk else parser.close()
        except _ExternalEntity:
            hint = "put its text in the document, or in the one file that `dtd:` names"
            raise SourceError(f"{name}: an external entity names a file or URL, which is never read; {hint}") from None
        except etree.XMLSyntaxError:
            failed = True
        # lxml does not raise for an undefined entity. It only logs it, and leaves it out of the text.
        for entry in parser.feed_error_log:
            tolerable = entry.type_name == "WAR_NS_URI" or entry.domain_name == "VALID"
            if (entry.level >= etree.ErrorLevels.ERROR and not tolerable) or "UNDECLARED_ENTITY" in entry.type_name:
                raise self._error(entry, name, skipped, at_end=not chunk)
        if failed and not parser.feed_error_log:
            raise SourceError(f"{name}: not well-formed XML; fix the document")
        return root

    def _error(self, entry: Any, name: str, skipped: int, at_end: bool) -> SourceError:
        """Describe an error in our own words, because libxml2's messages can quote the document."""
        place = f"{name}:{entry.line + skipped}"
        if entry.filename == _OUR_DTD:
            place = f"the `dtd:` of {self._where}, line {entry.line}"
        kind = entry.type_name
        if "ENCODING" in kind:
            return wrong_encoding(place, "in the encoding that it declares (UTF-8 if none)", self._where)
        if "UNDECLARED_ENTITY" in kind:
            entity = "".join(re.findall(r"'(.{1,40})'", entry.message)[:1])
            hint = f"name the file's DTD with `dtd:` in {self._where}"
            return SourceError(f"{place}: entity &{entity}; is not defined; {hint}")
        words = kind.removeprefix("ERR_").replace("_", " ").lower()
        hint = "it may be cut short, so get the whole of it" if at_end else "fix the document"
        return SourceError(f"{place}: {_CAUSES.get(kind, f'not well-formed XML ({words}); {hint}')}")
