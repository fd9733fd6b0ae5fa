"""OSI files as a source. They are read together, because their models can share nodes."""

import json
import logging
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from pydantic import ValidationError

from graphfeed.catalog.entries import Entries, options_of
from graphfeed.catalog.osi_document import VERSION, Document
from graphfeed.catalog.osi_models import Models
from graphfeed.config.base import Model, Name
from graphfeed.config.producer import Producer
from graphfeed.errors import SourceError
from graphfeed.formats.yaml import Yaml
from graphfeed.records.batches import Batch, Position, Read
from graphfeed.sources.files import FileSource

log = logging.getLogger(__name__)

_DOCUMENTS = {
    "format": "yaml",
    "records": "@",
    "key": "version",
    "delete_missing": True,
    "fields": {"version": "string", "semantic_model": "json"},
}


class _Options(Model):
    file: Name


class _Yaml(Yaml):
    def stream(self, file: BinaryIO, name: str) -> Iterator[Batch]:
        """A file without a document is more likely cut short than meant to delete its models."""
        if not (batches := list(super().stream(file, name))):
            raise SourceError(f"{name}: it holds no document; get the whole file, or remove it")
        return iter(batches)


class _Files(FileSource):
    def __init__(self, producer: Producer, folder: Path, where: str, stop: threading.Event) -> None:
        super().__init__(producer, folder, where, stop)
        self._format = _Yaml(producer, where)


class Osi:
    def __init__(self, producer: Producer, folder: Path, where: str, stop: threading.Event) -> None:
        files = _DOCUMENTS | {"file": options_of(producer, _Options).file, "encoding": producer.encoding}
        self._files = _Files(Producer.model_validate(files), folder, where, stop)
        self._producer = producer

    def read(self, position: Position | None) -> Read:
        read = Read(iter(()))
        read.batches = self._batches(self._files.read(position), read)
        return read

    def close(self) -> None:
        self._files.close()

    def _batches(self, files: Read, read: Read) -> Iterator[Batch]:
        entries, position = Entries(self._producer), None
        models = Models(entries)
        for batch in files.batches:
            position, file = batch.position or position, batch.origin.removesuffix(" #")
            for index, (version, text) in enumerate(batch.rows):
                if index in batch.broken:
                    raise SourceError(f"{file}: {batch.broken[index]}")
                document = _validated(version, text, file)
                name = f"{file} #{batch.marks[index]}" if len(batch.rows) > 1 else file
                for number, model in enumerate(document.semantic_model):
                    models.add(model, document.version, f"{name}: semantic_model[{number}]")
        models.finish()
        read.complete = files.complete
        yield from entries.batches()
        yield Batch(position=position)


def _validated(version: object, models: str | None, file: str) -> Document:
    version = None if version is None else str(version)
    if version not in (None, "", VERSION):
        log.warning("%s: its version is not %s, so what that version lacks is left out", file, VERSION)
    try:
        return Document.model_validate({"version": version, "semantic_model": models and json.loads(models)})
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"])[1:]
        cause = first["msg"].removeprefix("Value error, ")
        raise SourceError(f"{file}: {place}: {cause}; mend it to fit OSI {VERSION}") from None
