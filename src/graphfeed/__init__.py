"""graphfeed keeps a graph in step with REST APIs and XML, through Kafka."""

from typing import TYPE_CHECKING

from graphfeed.util.lazy import exports

_MODULES = {
    "BadRecord": "errors",
    "Fenced": "errors",
    "Flood": "errors",
    "GraphfeedError": "errors",
    "Outage": "errors",
    "ProjectError": "errors",
    "SourceError": "errors",
    "StateError": "errors",
    "TooManyDeletes": "errors",
    "Node": "graph.mapping.subgraph",
    "Subgraph": "graph.mapping.subgraph",
    "Connector": "api.connector",
    "FormatConnectorProtocol": "api.protocols",
    "SourceConnectorProtocol": "api.protocols",
    "Position": "sources.python",
    "Record": "sources.python",
    "Project": "config.project",
    "Tally": "util.tally",
}

if TYPE_CHECKING:
    from graphfeed.api.connector import Connector as Connector
    from graphfeed.api.protocols import FormatConnectorProtocol as FormatConnectorProtocol
    from graphfeed.api.protocols import SourceConnectorProtocol as SourceConnectorProtocol
    from graphfeed.config.project import Project as Project
    from graphfeed.errors import BadRecord as BadRecord
    from graphfeed.errors import Fenced as Fenced
    from graphfeed.errors import Flood as Flood
    from graphfeed.errors import GraphfeedError as GraphfeedError
    from graphfeed.errors import Outage as Outage
    from graphfeed.errors import ProjectError as ProjectError
    from graphfeed.errors import SourceError as SourceError
    from graphfeed.errors import StateError as StateError
    from graphfeed.errors import TooManyDeletes as TooManyDeletes
    from graphfeed.graph.mapping.subgraph import Node as Node
    from graphfeed.graph.mapping.subgraph import Subgraph as Subgraph
    from graphfeed.sources.python import Position as Position
    from graphfeed.sources.python import Record as Record
    from graphfeed.util.tally import Tally as Tally
else:
    __all__ = sorted(_MODULES)
    __getattr__ = exports(__name__, _MODULES)
