"""Finds the records whose chunks are nearest to a vector, among those that one user may read.

Neo4j's vector index knows nothing of access, so it serves a user who reads much: enough of its first results are
readable. For a user who reads little, it is quicker and exact to walk from their grants and compare every chunk.
Neither is known beforehand, so both are tried with a budget, which grows until one of them has the answer.
"""

from functools import lru_cache
from typing import Any

from graphfeed.graph.backends.neo4j.access import WITH_READERS, readable
from graphfeed.graph.backends.neo4j.connection import Connection
from graphfeed.graph.backends.neo4j.cypher import quote
from graphfeed.graph.model.inspection import EmbeddedLabel
from graphfeed.graph.model.schema import GRANT, HAS_CHUNK, INHERITS, MODEL, PUBLIC, VECTOR
from graphfeed.limits import ACCESS_DEPTH

_FIRST_CANDIDATES = 150
"""With this many, one query mostly serves a user who reads a tenth. The index misses more if asked for few."""
_COMPARED_PER_CANDIDATE = 8
"""Comparing this many chunks costs about as much as getting one more candidate from the index."""
_MOST_CANDIDATES = 50_000

CLOSENESS = f"vector.similarity.cosine(chunk.{VECTOR}, $vector)"
HAS_VECTOR = f"chunk.{MODEL} = $model AND chunk.{VECTOR} IS NOT NULL"
_BEST = "ORDER BY closeness DESC LIMIT $limit RETURN collect(id(record)) AS best"


def nearest(connection: Connection, embedded: EmbeddedLabel, index: str, limit: int, **given: Any) -> list[int]:
    """Returns the ids of the records. `given` has the parameters vector, model, login and restricted."""
    is_open = embedded.label not in given["restricted"]
    walk, from_index = _walk(embedded, is_open), _from_index(embedded)
    candidates = max(_FIRST_CANDIDATES, 2 * limit)
    while candidates <= _MOST_CANDIDATES:
        if rows := connection.ask(walk, most=_COMPARED_PER_CANDIDATE * candidates, limit=limit, **given):
            return list(rows[0][0])
        ((best,),) = connection.ask(from_index, index=index, candidates=candidates, limit=limit, **given)
        if len(best) == limit:
            return list(best)
        candidates *= 4
    return list(connection.ask(walk, most=2**31 - 2, limit=limit, **given)[0][0])


@lru_cache(256)
def _from_index(embedded: EmbeddedLabel) -> str:
    return f"""{WITH_READERS}
CALL db.index.vector.queryNodes($index, $candidates, $vector) YIELD node AS chunk, score
MATCH (record:{quote(embedded.label)})-[:{HAS_CHUNK}]->(chunk) WHERE chunk.{MODEL} = $model
WITH readers, record, max(score) AS closeness ORDER BY closeness DESC
WITH record WHERE {readable("record")} LIMIT $limit
RETURN collect(id(record))"""


@lru_cache(256)
def _walk(embedded: EmbeddedLabel, is_open: bool) -> str:
    """The statement returns no row if the user reads $most chunks or more."""
    records = f"MATCH (record:{quote(embedded.label)})"
    if not is_open:
        holders = [f"WITH readers UNWIND readers AS reader MATCH (reader)-[:{GRANT}]->(holder) RETURN holder"]
        holders += [f"MATCH (holder:{quote(each)} {{{PUBLIC}: true}}) RETURN holder" for each in embedded.public]
        records = f"""{WITH_READERS} CALL {{ {" UNION ALL ".join(holders)} }}
MATCH (holder)<-[:{INHERITS}*0..{ACCESS_DEPTH}]-(record:{quote(embedded.label)}) WITH DISTINCT record"""
    return f"""{records}
MATCH (record)-[:{HAS_CHUNK}]->(chunk:{quote(embedded.chunk_label)}) WITH record, chunk LIMIT $most
WITH collect([record, chunk]) AS pairs WHERE size(pairs) < $most
CALL {{
  WITH pairs UNWIND pairs AS pair WITH pair[0] AS record, pair[1] AS chunk WHERE {HAS_VECTOR}
  WITH record, max({CLOSENESS}) AS closeness {_BEST}
}}
RETURN best"""
