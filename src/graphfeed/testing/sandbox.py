"""Isolates one test on the shared servers: it gets topics of its own, and an empty graph."""

import threading
import uuid
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from graphfeed.config.project import Project
from graphfeed.config.settings import KAFKA_VARIABLES
from graphfeed.graph.backends.neo4j.connection import Connection
from graphfeed.graph.backends.neo4j.cypher import quote
from graphfeed.kafka.cluster import Cluster
from graphfeed.runtime.jobs import Job
from graphfeed.runtime.monitor import monitored
from graphfeed.util.tally import Tally

Properties = tuple[tuple[str, Any], ...]
SnapshotNode = tuple[tuple[str, ...], Properties]


class Snapshot(NamedTuple):
    """A graph as plain values. Nodes and edges are counted, so that a duplicate makes two snapshots differ."""

    nodes: Counter[SnapshotNode]
    """Each node as its labels and properties."""
    edges: Counter[tuple[SnapshotNode, str, Properties, SnapshotNode]]


class Sandbox:
    def __init__(self, servers: dict[str, str]) -> None:
        self.name = f"test-{uuid.uuid4().hex[:12]}"
        """Replaces the project's name, so it prefixes this test's topics and groups."""
        unset = dict.fromkeys(["NEO4J_DATABASE", "NEO4J_CA", "SCHEMA_REGISTRY_URL", *KAFKA_VARIABLES], "")
        self.variables = servers | {"GRAPHFEED_NAME": self.name} | unset
        self._connection = Connection(self.variables)
        self.driver = self._connection.driver
        self.empty_graph()
        for what in ("CONSTRAINT", "INDEX"):
            keep = "labelsOrTypes IS NULL OR labelsOrTypes[0] STARTS WITH '_'"
            for row in self.query(f"SHOW ALL {what} YIELD name, labelsOrTypes WHERE NOT ({keep}) RETURN name"):
                self.query(f"DROP {what} {quote(row['name'])}")

    def close(self) -> None:
        self._connection.close()
        admin = Cluster(Project(self.name, {}, {}, variables=self.variables)).admin
        own = [name for name in admin.list_topics(timeout=20).topics if name.startswith(f"{self.name}.")]
        if own:
            for future in admin.delete_topics(own).values():
                future.result()

    def project(self, folder: str | Path = ".", **variables: str) -> Project:
        """The project in `folder`, pointed at this sandbox."""
        return Project.load(folder, variables | self.variables)

    def produce(self, project: Project, *producers: str, **options: Any) -> Tally:
        """As `graphfeed produce --once`. Takes `full`, `allow_deletes` and `accept_older`."""
        return _perform(project, [Job("producer", name, True, **options) for name in project.producer_names(producers)])

    def consume(self, project: Project, *consumers: str) -> Tally:
        """As `graphfeed consume --once`."""
        return _perform(project, [Job("consumer", name, True) for name in project.consumer_names(consumers)])

    def replay(self, project: Project, *consumers: str) -> Tally:
        return _perform(project, [Job("replay", name, True) for name in project.consumer_names(consumers)])

    def run(self, project: Project, *consumers: str) -> Tally:
        """As `graphfeed run --once`. Returns the consumers' tally, with the producers' rejects added."""
        produced = self.produce(project, *project.producers_of(project.consumer_names(consumers)))
        tally = self.consume(project, *consumers)
        tally.counts["rejected"] += produced.counts["rejected"]
        return tally

    def query(self, statement: str, /, **parameters: Any) -> list[dict[str, Any]]:
        with self._connection.session() as session:
            return session.run(statement, parameters).data()

    def snapshot(self) -> Snapshot:
        """The whole graph, except for graphfeed's bookkeeping, whose names start with an underscore."""
        with self._connection.session() as session:
            nodes = {
                id: (tuple(sorted(labels)), _plain(properties))
                for id, labels, properties in session.run("MATCH (n) RETURN elementId(n), labels(n), properties(n)")
                if not any(label.startswith("_") for label in labels)
            }
            rows = session.run("MATCH (a)-[e]->(b) RETURN elementId(a), type(e), properties(e), elementId(b)")
            edges = Counter((nodes[start], kind, _plain(values), nodes[end]) for start, kind, values, end in rows)
        return Snapshot(Counter(nodes.values()), edges)

    def empty_graph(self) -> None:
        self.query("MATCH ()-[e]->() CALL { WITH e DELETE e } IN TRANSACTIONS OF 20000 ROWS")
        self.query("MATCH (n) CALL { WITH n DETACH DELETE n } IN TRANSACTIONS OF 20000 ROWS")


def _perform(project: Project, jobs: list[Job]) -> Tally:
    tally = Tally()
    for job in jobs:
        own, stop = Tally(), threading.Event()
        with monitored(project, job, stop, own):
            job.perform(project, stop, own)
        tally.add(own)
    return tally


def _plain(properties: dict[str, Any]) -> Properties:
    shown = [name for name in sorted(properties) if name == "_public" or not name.startswith("_")]
    return tuple((name, _value(properties[name])) for name in shown)


def _value(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_value, value))
    return value.to_native() if hasattr(value, "to_native") else value
