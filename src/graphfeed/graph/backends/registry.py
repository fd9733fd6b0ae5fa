"""Picks a consumer's graph. Each is imported only when it is used."""

from typing import TYPE_CHECKING, Any

from graphfeed.config.project import Project
from graphfeed.graph.model.layout import Graph, Layout

if TYPE_CHECKING:
    from graphfeed.graph.backends.neo4j.connection import Connection


def connect_neo4j(project: Project, driver: Any = None) -> "Connection":
    from graphfeed.graph.backends.neo4j.connection import Connection

    # The local server has no certificate.
    ca = project.variables.get("NEO4J_URI") and (project.variables.get("NEO4J_CA") or project.settings.neo4j.ca)
    return Connection(project.variables, project.folder / ca if ca else None, driver)


def takes_one_writer(project: Project, consumer: str) -> bool:
    """Whether the graph lacks conditional writes, so that two processes would undo each other's work."""
    return project.consumer(consumer).graph == "curiosity"


def connect(project: Project, consumer: str, layout: Layout, client: Any = None) -> Graph:
    """`client` is a Neo4j driver, or for Curiosity an httpx.Client, to use. It is then not closed."""
    if project.consumer(consumer).graph == "curiosity":
        from graphfeed.graph.backends.curiosity.client import Client
        from graphfeed.graph.backends.curiosity.graph import CuriosityGraph

        return CuriosityGraph(Client(project.variables, layout.group, client), layout)

    from graphfeed.graph.backends.neo4j.graph import Neo4jGraph

    return Neo4jGraph(connect_neo4j(project, client), layout)
