"""Draws a preview graph as one HTML file. Its content security policy allows only its own script and style."""

import base64
import hashlib
import json
from importlib.resources import files
from itertools import islice
from pathlib import Path
from string import Template

from graphfeed.errors import ProjectError
from graphfeed.ops.preview.preview_graph import PreviewGraph

MOST_NODES = 1500

_MARK = '<meta name="generator" content="graphfeed">'


def page(graph: PreviewGraph) -> str:
    drawn = {node: index for index, node in enumerate(islice(graph.nodes, MOST_NODES))}
    data = {
        "title": graph.title,
        "records": sum(map(len, graph.records.values())),
        "labels": list(graph.labels().items()),
        "patterns": list(graph.patterns().items()),
        "rejects": graph.rejects,
        "nodes": [[node[0].label, _texts(graph.nodes[node])] for node in drawn],
        "edges": [
            [drawn[source], type, drawn[target], _texts(properties)]
            for source, type, target, properties in graph.edges
            if source in drawn and target in drawn
        ],
    }
    html, style, script = (
        files(__package__).joinpath(f"page.{suffix}").read_text(encoding="utf-8") for suffix in ("html", "css", "js")
    )
    return Template(html).substitute(
        mark=_MARK,
        policy=f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}",
        style=style,
        script=script,
        data=json.dumps(data).replace("<", "\\u003c"),
    )


def write_page(graph: PreviewGraph, file: Path) -> None:
    """It replaces an existing file only if that is an earlier page."""
    try:
        if file.is_file() and file.stat().st_size:
            with file.open("rb") as earlier:
                if _MARK.encode() not in earlier.read(1000):
                    raise ProjectError(f"{file} exists, and graphfeed did not write it; name another file")
        file.write_text(page(graph), encoding="utf-8", newline="\n")
    except OSError as error:
        raise ProjectError(f"{file}: cannot write the page: {error.strerror}; name another file") from None


def _texts(properties: dict[str, object]) -> list[tuple[str, str]]:
    """Values are passed as text, since JavaScript would round a 64-bit number."""
    return [
        (name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str))
        for name, value in properties.items()
    ]


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
