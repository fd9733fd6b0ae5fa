"""preview."""

from argparse import Namespace
from typing import Any

from graphfeed.cli.display import json_lines, table
from graphfeed.config.project import Project
from graphfeed.errors import ProjectError
from graphfeed.ops.preview.page import write_page
from graphfeed.ops.preview.preview_graph import PreviewGraph, preview_graph

_SHOWN_RECORDS = 3
_SHOWN_SIGNS = 100


def preview(arguments: Namespace) -> int:
    project = Project.load(arguments.folder)
    if arguments.html and str(arguments.html) in project.consumers:
        raise ProjectError(f"--html takes a file; to draw that consumer, write `preview {arguments.html} --html`")
    found = preview_graph(project, project.consumer_names(arguments.names), arguments.limit)
    if arguments.json:
        json_lines(_entries(found))
    else:
        _show(found)
    if arguments.html:
        write_page(found, arguments.html)
        if not arguments.json:
            print(f"\nOpen {arguments.html} to see the graph.")
    return 3 if found.rejects else 0


def _show(found: PreviewGraph) -> None:
    for producer, records in found.records.items():
        for number, record in enumerate(records[:_SHOWN_RECORDS], 1):
            table([producer, f"record {number} of {len(records)}"], [(name, _brief(record[name])) for name in record])
            print()
        if empty := [name for name in next(iter(records), ()) if all(each[name] in (None, []) for each in records)]:
            print(f"Empty in all {len(records)} records of {producer}, so check the path of: {', '.join(empty)}\n")
    examples = {kind.label: properties for (kind, _), properties in reversed(found.nodes.items())}
    labels = [(label, count, _brief(examples[label])) for label, count in found.labels().items()]
    table(["label", "nodes", "first"], labels)
    print()
    table(["from", "edge", "to", "edges"], [(*pattern, count) for pattern, count in found.patterns().items()])
    print()
    if found.rejects:
        table(["rejected", "reason"], found.rejects)
    else:
        print("None of these records is rejected.")


def _brief(value: Any) -> str:
    text = _plain(value)
    return text if len(text) <= _SHOWN_SIGNS else f"{text[:_SHOWN_SIGNS]}…"


def _plain(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {_plain(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_plain, value))}]"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _entries(found: PreviewGraph) -> list[dict[str, Any]]:
    ids = {node: index for index, node in enumerate(found.nodes)}
    return [
        *({"producer": name, "record": record} for name, records in found.records.items() for record in records),
        *({"node": ids[node], "label": node[0].label, "properties": values} for node, values in found.nodes.items()),
        *({"edge": kind, "from": ids[a], "to": ids[b], "properties": values} for a, kind, b, values in found.edges),
        *({"rejected": place, "reason": reason} for place, reason in found.rejects),
    ]
