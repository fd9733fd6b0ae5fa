"""Finds the records that match one user's query, by its words and by its vector."""

from typing import Any

from graphfeed.graph.backends.neo4j.access import WITH_READERS, readable
from graphfeed.graph.backends.neo4j.connection import Connection
from graphfeed.graph.backends.neo4j.cypher import quote
from graphfeed.graph.backends.neo4j.indexes import SearchIndexes
from graphfeed.graph.backends.neo4j.nearest import CLOSENESS, HAS_VECTOR, nearest
from graphfeed.graph.backends.neo4j.store import NodeStore
from graphfeed.graph.backends.neo4j.text_search import TextSearch
from graphfeed.graph.backends.neo4j.values import with_iso_times
from graphfeed.graph.backends.neo4j.visibility import Visibility
from graphfeed.graph.model.inspection import EmbeddedLabel, Match, Query, SearchScope
from graphfeed.graph.model.schema import HAS_CHUNK
from graphfeed.graph.model.schema_table import SchemaTable

_TITLE_CHARACTERS = 200

# A node's id can go to another node between two statements, so the label and the access are checked again here.
_PASSAGES = f"""{WITH_READERS}
UNWIND $ids AS i MATCH (record) WHERE id(record) = i AND record:%s AND {readable("record")}
CALL {{
  WITH record OPTIONAL MATCH (record)-[:{HAS_CHUNK}]->(chunk:%s) WHERE {HAS_VECTOR}
  WITH chunk, {CLOSENESS} AS closeness ORDER BY closeness DESC LIMIT 2
  RETURN collect(chunk {{.text, .position}}) AS chunks, max(closeness) AS closeness
}}
RETURN collect([i, properties(record), chunks, closeness])"""


def find_matches(
    connection: Connection, schemas: SchemaTable, indexes: SearchIndexes, scope: SearchScope, query: Query
) -> list[Match]:
    """For each label: the best matches by words, and the best by meaning. A record that is both comes once."""
    matches = TextSearch(connection, schemas, indexes, scope, query.login).find(query.text, query.limit)
    given: dict[str, Any] = {"vector": query.vector, "model": query.model, "login": query.login}
    given["restricted"] = sorted(scope.restricted)
    for embedded in scope.embedded if query.vector else []:
        if index := indexes.vectors(embedded.chunk_label, query.model, len(query.vector or ())):
            ids = {id for id, match in matches.items() if match.label == embedded.label}
            ids.update(nearest(connection, embedded, index, query.limit, **given))
            by_words = {id: matches.pop(id).text_score for id in ids if id in matches}
            for id, match in _with_passages(connection, schemas, scope, embedded, list(ids), given).items():
                matches[id] = match._replace(text_score=by_words.get(id, 0.0))
    return [match._replace(properties=with_iso_times(match.properties)) for match in matches.values()]


def _with_passages(
    connection: Connection,
    schemas: SchemaTable,
    scope: SearchScope,
    embedded: EmbeddedLabel,
    ids: list[int],
    given: dict[str, Any],
) -> dict[int, Match]:
    ((rows,),) = connection.ask(_PASSAGES % (quote(embedded.label), quote(embedded.chunk_label)), ids=ids, **given)
    shown = {id: properties for id, properties, _, _ in rows}
    if embedded.label in scope.shared and scope.restricted:
        with connection.transaction() as transaction:
            visibility = Visibility(NodeStore(transaction, schemas), given["restricted"], given["login"])
            shown = visibility.visible(scope.shared[embedded.label], shown)
    matches = {}
    for id, _, chunks, closeness in rows:
        if id in shown:
            properties = {name: value for name, value in shown[id].items() if name[0] != "_"}
            matches[id] = Match(embedded.label, properties, 0.0, closeness, _passage(chunks, properties))
    return matches


def _passage(chunks: list[dict[str, Any]], properties: dict[str, Any]) -> str | None:
    """A title often matches best, but seldom has the answer. So it comes with the best of the other chunks."""
    if not chunks:
        return None
    text: str = chunks[0]["text"]
    is_title = chunks[0]["position"] == 0 and len(text) <= _TITLE_CHARACTERS and text in properties.values()
    return "\n\n".join(chunk["text"] for chunk in chunks) if is_title else text
