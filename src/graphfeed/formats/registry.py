"""The list of formats. base.py says how to add one."""

from pathlib import Path, PurePath
from pkgutil import resolve_name

from graphfeed.config.base import ConfigError
from graphfeed.config.producer import Producer
from graphfeed.formats.base import Format

FORMATS = {
    "json": ("graphfeed.formats.json.document:Json", [".json", ".geojson"]),
    "jsonl": ("graphfeed.formats.json.lines:JsonLines", [".jsonl", ".ndjson"]),
    "xml": ("graphfeed.formats.xml.reader:Xml", [".xml", ".rss", ".atom", ".rdf"]),
    "csv": ("graphfeed.formats.csv.reader:Csv", [".csv", ".tsv"]),
    "yaml": ("graphfeed.formats.yaml:Yaml", [".yaml", ".yml"]),
}
"""For each value of `format:`, its class and its file suffixes. A class is imported only when it is used."""

_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")


def by_suffix(file: str) -> str | None:
    """Return the format that a file's suffix implies, ignoring a compression suffix."""
    path = PurePath(file.lower())
    suffix = PurePath(path.stem).suffix if path.suffix in _COMPRESSED else path.suffix
    return next((name for name, (_, suffixes) in FORMATS.items() if suffix in suffixes), None)


def name_of(producer: Producer) -> str:
    name = producer.format or ("json" if producer.file is None else by_suffix(producer.file))
    if name is None:
        raise ConfigError(f"the name in `file` does not say its format; set `format:` to {' | '.join(FORMATS)}", "file")
    return name


def build(producer: Producer, folder: Path, where: str) -> Format:
    """Return the reader for a producer's format. Raises ConfigError for a definition that cannot work."""
    class_name, _ = FORMATS[name_of(producer)]
    reader: Format = resolve_name(class_name)(producer, where, folder)
    return reader
