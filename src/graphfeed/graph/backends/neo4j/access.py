"""Who may read a node, as Cypher. The user's login is the parameter $login, and null stands for nobody.

Teams and inheritance are followed here, when the graph is read. So closing a parent takes one write.
"""

from textwrap import indent

from graphfeed.graph.backends.neo4j.cypher import quote
from graphfeed.graph.model.schema import GRANT, INHERITS, MEMBERSHIP, PUBLIC
from graphfeed.limits import ACCESS_DEPTH

# Each DISTINCT below lets Neo4j visit a node once, and not once for each path to it.
READERS = f"""
MATCH _path = (:User {{login: $login}})-[:{MEMBERSHIP}*0..{ACCESS_DEPTH}]->(_reader)
WHERE all(_step IN nodes(_path) WHERE _step:Team OR (_step:User AND _step.login = $login))
RETURN DISTINCT _reader
""".strip()
"""A query for the user, and for each team that the user is in, directly or through other teams."""


def ancestors(node: str) -> str:
    """The clauses that find, as `_holder`, a node and all that it inherits from."""
    return f"MATCH ({node})-[:{INHERITS}*0..{ACCESS_DEPTH}]->(_holder) WITH DISTINCT _holder"


def granted(node: str, readers: str) -> str:
    """The condition that `node` is public or granted to one of the list `readers`, or inherits from such a node."""
    return f"""EXISTS {{
  {ancestors(node)}
  WHERE _holder.{PUBLIC} = true OR any(_one IN {readers} WHERE EXISTS {{ (_one)-[:{GRANT}]->(_holder) }})
}}"""


def standalone(node: str) -> str:
    """The condition of `granted`, for a user's own statement. It needs no other variable than `node`."""
    return granted(quote(node), f"COLLECT {{\n{indent(READERS, '    ')}\n  }}")


WITH_READERS = f"WITH COLLECT {{ {READERS} }} AS readers"
"""Starts a statement that uses `readable`, so that the user's teams are found only once."""


def readable(node: str) -> str:
    """The condition that the user may read a node of any label, given the $restricted labels."""
    return f"(none(label IN labels({node}) WHERE label IN $restricted) OR {granted(node, 'readers')})"


def grant_paths(pattern: str) -> str:
    """The statement for `Inspector.grants`. `pattern` finds the node `n`. It gives the shortest way to each grant.

    A null reader stands for the public.
    """
    return f"""{WITH_READERS} MATCH {pattern} CALL {{ WITH n {ancestors("n")} RETURN _holder }}
UNWIND [reader IN readers WHERE EXISTS {{ (reader)-[:{GRANT}]->(_holder) }}]
  + CASE WHEN _holder.{PUBLIC} THEN [null] ELSE [] END AS reader
MATCH heirs = shortestPath((_holder)<-[:{INHERITS}*0..{ACCESS_DEPTH}]-(n))
OPTIONAL MATCH (user:User {{login: $login}})
OPTIONAL MATCH teams = shortestPath((user)-[:{MEMBERSHIP}*0..{ACCESS_DEPTH}]->(reader))
WHERE all(step IN nodes(teams) WHERE step IN readers)
RETURN coalesce(nodes(teams), []), nodes(heirs) ORDER BY length(heirs) LIMIT 100"""
