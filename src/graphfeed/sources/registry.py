"""The kinds of source. To add one, write its module, add its key to config/producer.py, and add it here."""

import threading

from graphfeed.config.code import resolve
from graphfeed.config.producer import Producer
from graphfeed.config.project import Project
from graphfeed.formats import registry as formats
from graphfeed.records.batches import Source, SourceTraits
from graphfeed.sources.templates import TemplateSource, has_templates, without_templates
lazy from graphfeed.sources.files import FileSource
lazy from graphfeed.sources.http.source import HttpSource
lazy from graphfeed.sources.kafka import KafkaSource
lazy from graphfeed.sources.python import PythonSource


def open_source(project: Project, name: str, producer: Producer, stop: threading.Event) -> Source:
    """Compile the definition, without reading anything. Each kind is imported only when it is used."""
    if has_templates(producer):
        return TemplateSource(producer, open_source(project, name, without_templates(producer), stop))
    definition = project.producers[name]
    with definition.locating():
        if producer.http:
            return HttpSource(producer, project.folder, definition.where, stop)
        if producer.topic is not None:
            return KafkaSource(project, producer, definition.where, stop)
        if producer.python is not None:
            # `python:` names either a generator function, or a class that implements Source itself.
            named = resolve(producer.python, project.folder, "python")
            source_class = named if isinstance(named, type) and hasattr(named, "read") else PythonSource
            source: Source = source_class(producer, project.folder, definition.where, stop)
            return source
        return FileSource(producer, project.folder, definition.where, stop)


def source_traits(producer: Producer) -> SourceTraits:
    """A kind of source needs a case here only if it differs from the defaults."""
    if producer.http:
        return SourceTraits(
            address=[producer.http.url, producer.http.params],
            may_be_truncated=formats.entry_of(producer).may_be_truncated,
            may_skip_history=True,
            position_is_checksum=True,
            has_child_requests=bool(producer.http.children),
        )
    if producer.file is not None:
        truncatable = formats.entry_of(producer).may_be_truncated
        return SourceTraits(address=producer.file, may_be_truncated=truncatable, has_independent_parts=True)
    return SourceTraits(is_stream=producer.python is not None)
