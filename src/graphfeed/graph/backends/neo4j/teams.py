"""Keeps each project's teams apart. A Team node is keyed by its name and by `_teams`, which says whose team it is."""

from neo4j import Transaction

from graphfeed.graph.backends.neo4j.cypher import TEAMS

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


def claim_unscoped(transaction: Transaction, scope: str) -> None:
    """Give a scope to the Team nodes that have none: those of format 1, and those that a user has made."""
    transaction.run(_CLAIM, scope=scope).consume()


def move_all(transaction: Transaction, old: str, new: str) -> None:
    transaction.run(_MOVE, old=old, new=new).consume()
