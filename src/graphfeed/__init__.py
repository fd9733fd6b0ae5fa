"""graphfeed keeps a graph in step with REST APIs and XML, through Kafka.

The imports are lazy, so that the command line starts at once.
"""

lazy from graphfeed.api.connector import Connector
lazy from graphfeed.api.protocols import FormatConnectorProtocol, SourceConnectorProtocol
lazy from graphfeed.config.project import Project
lazy from graphfeed.errors import (
    BadRecord,
    Fenced,
    Flood,
    GraphfeedError,
    Outage,
    ProjectError,
    Rebuilding,
    SourceError,
    StateError,
    TooManyDeletes,
)
lazy from graphfeed.graph.backends.registry import access_condition
lazy from graphfeed.graph.mapping.subgraph import Node, Subgraph
lazy from graphfeed.ops.search.ranking import Hit
lazy from graphfeed.ops.search.searcher import search
lazy from graphfeed.sources.python import Position, Record
lazy from graphfeed.util.tally import Tally

__all__ = [
    "BadRecord", "Connector", "Fenced", "Flood", "FormatConnectorProtocol", "GraphfeedError", "Hit", "Node", "Outage",
    "Position", "Project", "ProjectError", "Rebuilding", "Record", "SourceConnectorProtocol", "SourceError",
    "StateError", "Subgraph", "Tally", "TooManyDeletes", "access_condition", "search",
]  # fmt: skip
