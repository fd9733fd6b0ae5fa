"""The statements that write a batch. Names are quoted here, and values are always parameters."""

from functools import lru_cache
from itertools import count

from graphfeed.graph.model.schema import MODEL, PROVENANCE, TEAM, Column, EdgeSchema, NodeType, PropertyWrite

SIGNATURE = "_by"
"""On a signed edge: the signature of the record that wrote it."""
RECORD = "_of"
"""On an edge that does not touch its record's node: the record's name."""
TEAMS = "_teams"
"""On a Team node: whose team it is. Statements take this scope from the parameter $teams."""

FIXED_PLAN = "CYPHER replan=skip "
"""The prefix of a statement that finds nodes only by id or unique key, so that its query plan suits any size of graph.

Without it, Neo4j plans all statements of a batch again as the graph grows, and that batch takes five times as long.
"""

_CONVERSIONS = {
    # Division rounds towards zero, so a time before 1970 is first shifted past it.
    "timestamp": f"datetime.fromepoch(({{0}} + {10**17}) / 1000000 - {10**11}, ({{0}} + {10**17}) % 1000000 * 1000)",
    "date": "date('1970-01-01') + duration({{days: {0}}})",
}
_AS_NUMBERS = {
    "": "{0}",
    "timestamp": "{0}.epochSeconds * 1000000 + {0}.microsecond",
    "date": "duration.inDays(date('1970-01-01'), {0}).days",
}


def quote(name: str) -> str:
    """Cypher reads \\u escapes before it reads quotes, so a backslash is itself escaped that way."""
    return "`" + name.replace("\\", "\\u005C").replace("`", "``") + "`"


def properties_of(names: list[str]) -> str:
    return ", ".join(f"n.{quote(name)}" for name in names)


def value(column: Column, source: str) -> str:
    """The expression that turns the number at `source` into a time or date, if the column has such a type."""
    if not column.type:
        return source
    if column.type.endswith("s"):
        return f"[t IN {source} | {_CONVERSIONS[column.type[:-1]].format('t')}]"
    return f"CASE WHEN {source} IS NOT NULL THEN {_CONVERSIONS[column.type].format(source)} END"


def key_of(node_type: NodeType) -> str:
    """The expression for the key of the node `n` as a mapping gives it, with times and dates as numbers."""
    parts = [_AS_NUMBERS[column.type].format(f"n.{quote(column.name)}") for column in node_type.key]
    return parts[0] if len(parts) == 1 else f"[{', '.join(parts)}]"


def stored_node_type(node_type: NodeType) -> NodeType:
    """The node type with the whole key that its constraint has. That of a team includes its scope."""
    return NodeType(TEAM.label, (Column(TEAMS), *TEAM.key)) if node_type == TEAM else node_type


def _key_pairs(node_type: NodeType, source: str, any_project: bool = False) -> list[str]:
    sources = [source] if len(node_type.key) == 1 else [f"{source}[{index}]" for index in range(len(node_type.key))]
    pairs = [f"{quote(column.name)}: {value(column, at)}" for column, at in zip(node_type.key, sources, strict=True)]
    return [f"{TEAMS}: $teams", *pairs] if node_type == TEAM and not any_project else pairs


def pattern(node_type: NodeType, source: str, any_project: bool = False) -> str:
    """The pattern for the node `n` whose key is at `source`."""
    return f"(n:{quote(node_type.label)} {{{', '.join(_key_pairs(node_type, source, any_project))}}})"


def every(node_type: NodeType, node: str = "n") -> str:
    """The pattern for all of the project's nodes of a type."""
    return f"({node}:Team {{{TEAMS}: $teams}})" if node_type == TEAM else f"({node}:{quote(node_type.label)})"


def _written(writes: tuple[PropertyWrite, ...], first: int) -> tuple[dict[str, str], dict[str, bool]]:
    """The expression for each property, whose values start at index `first` of a row, and whether each label is set."""
    properties: dict[str, str] = {}
    labels: dict[str, bool] = {}
    indexes = count(first)
    for write in writes:
        for column in write.columns:
            properties[quote(column.name)] = "null" if write.erase else value(column, f"r[{next(indexes)}]")
        if write.needs_vector:
            properties[quote(MODEL)] = f"coalesce(n.{MODEL}, '')"
        labels |= dict.fromkeys(map(quote, write.labels), not write.erase)
    return properties, labels


def _set(properties: dict[str, str]) -> str:
    return "SET " + ", ".join(f"n.{name} = {source}" for name, source in properties.items())


@lru_cache(1024)
def find(node_type: NodeType, any_project: bool = False) -> str:
    return (
        f"{FIXED_PLAN}UNWIND range(0, size($keys) - 1) AS i MATCH {pattern(node_type, '$keys[i]', any_project)} "
        f"RETURN collect(i), collect(id(n)), collect(coalesce(n.{PROVENANCE}, ''))"
    )


@lru_cache(1024)
def create(node_type: NodeType, writes: tuple[PropertyWrite, ...]) -> str:
    """A row has a key, a provenance and values. One SET is quicker than the same properties inside CREATE."""
    properties, labels = _written(writes, 2)
    assignments = _set({PROVENANCE: "r[1]"} | properties)
    more = "".join(f":{label}" for label, kept in labels.items() if kept)
    node = f"(n:{quote(node_type.label)}{more} {{{', '.join(_key_pairs(node_type, 'r[0]'))}}})"
    return f"{FIXED_PLAN}UNWIND $rows AS r CREATE {node} {assignments} RETURN collect(id(n))"


@lru_cache(1024)
def merge(node_type: NodeType, writes: tuple[PropertyWrite, ...]) -> str:
    """Rows are as for `create`. Returns the ids, and for each node 0, or its provenance if that is not the row's."""
    properties, _ = _written(writes, 2)
    assignments = _set({PROVENANCE: "r[1]"} | properties)
    return (
        f"{FIXED_PLAN}UNWIND $rows AS r MERGE {pattern(node_type, 'r[0]')} ON CREATE {assignments} "
        f"RETURN collect(id(n)), collect(CASE n.{PROVENANCE} WHEN r[1] THEN 0 ELSE coalesce(n.{PROVENANCE}, '') END)"
    )


@lru_cache(1024)
def update(writes: tuple[PropertyWrite, ...]) -> str:
    """A row has an id, the provenance as it was read, the new provenance, and values.

    Returns how many nodes still had the provenance that was read. If any had not, the caller must roll back.
    """
    properties, labels = _written(writes, 3)
    lines = [
        FIXED_PLAN + "UNWIND $rows AS r MATCH (n) WHERE id(n) = r[0]",
        f"SET n.{PROVENANCE} = CASE coalesce(n.{PROVENANCE}, '') WHEN r[1] THEN r[2] ELSE 0 END",
    ]
    if properties:
        lines.append(_set(properties))
    for label, kept in labels.items():
        lines.append(f"{'SET' if kept else 'REMOVE'} n:{label}")
    return "\n".join([*lines, f"RETURN count(CASE n.{PROVENANCE} WHEN 0 THEN null ELSE 1 END)"])


_ENDS = "UNWIND $rows AS r MATCH (a) WHERE id(a) = r[0] MATCH (b) WHERE id(b) = r[1]"


def _edge_properties(element: EdgeSchema, at: str) -> dict[str, str]:
    """`at` is the expression for one item of an edge's row, with {} in place of the index."""
    if not element.signed:
        return {}
    own = [SIGNATURE, RECORD] if element.names_record else [SIGNATURE]
    properties = {name: at.format(index) for index, name in enumerate(own, 2)}
    for index, column in enumerate(element.columns, 2 + len(own)):
        properties[quote(column.name)] = value(column, at.format(index))
    return properties


@lru_cache(1024)
def link(elements: tuple[EdgeSchema, ...]) -> str:
    """Creates the edges of several schemas. Returns nothing if one of the nodes in $ids is gone.

    $edges has lists for each schema: the sources and the targets as indexes into $ids, and then `Edges.properties`.
    """
    lines = [
        FIXED_PLAN + "CALL { UNWIND $ids AS i MATCH (n) WHERE id(n) = i RETURN collect(n) AS nodes }",
        "WITH nodes WHERE size(nodes) = size($ids)",
    ]
    for index, element in enumerate(elements):
        pairs = ", ".join(f"{name}: {source}" for name, source in _edge_properties(element, "c[{}][i]").items())
        lines += [
            f"CALL {{ WITH nodes WITH nodes, $edges[{index}] AS c UNWIND range(0, size(c[0]) - 1) AS i",
            "WITH c, i, nodes[c[0][i]] AS a, nodes[c[1][i]] AS b",
            f"CREATE (a)-[:{quote(element.type)}{f' {{{pairs}}}' if pairs else ''}]->(b) }}",
        ]
    return "\n".join([*lines, "RETURN 1"])


def update_edges(element: EdgeSchema) -> str:
    """A row has the ids of a source and a target, and by signature the row of each edge between them."""
    assignments = ", ".join(f"e.{name} = {source}" for name, source in _edge_properties(element, "row[{}]").items())
    return (
        f"{_ENDS} MATCH (a)-[e:{quote(element.type)}]->(b) "
        f"WITH e, r[2][e.{SIGNATURE}] AS row WHERE row IS NOT NULL SET {assignments}"
    )


def unlink_signed(element: EdgeSchema) -> str:
    """A row has the ids of a source and a target, and by signature how many edges between them to delete."""
    return (
        f"{_ENDS} CALL {{ WITH r, a, b MATCH (a)-[e:{quote(element.type)}]->(b) "
        f"WITH e, r[2][e.{SIGNATURE}] AS times WHERE times IS NOT NULL "
        f"WITH e.{SIGNATURE} AS signature, times, collect(e) AS found UNWIND found[..times] AS e DELETE e }}"
    )


def unlink(element: EdgeSchema) -> str:
    """A row has the ids of a source and a target, and how many unsigned edges between them to delete.

    Among parallel edges, those without properties are deleted first, because any other is probably a user's.
    """
    return (
        f"{_ENDS} WITH r, [(a)-[e:{quote(element.type)}]->(b) WHERE e.{SIGNATURE} IS NULL | e] AS found "
        "UNWIND CASE WHEN size(found) <= r[2] THEN found ELSE "
        "([e IN found WHERE keys(e) = []] + [e IN found WHERE keys(e) <> []])[..r[2]] END AS e DELETE e"
    )


def locking(match: str) -> str:
    """Locks the nodes `n`, and changes nothing. Read them in a later statement: within one, Neo4j may read first."""
    return f"{match} SET n._lock = true REMOVE n._lock"


LOCK = FIXED_PLAN + locking("UNWIND $ids AS i MATCH (n) WHERE id(n) = i")

WITHOUT_EDGES = f"""
UNWIND $ids AS i MATCH (n) WHERE id(n) = i AND n.{PROVENANCE} IS NOT NULL AND COUNT {{ (n)--() }} = 0
RETURN collect([id(n), n.{PROVENANCE}, keys(n), size(labels(n))])
"""

ANY_MARKER = FIXED_PLAN + "MATCH (n:_Record) USING INDEX n:_Record(id) WHERE n.id STARTS WITH $prefix RETURN 1 LIMIT 1"

DELETE = "UNWIND $ids AS i MATCH (n) WHERE id(n) = i DELETE n"
