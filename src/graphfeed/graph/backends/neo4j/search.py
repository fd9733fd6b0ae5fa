"""Full-text search as one user."""

import heapq
import re
from collections.abc import Generator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from graphfeed.errors import GraphfeedError
from graphfeed.graph.backends.neo4j.connection import Connection
from graphfeed.graph.backends.neo4j.cypher import RECORD
from graphfeed.graph.backends.neo4j.visibility import Visibility, readable
from graphfeed.graph.model.schema import PROVENANCE, NodeType
from graphfeed.limits import SEARCH_WORDS

_LARGEST_PAGE = 500
_INDEXES = "SHOW FULLTEXT INDEXES YIELD name, labelsOrTypes, properties RETURN name, labelsOrTypes, properties"
_MATCHES = f"CALL db.index.fulltext.queryNodes($index, $text) YIELD node, score WHERE {readable('node')}"
_SEARCH = f"{_MATCHES} RETURN id(node), node, score"
# This only spares Visibility the shared nodes that are plainly out of the user's reach.
_SEARCH_SHARED = f"""{_MATCHES} AND (
  NOT coalesce(node.{PROVENANCE} = '{{}}' OR node.{PROVENANCE} STARTS WITH '{{"g"', false)
  OR node.{PROVENANCE} ENDS WITH '"f":true}}'
  OR EXISTS {{ (node)-[e]-(other) WHERE e.{RECORD} IS NOT NULL OR {readable("other")} }}
) RETURN id(node), node, score"""


class Hit(NamedTuple):
    score: float
    label: str
    properties: dict[str, Any]


class Searched(NamedTuple):
    """What the graph says of the labels to search."""

    indexed: Mapping[str, list[str]]
    """The indexed properties, by label."""
    restricted: set[str]
    shared: Mapping[str, NodeType]
    """The labels whose nodes can come from another node's record, or have properties from one."""


def find_text(connection: Connection, searched: Searched, text: str, login: str | None, limit: int) -> list[Hit]:
    """The best matches that `login` may read."""
    words = text.split()
    if len(words) > SEARCH_WORDS:
        raise GraphfeedError(f"a search takes at most {SEARCH_WORDS} words")
    if not words:
        return []
    # In quotes, Lucene takes a word as text and not as an operator.
    query = " ".join('"' + re.sub(r'(["\\])', r"\\\1", word) + '"' for word in words)
    indexes = {(labels[0], tuple(names)): name for name, labels, names in connection.ask(_INDEXES) if len(labels) == 1}
    user = {"restricted": sorted(searched.restricted), "login": login}
    hits = []
    for label, names in searched.indexed.items():
        index = indexes.get((label, tuple(names)))
        if index is None:
            raise GraphfeedError(f"the graph has no text index for {label} yet; run `graphfeed consume --once`")
        if label in searched.shared and searched.restricted:
            hits += _search_shared(connection, searched.shared[label], index, names, query, user, limit)
        else:
            for _, node, score in connection.ask(
                f"{_SEARCH} LIMIT $limit", index=index, text=query, limit=limit, **user
            ):
                hits.append(Hit(score, label, {name: value for name, value in node.items() if name[0] != "_"}))
    return heapq.nlargest(limit, hits, key=lambda hit: hit.score)


def _search_shared(
    connection: Connection,
    node_type: NodeType,
    index: str,
    names: list[str],
    query: str,
    user: dict[str, Any],
    limit: int,
) -> list[Hit]:
    """Each property is searched alone, so that a value which the user may not read adds nothing to any result."""
    hits: dict[int, Hit] = {}
    for name in names:
        text = re.sub(r"(\W)", r"\\\1", name) + f":({query})"
        matches = _visible(connection, node_type, {"index": index, "text": text} | user, limit)
        for id, hit in islice(((id, hit) for id, hit in matches if name in hit.properties), limit):
            hits[id] = hit._replace(score=hit.score + hits[id].score) if id in hits else hit
        matches.close()
    return list(hits.values())


def _visible(
    connection: Connection, node_type: NodeType, parameters: dict[str, Any], page: int
) -> Generator[tuple[int, Hit], None, None]:
    """The matches that the user may see, best first, each with only the properties that the user may read."""
    with connection.transaction() as matching, connection.transaction() as checking:
        visibility = Visibility(checking, parameters["restricted"], parameters["login"])
        result = matching.run(_SEARCH_SHARED, parameters)
        while rows := result.fetch(page):
            shown = visibility.visible(node_type, {id: dict(node) for id, node, _ in rows})
            for id, _, score in rows:
                if id in shown:
                    yield id, Hit(score, node_type.label, shown[id])
            page = min(4 * page, _LARGEST_PAGE)
