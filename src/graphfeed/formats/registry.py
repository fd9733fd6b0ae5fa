"""The formats, by their value of `format:`."""

from pathlib import Path, PurePath
from pkgutil import resolve_name
from typing import NamedTuple

from graphfeed.config.base import ConfigError
from graphfeed.config.producer import Producer
from graphfeed.formats.base import Format


class Entry(NamedTuple):
    reader: str
    """The format's class, which is imported only when it is used."""
    suffixes: list[str]
    may_be_truncated: bool
    """A file that stops in the middle of a line can still parse, so the producer has to check for that."""


FORMATS = {
    "json": Entry("graphfeed.formats.json.document:Json", [".json", ".geojson"], may_be_truncated=False),
    "jsonl": Entry("graphfeed.formats.json.lines:JsonLines", [".jsonl", ".ndjson"], may_be_truncated=False),
    "xml": Entry("graphfeed.formats.xml.reader:Xml", [".xml", ".rss", ".atom", ".rdf"], may_be_truncated=False),
    "csv": Entry("graphfeed.formats.csv.reader:Csv", [".csv", ".tsv"], may_be_truncated=True),
    "yaml": Entry("graphfeed.formats.yaml:Yaml", [".yaml", ".yml"], may_be_truncated=True),
}
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")


def by_suffix(file: str) -> str | None:
    """Return the format that a file's suffix implies, ignoring a compression suffix."""
    path = PurePath(file.lower())
    suffix = PurePath(path.stem).suffix if path.suffix in _COMPRESSED else path.suffix
    return next((name for name, entry in FORMATS.items() if suffix in entry.suffixes), None)


def name_of(producer: Producer) -> str:
    name = producer.format or ("json" if producer.file is None else by_suffix(producer.file))
    if name is None:
        raise ConfigError(f"the name in `file` does not say its format; set `format:` to {' | '.join(FORMATS)}", "file")
    return name


def entry_of(producer: Producer) -> Entry:
    return FORMATS[name_of(producer)]


def build(producer: Producer, folder: Path, where: str) -> Format:
    """Return the reader for a producer's format. Raises ConfigError for a definition that cannot work."""
    reader: Format = resolve_name(entry_of(producer).reader)(producer, where, folder)
    return reader
