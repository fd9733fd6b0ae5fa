"""Runs a statement that a user wrote."""

from collections.abc import Iterator
from contextlib import contextmanager

import neo4j
from neo4j import exceptions

from graphfeed.errors import GraphfeedError, ProjectError
from graphfeed.graph.backends.neo4j.connection import Connection, translate


@contextmanager
def run_query(connection: Connection, statement: str, write: bool) -> Iterator[neo4j.Result]:
    """The server's message is passed on here, since it answers what the user typed."""
    try:
        with connection.session(default_access_mode=neo4j.WRITE_ACCESS if write else neo4j.READ_ACCESS) as session:
            result = session.run(statement)
            yield result
            result.consume()
    except exceptions.Neo4jError as error:
        if (error.code or "").endswith("AccessMode"):
            raise ProjectError("the statement would change the graph; add --write to allow that") from None
        raise (ProjectError if isinstance(error, exceptions.ClientError) else GraphfeedError)(error.message) from None
    except exceptions.DriverError as error:
        raise translate(error) from None
