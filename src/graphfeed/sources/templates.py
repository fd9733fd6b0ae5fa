"""Adds the fields that have a `template` to the rows of any source."""

from collections.abc import Generator, Iterator
from typing import Any

from graphfeed.config.contract import TEMPLATE_FIELD
from graphfeed.config.producer import Producer
from graphfeed.records.batches import Batch, Position, Read, Row, Source, insert_columns
from graphfeed.records.values import to_string


def has_templates(producer: Producer) -> bool:
    return any(field.template is not None for field in producer.fields.values())


def without_templates(producer: Producer) -> Producer:
    """What the source itself reads. In the key, a template is replaced by the fields that it names."""
    key: list[str] = []
    for name in producer.key:
        template = producer.fields[name].template
        key += [name] if template is None else TEMPLATE_FIELD.findall(template)
    fields = {name: field for name, field in producer.fields.items() if field.template is None}
    return producer.reading(fields, list(dict.fromkeys(key)))


class TemplateSource:
    """Wraps a source that was opened with `without_templates(producer)`."""

    def __init__(self, producer: Producer, source: Source) -> None:
        self._source = source
        read_fields = without_templates(producer).fields
        self._inputs = {name: (index, field.nulls) for index, (name, field) in enumerate(read_fields.items())}
        self._templates: dict[int, tuple[str, list[str]]] = {}
        """By column: the field's name, and its template as fixed texts with a field's name between each two."""
        for index, (name, field) in enumerate(producer.fields.items()):
            if field.template is not None:
                self._templates[index] = name, TEMPLATE_FIELD.split(field.template)

    def read(self, position: Position | None) -> Read:
        read = self._source.read(position)
        read.batches = self._batches(read, read.batches)
        return read

    def close(self) -> None:
        self._source.close()

    def _batches(self, read: Read, batches: Iterator[Batch]) -> Iterator[Batch]:
        read.recall = None  # The parse cache would take keys from rows that still lack these fields.
        try:
            for batch in batches:
                columns = {index: self._column(batch, *template) for index, template in self._templates.items()}
                insert_columns(batch, columns)
                yield batch
        finally:
            if isinstance(batches, Generator):
                batches.close()

    def _column(self, batch: Batch, name: str, parts: list[str]) -> list[Any]:
        column: list[Any] = []
        for index, row in enumerate(batch.rows):
            try:
                column.append(self._fill(parts, row))
            except ValueError as error:
                batch.broken.setdefault(index, f'field "{name}": {error}')
                column.append(None)
        return column

    def _fill(self, parts: list[str], row: Row) -> str | None:
        """None if a value is missing, since the rest of the text could name another record or another reader."""
        text = parts[0]
        for name, following in zip(parts[1::2], parts[2::2], strict=True):
            index, nulls = self._inputs[name]
            value = "" if row[index] is None else to_string(row[index])
            if not value.strip() or value.strip() in nulls:
                return None
            text += value + following
        return text or None
