"""Finds the servers: those that the environment names, or else the local stack's."""

import logging
from collections.abc import Iterable, Mapping

from graphfeed.errors import GraphfeedError, UnsetVariable
lazy from graphfeed.devstack.local import Stack

log = logging.getLogger(__name__)

ADDRESSES = {"kafka": "KAFKA_BOOTSTRAP_SERVERS", "neo4j": "NEO4J_URI"}


def locate(server: str, variables: Mapping[str, str]) -> Mapping[str, str]:
    """The variables with the address and login of `server`. The local one never gets another server's credentials."""
    name = ADDRESSES[server]
    if variables.get(name):
        return variables
    local = Stack(variables.get("GRAPHFEED_HOME")).variables()
    if name not in local:
        raise GraphfeedError(f"{name} is not set, and the local stack is down; set it, or run `graphfeed stack up`")
    return local


def start_unnamed(servers: Iterable[str], variables: Mapping[str, str]) -> list[str]:
    """Start the local server for each of `servers` that the environment does not name. Returns those started."""
    unnamed = [server for server in servers if server in ADDRESSES and not variables.get(ADDRESSES[server])]
    if not unnamed:
        return []
    log.info("%s not set: using the local stack", " and ".join(ADDRESSES[server] for server in unnamed))
    return Stack(variables.get("GRAPHFEED_HOME")).up(unnamed)


def required(name: str, variables: Mapping[str, str]) -> str:
    if not variables.get(name):
        raise UnsetVariable(f"the variable {name} is not set; export it, or put it in .env")
    return variables[name]
