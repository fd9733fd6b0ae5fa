"""stack up, down and env."""

from argparse import Namespace

from graphfeed.config.project import environment
from graphfeed.devstack.local import Stack
from graphfeed.errors import GraphfeedError


def _stack(arguments: Namespace) -> Stack:
    return Stack(environment(arguments.folder).get("GRAPHFEED_HOME"))


def up(arguments: Namespace) -> None:
    stack = _stack(arguments)
    state = "running" if stack.up() else "already running"
    variables = stack.variables()
    print(f"{state}: Kafka at {variables['KAFKA_BOOTSTRAP_SERVERS']}, Neo4j at {variables['NEO4J_URI']}")


def down(arguments: Namespace) -> None:
    stack = _stack(arguments)
    print("stopped" if stack.down() else "not running")
    if arguments.erase:
        stack.erase()
        print(f"erased {stack.folder}")


def env(arguments: Namespace) -> None:
    variables = _stack(arguments).variables()
    if not variables:
        raise GraphfeedError("the local stack is down; run `graphfeed stack up`")
    for name, value in variables.items():
        print(f"{name}={value}")
