from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from graphfeed.cli.common import REJECTED, Commands, add_command, add_flag, load_project, positive
from graphfeed.cli.display import json_lines, shorten, table
from graphfeed.errors import ProjectError
lazy from graphfeed.ops.preview.page import write_page
lazy from graphfeed.ops.preview.preview_graph import PreviewGraph, preview_graph

_SHOWN_RECORDS = 3
_SHOWN_CHARACTERS = 100


def add(commands: Commands) -> None:
    parser = add_command(commands, "preview", run, "show what the first records would make", "CONSUMER")
    parser.add_argument("--limit", type=positive, default=20, metavar="N", help="records per producer; default: 20")
    parser.add_argument("--html", type=Path, nargs="?", const=Path("preview.html"), metavar="FILE", help="draw them")
    add_flag(parser, "--json", "print every record, node, edge and reject as JSON Lines")


def run(arguments: Namespace) -> int:
    project = load_project(arguments)
    if arguments.html and str(arguments.html) in project.consumers:
        raise ProjectError(f"--html takes a file; to draw that consumer, write `preview {arguments.html} --html`")
    graph = preview_graph(project, project.consumer_names(arguments.names), arguments.limit)
    if arguments.json:
        json_lines(_json_rows(graph))
    else:
        _show(graph)
    if arguments.html:
        write_page(graph, arguments.html)
        if not arguments.json:
            print(f"\nOpen {arguments.html} to see the graph.")
    return REJECTED if graph.rejects else 0


def _show(graph: PreviewGraph) -> None:
    for producer, records in graph.records.items():
        for number, record in enumerate(records[:_SHOWN_RECORDS], 1):
            table([producer, f"record {number} of {len(records)}"], [(name, _brief(record[name])) for name in record])
            print()
        fields = records[0] if records else {}
        if empty := [name for name in fields if all(record[name] in (None, []) for record in records)]:
            print(f"Empty in all {len(records)} records of {producer}, so check the path of: {', '.join(empty)}\n")
    first = {node_type.label: properties for (node_type, _), properties in reversed(graph.nodes.items())}
    table(["label", "nodes", "first"], [(label, n, _brief(first[label])) for label, n in graph.labels().items()])
    print()
    table(["from", "edge", "to", "edges"], [(*pattern, count) for pattern, count in graph.patterns().items()])
    print()
    if graph.rejects:
        table(["rejected", "reason"], graph.rejects)
    else:
        print("None of these records is rejected.")


def _brief(value: Any) -> str:
    return shorten(_without_quotes(value), _SHOWN_CHARACTERS)


def _without_quotes(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {_without_quotes(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_without_quotes, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return "null" if value is None else str(value)


def _json_rows(graph: PreviewGraph) -> Iterator[dict[str, Any]]:
    ids = {node: index for index, node in enumerate(graph.nodes)}
    for producer, records in graph.records.items():
        for record in records:
            yield {"producer": producer, "record": record}
    for node, properties in graph.nodes.items():
        yield {"node": ids[node], "label": node[0].label, "properties": properties}
    for source, edge_type, target, properties in graph.edges:
        yield {"edge": edge_type, "from": ids[source], "to": ids[target], "properties": properties}
    for place, reason in graph.rejects:
        yield {"rejected": place, "reason": reason}
