"""Picks a producer's source."""

import threading

from graphfeed.config.code import resolve
from graphfeed.config.producer import Producer
from graphfeed.config.project import Project
from graphfeed.records.batches import Source


def open_source(project: Project, name: str, producer: Producer, stop: threading.Event) -> Source:
    """Compiles the definition, and reads nothing yet. Each kind is imported only when it is used."""
    definition = project.producers[name]
    with definition.locating():
        if producer.http:
            from graphfeed.sources.http.source import HttpSource

            return HttpSource(producer, project.folder, definition.where, stop)
        if producer.topic is not None:
            from graphfeed.sources.kafka import KafkaSource

            return KafkaSource(project, producer, definition.where, stop)
        if producer.python is not None:
            from graphfeed.sources.python import PythonSource

            named = resolve(producer.python, project.folder, "python")
            if isinstance(named, type) and hasattr(named, "read"):
                # A Source of its own, made like the others here.
                source: Source = named(producer, project.folder, definition.where, stop)
                return source
            return PythonSource(producer, project.folder, definition.where, stop)
        from graphfeed.sources.files import FileSource

        return FileSource(producer, project.folder, definition.where, stop)
