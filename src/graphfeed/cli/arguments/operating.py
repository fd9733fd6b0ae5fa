"""Commands that look after a running project."""

from typing import Any

from graphfeed.cli.arguments.base import command, flag, group


def add(commands: Any) -> None:
    status = command(commands, "status", "inspecting:status", "show cursors, lag and dead letters", "NAME")
    flag(status, "--watch", "show it again every two seconds")
    flag(status, "--json", "print one line of JSON")
    verify = command(commands, "verify", "inspecting:verify", "compare the graph with the topics", "CONSUMER")
    flag(verify, "--repair", "mend the differences")
    flag(verify, "--allow-deletes", "let --repair delete any number of records that no topic has")
    flag(verify, "--json", "print JSON Lines")
    trace = command(commands, "trace", "inspecting:trace", "follow one record from its source to the graph")
    trace.add_argument("key", metavar="KEY", help="a JSON list for a key of several fields")
    trace.add_argument("names", nargs="*", metavar="NAME", help="look only in these producers and consumers")
    flag(trace, "--json", "print JSON Lines")
    prune = command(commands, "prune", "prune:prune", "remove the records of former producers and consumers")
    prune.add_argument("--project", metavar="NAME", help="remove those of this former name of the project instead")
    flag(prune, "--yes", "remove them without asking")
    dlq = group(commands, "dlq", "rejected records")
    flag(command(dlq, "list", "dlq:show", "show rejected records", "NAME"), "--json", "print JSON Lines, with values")
    command(dlq, "redrive", "dlq:redrive", "try rejected records again", "NAME")
    command(dlq, "clear", "dlq:clear", "give rejected records up", "NAME")
    stack = group(commands, "stack", "the local Kafka and Neo4j")
    command(stack, "up", "stack:up", "start them")
    flag(command(stack, "down", "stack:down", "stop them"), "--erase", "delete their data too")
    command(stack, "env", "stack:env", "print the variables that name them")
