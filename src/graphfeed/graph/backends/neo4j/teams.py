"""Keeps each project's teams apart. A Team node is keyed by its name and by `_teams`, which says whose team it is."""

from collections.abc import Iterable

from neo4j import Transaction

from graphfeed.graph.backends.neo4j.cypher import TEAMS
from graphfeed.graph.model.consumer_state import UNSCOPED, ConsumerState
from graphfeed.graph.model.schema import ELEMENTS, TEAM, SchemaElement, node_types_in

_CLAIM = f"""
MATCH (team:Team) WHERE team.{TEAMS} IS NULL AND team.name IS NOT NULL
WITH team.name AS name, head(collect(team)) AS team
WHERE NOT EXISTS {{ (:Team {{{TEAMS}: $scope, name: name}}) }}
SET team.{TEAMS} = $scope
"""
_MOVE = f"""
MATCH (team:Team) WHERE team.{TEAMS} = $old AND NOT EXISTS {{ (:Team {{{TEAMS}: $new, name: team.name}}) }}
SET team.{TEAMS} = $new
"""


def involves_teams(elements: Iterable[SchemaElement]) -> bool:
    return any(TEAM in node_types_in(element) for element in elements)


def claim_unscoped(transaction: Transaction, scope: str, consumers: dict[str, ConsumerState]) -> None:
    """Give a scope to the Team nodes that have none: those of format 1, and those that a user has made."""
    if users_of(UNSCOPED, consumers):
        scope = UNSCOPED
    transaction.run(_CLAIM, scope=scope).consume()


def move_all(transaction: Transaction, old: str, new: str) -> None:
    transaction.run(_MOVE, old=old, new=new).consume()


def users_of(scope: str, consumers: dict[str, ConsumerState]) -> set[str]:
    """The consumer groups that may have written to the teams of `scope`."""
    groups = set()
    for group, mappings in consumers.items():
        if scope in (mappings.teams, mappings.former_teams) and involves_teams(ELEMENTS[id] for id in mappings.uses):
            groups.add(group)
    return groups
