import json
from argparse import Namespace
from typing import Any

lazy import msgspec

from graphfeed.cli.common import Commands, add_command, add_flag, load_project, select_usable
from graphfeed.cli.display import json_lines, printable, table
from graphfeed.errors import GraphfeedError
lazy from graphfeed.kafka.cluster import Cluster
lazy from graphfeed.ops.trace import Trace, trace


def add(commands: Commands) -> None:
    parser = add_command(commands, "trace", run, "follow one record from its source to the graph")
    parser.add_argument("key", metavar="KEY", help="a JSON list for a key of several fields")
    parser.add_argument("names", nargs="*", metavar="NAME", help="look only in these producers and consumers")
    parser.add_argument("--as", dest="login", help="also say whether this user may read the record, and why")
    add_flag(parser, "--json", "print JSON Lines")


def run(arguments: Namespace) -> None:
    project = load_project(arguments)
    producers, consumers = select_usable(project, arguments.names)
    if not arguments.names:
        producers = list(project.usable_producers())
    consumers = consumers or list(project.usable_consumers())
    traces = list(trace(Cluster(project), arguments.key, producers, consumers, arguments.login))
    if not traces:
        hint = "a key of several fields is a JSON list, and `graphfeed dlq list` shows records without a key"
        raise GraphfeedError(f"no record has that key; {hint}")
    for each in traces:
        if arguments.json:
            json_lines([msgspec.to_builtins(each)])
        else:
            _show(each)


def _show(trace: Trace) -> None:
    _line(f"producer {trace.producer}, key {trace.key}")
    if trace.messages:
        header = ["partition", "offset", "event", "sent", "version", "place"]
        table(header, [[getattr(message, name) for name in header] for message in trace.messages], null="-")
    if trace.record:
        deleted = trace.messages[-1].event == "delete"
        _line("value before the delete:" if deleted else "newest value:", trace.record)
    for dead_letter in trace.dead_letters:
        _line(f"dead letter of {dead_letter.side} {dead_letter.name}: {dead_letter.place}: {dead_letter.reason}")
    for name, view in trace.graphs.items():
        print()
        loaded = f" (message of {view.sent})" if view.sent else ""
        _line(f"consumer {name}: {view.state}{loaded}")
        for node in view.nodes:
            _line(node["node"], node["properties"])
        for edge in view.edges:
            _line(f"{edge['from']}-[:{edge['type']}]->{edge['to']}", edge["properties"])
        if access := view.access:
            _line(f"{access.login} {'may' if access.may_read else 'may not'} read it:")
            for reason in access.reasons:
                _line(f"  {reason}")
    print()


def _line(text: str, values: Any = None) -> None:
    print(printable(f"{text} {json.dumps(values, default=str, ensure_ascii=False)}" if values else text))
