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
from graphfeed.catalog.osi_models import ModelConverter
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
        """A file without a document was more likely truncated than meant to delete its models."""
        if not (batches := list(super().stream(file, name))):
            raise SourceError(f"{name}: it holds no document; get the whole file, or remove it")
        return iter(batches)


class Osi(FileSource):
    def __init__(self, producer: Producer, folder: Path, where: str, stop: threading.Event) -> None:
        options = {"file": options_of(producer, _Options).file, "encoding": producer.encoding}
        documents = Producer.model_validate(_DOCUMENTS | options)
        super().__init__(documents, folder, where, stop)
        self._format, self._producer = _Yaml(documents, where), producer

    def read(self, position: Position | None) -> Read:
        read = Read(iter(()))
        read.batches = self._entry_batches(super().read(position), read)
        return read

    def _entry_batches(self, files: Read, read: Read) -> Iterator[Batch]:
        entries, position = Entries(self._producer), None
        models = ModelConverter(entries)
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
        return Document.model_validate({"version": version, "semantic_model": json.loads(models or "null")})
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"])[1:]
        cause = first["msg"].removeprefix("Value error, ")
        raise SourceError(f"{file}: {place}: {cause}; change it to fit OSI {VERSION}") from None
