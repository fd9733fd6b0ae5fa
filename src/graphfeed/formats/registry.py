"""From bytes to rows. A format is one module here, named as in `format:`, with a `build` like the one below."""

from importlib import import_module
from pathlib import Path, PurePath

from graphfeed.config.base import ConfigError
from graphfeed.config.producer import Producer
from graphfeed.formats.base import Format

_SUFFIXES = {
    "json": (".json", ".geojson"),
    "jsonl": (".jsonl", ".ndjson"),
    "xml": (".xml", ".rss", ".atom", ".rdf"),
    "csv": (".csv", ".tsv"),
    "yaml": (".yaml", ".yml"),
}
_MODULES = {"json": "json.document", "jsonl": "json.lines", "xml": "xml.reader", "csv": "csv.reader", "yaml": "yaml"}
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")


def by_suffix(file: str) -> str | None:
    """The format that a file's name says, past any compression."""
    path = PurePath(file.lower())
    suffix = PurePath(path.stem).suffix if path.suffix in _COMPRESSED else path.suffix
    return next((name for name, suffixes in _SUFFIXES.items() if suffix in suffixes), None)


def name_of(producer: Producer) -> str:
    name = producer.format or ("json" if producer.file is None else by_suffix(producer.file))
    if name is None:
        raise ConfigError(
            f"the name in `file` does not say its format; set `format:` to {' | '.join(_SUFFIXES)}", "file"
        )
    return name


def build(producer: Producer, folder: Path, where: str) -> Format:
    """The producer's format, with its paths compiled. Raises ConfigError for a definition that cannot work.

    `where` names the producer's file, for the cures in later errors.
    """
    built: Format = import_module(f"graphfeed.formats.{_MODULES[name_of(producer)]}").build(producer, folder, where)
    return built
