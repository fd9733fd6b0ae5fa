from argparse import Namespace

from graphfeed.cli.common import Commands, add_command, add_flag, add_group
from graphfeed.errors import GraphfeedError
lazy from graphfeed.config.project import environment
lazy from graphfeed.devstack.local import Stack


def add(commands: Commands) -> None:
    stack = add_group(commands, "stack", "the local Kafka and Neo4j")
    add_command(stack, "up", run_up, "start them")
    add_flag(add_command(stack, "down", run_down, "stop them"), "--erase", "delete their data too")
    add_command(stack, "env", run_env, "print the variables that name them")


def run_up(arguments: Namespace) -> None:
    stack = _stack(arguments)
    state = "running" if stack.up() else "already running"
    variables = stack.variables()
    print(f"{state}: Kafka at {variables['KAFKA_BOOTSTRAP_SERVERS']}, Neo4j at {variables['NEO4J_URI']}")


def run_down(arguments: Namespace) -> None:
    stack = _stack(arguments)
    print("stopped" if stack.down() else "not running")
    if arguments.erase:
        stack.erase()
        print(f"erased {stack.folder}")


def run_env(arguments: Namespace) -> None:
    variables = _stack(arguments).variables()
    if not variables:
        raise GraphfeedError("the local stack is down; run `graphfeed stack up`")
    for name, value in variables.items():
        print(f"{name}={value}")


def _stack(arguments: Namespace) -> Stack:
    return Stack(environment(arguments.folder).get("GRAPHFEED_HOME"))
