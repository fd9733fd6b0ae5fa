"""The methods that every connector has. `graphfeed.testing.check_connector` tests how they behave."""

from typing import Any, Protocol, Self, runtime_checkable


@runtime_checkable
class SourceConnectorProtocol(Protocol):
    """Loads a source into a graph."""

    def extract(self) -> Any: ...

    def transform(self) -> Any: ...

    def load(self) -> Any: ...

    def ingest(self) -> Any: ...

    def close(self) -> None: ...

    def __enter__(self) -> Self: ...

    def __exit__(self, *error: object) -> None: ...


@runtime_checkable
class FormatConnectorProtocol(SourceConnectorProtocol, Protocol):
    """Also writes the graph back in the source's format."""

    def export(self, *arguments: Any, **options: Any) -> Any: ...
