"""Picks the back end for a consumer's graph. Each back end is imported only when it is used."""

from typing import Any

from graphfeed.config.project import Project
from graphfeed.graph.model import conflicts
from graphfeed.graph.model.chunks import ChunkStore
from graphfeed.graph.model.consumer_state import ConsumerState
from graphfeed.graph.model.inspection import Inspector
from graphfeed.graph.model.layout import Layout
from graphfeed.graph.model.protocols import Graph
from graphfeed.graph.model.schema_table import SchemaTable
lazy from graphfeed.graph.backends.curiosity.client import Client
lazy from graphfeed.graph.backends.curiosity.graph import CuriosityGraph
lazy from graphfeed.graph.backends.neo4j.access import standalone
lazy from graphfeed.graph.backends.neo4j.chunks import Neo4jChunkStore
lazy from graphfeed.graph.backends.neo4j.connection import Connection
lazy from graphfeed.graph.backends.neo4j.graph import Neo4jGraph
lazy from graphfeed.graph.backends.neo4j.inspector import Neo4jInspector


def connect(project: Project, consumer: str, layout: Layout, client: Any = None) -> Graph:
    """`client` is a Neo4j driver, or for Curiosity an httpx.Client, to use. It is then not closed."""
    if project.consumer(consumer).graph == "curiosity":
        return CuriosityGraph(Client(project.variables, layout.group, client), layout)

    return Neo4jGraph(connect_neo4j(project, client), layout)


def inspect(project: Project, schemas: SchemaTable | None = None, client: Any = None) -> Inspector:
    """Connect to the project's graph in order to read it. Only the Neo4j back end has an Inspector."""
    teams = project.settings.teams or project.name
    return Neo4jInspector(connect_neo4j(project, client), schemas or SchemaTable(), teams)


def chunk_store(project: Project, layout: Layout, model: str, client: Any = None) -> ChunkStore:
    """`model` is the id of the embedding model. Only the Neo4j back end stores chunks."""
    return Neo4jChunkStore(connect_neo4j(project, client), layout, model)


def access_condition(node: str = "n") -> str:
    """The Cypher condition that the user $login may read the node in the variable `node`, whose label has `access`."""
    return standalone(node)


def can_inspect(project: Project, consumer: str) -> bool:
    return project.consumer(consumer).graph == "neo4j"


def takes_one_writer(project: Project, consumer: str) -> bool:
    """Whether the graph lacks conditional writes, so that two processes would undo each other's work."""
    return project.consumer(consumer).graph == "curiosity"


def problems(project: Project, consumer: str, layout: Layout, states: dict[str, ConsumerState]) -> list[str]:
    """Sentences that say why a consumer's graph differs from the project or its sources."""
    return conflicts.problems(layout, states, takes_one_writer(project, consumer))


def connect_neo4j(project: Project, driver: Any = None) -> Connection:
    # The local server has no certificate, so the setting counts only for a server that NEO4J_URI names.
    ca = project.variables.get("NEO4J_URI") and (project.variables.get("NEO4J_CA") or project.settings.neo4j.ca)
    return Connection(project.variables, project.folder / ca if ca else None, driver)
