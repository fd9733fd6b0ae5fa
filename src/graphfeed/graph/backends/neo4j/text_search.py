"""Finds the nodes that match the words of one user's query."""

import re
from collections.abc import Generator
from contextlib import closing
from itertools import islice
from typing import Any

from graphfeed.graph.backends.neo4j.access import WITH_READERS, readable
from graphfeed.graph.backends.neo4j.connection import Connection
from graphfeed.graph.backends.neo4j.cypher import RECORD
from graphfeed.graph.backends.neo4j.indexes import SearchIndexes
from graphfeed.graph.backends.neo4j.store import NodeStore
from graphfeed.graph.backends.neo4j.visibility import Visibility
from graphfeed.graph.model.inspection import Match, SearchScope
from graphfeed.graph.model.schema import PROVENANCE, NodeType
from graphfeed.graph.model.schema_table import SchemaTable

_LARGEST_PAGE = 500
_MATCHES = f"{WITH_READERS} CALL db.index.fulltext.queryNodes($index, $text) YIELD node, score WHERE {readable('node')}"
_SEARCH = f"{_MATCHES} RETURN id(node), node, score LIMIT $limit"
# For speed, this already leaves out the shared nodes that have no readable neighbour. Visibility decides on the rest.
_SEARCH_SHARED = f"""{_MATCHES} AND (
  NOT coalesce(node.{PROVENANCE} = '{{}}' OR node.{PROVENANCE} STARTS WITH '{{"g"', false)
  OR node.{PROVENANCE} ENDS WITH '"f":true}}'
  OR EXISTS {{ (node)-[e]-(other) WHERE e.{RECORD} IS NOT NULL OR {readable("other")} }}
) RETURN id(node), node, score"""


class TextSearch:
    """One user's search."""

    def __init__(
        self,
        connection: Connection,
        schemas: SchemaTable,
        indexes: SearchIndexes,
        scope: SearchScope,
        login: str | None,
    ) -> None:
        self._indexes = indexes
        self._connection, self._schemas, self._scope, self._login = connection, schemas, scope, login
        self._user: dict[str, Any] = {"restricted": sorted(scope.restricted), "login": login}

    def find(self, text: str, limit: int) -> dict[int, Match]:
        """The best matches of each label, by node id."""
        # In quotes, Lucene takes a word as text and not as an operator.
        query = " ".join('"' + re.sub(r'(["\\])', r"\\\1", word) + '"' for word in text.split())
        matches: dict[int, Match] = {}
        for label, names in self._scope.indexed.items() if query else ():
            index = self._indexes.text(label, names)
            if label in self._scope.shared and self._scope.restricted:
                matches |= self._find_shared(self._scope.shared[label], index, query, limit)
                continue
            for id, node, score in self._connection.ask(_SEARCH, index=index, text=query, limit=limit, **self._user):
                matches[id] = Match(label, {name: value for name, value in node.items() if name[0] != "_"}, score)
        return matches

    def _find_shared(self, node_type: NodeType, index: str, query: str, limit: int) -> dict[int, Match]:
        """Each property is searched alone, so that a value which the user may not read adds nothing to any result."""
        matches: dict[int, Match] = {}
        for name in self._scope.indexed[node_type.label]:
            field = re.sub(r"(\W)", r"\\\1", name)
            with closing(self._visible(node_type, index, f"{field}:({query})", limit)) as found:
                for id, match in islice(((id, match) for id, match in found if name in match.properties), limit):
                    earlier = matches[id].text_score if id in matches else 0.0
                    matches[id] = match._replace(text_score=match.text_score + earlier)
        return matches

    def _visible(self, node_type: NodeType, index: str, text: str, page: int) -> Generator[tuple[int, Match]]:
        """The matches that the user may see, best first, each with only the properties that the user may read."""
        with self._connection.transaction() as matching, self._connection.transaction() as checking:
            visibility = Visibility(NodeStore(checking, self._schemas), self._user["restricted"], self._login)
            result = matching.run(_SEARCH_SHARED, index=index, text=text, **self._user)
            while rows := result.fetch(page):
                shown = visibility.visible(node_type, {id: dict(node) for id, node, _ in rows})
                for id, _, score in rows:
                    if id in shown:
                        yield id, Match(node_type.label, shown[id], score)
                page = min(4 * page, _LARGEST_PAGE)
