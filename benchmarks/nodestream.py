"""The news shape against nodestream. It reads no XML, so both sides get JSON lines, and only graphfeed uses Kafka."""

import json
import subprocess
import time

from benchmarks import script
from benchmarks.shapes import SHAPES, label_of
from benchmarks.sides import Graphfeed, Side
from graphfeed.sources.files import QUIET_SECONDS

SHARE = 10
"""It is slow, so it gets a tenth of the records."""

_RUN = """
import asyncio, pathlib, sys
from nodestream.pipeline import PipelineFile, PipelineProgressReporter
asyncio.run(PipelineFile(pathlib.Path(sys.argv[1])).load_pipeline().run(PipelineProgressReporter()))
"""


def _paths(fields):
    return "{" + ", ".join(f"{name}: !jmespath '{path}'" for name, path in fields.items()) + "}"


class Nodestream(Side):
    ours = False

    def run(self, source):
        shape, suffix = self.shape, self.suffix
        node = f"node_type: {shape.label}{suffix}, key: {_paths({'id': 'id'})}"
        steps = [f"{{type: source_node, {node}, properties: {_paths({name: name for name in shape.properties})}}}"]
        for link in shape.links:
            many = isinstance(shape.fields[link.field], list)
            key = _paths({link.key: link.field + "[*]" * many})
            steps.append(
                f"{{type: relationship, node_type: {label_of(link, suffix)}, relationship_type: {link.type}, "
                f"outbound: {link.outgoing}, find_many: {many}, node_key: {key}, "
                f"node_properties: {_paths(dict([link.gift] if link.gift else []))}}}"
            )
        reading = {"sources": [{"type": "local", "globs": [str(source)]}]}
        login = "uri: !env NEO4J_URI, username: !env NEO4J_USERNAME, password: !env NEO4J_PASSWORD"
        writing = f"database: neo4j, batch_size: 5000, {login}"
        pipeline = self.bench.folder / f"{suffix}.yaml"
        pipeline.write_text(f"""
- {{implementation: "nodestream.pipeline.extractors.files:FileExtractor", arguments: {json.dumps(reading)}}}
- {{implementation: "nodestream.interpreting:Interpreter", arguments: {{interpretations: [{", ".join(steps)}]}}}}
- {{implementation: "nodestream.databases:GraphDatabaseWriter", arguments: {{{writing}}}}}
""")
        began = time.perf_counter()
        script.constrain(self.bench.sandbox.driver, shape, suffix)
        subprocess.run([self.bench.nodestream, "-c", _RUN, pipeline], check=True)
        return time.perf_counter() - began


def against_nodestream(bench):
    if not (bench.nodestream and bench.plugins):
        bench.note("nodestream was not run: name an interpreter that has it with --nodestream, and APOC with --plugins")
        return
    count, dump = bench.records // SHARE, bench.folder / "news.jsonl"
    dump.write_text("".join(json.dumps(record) + "\n" for record in SHAPES["news"].records(count, bench.seed)))
    time.sleep(QUIET_SECONDS)
    for round in range(bench.rounds):
        built = []
        for side in [Graphfeed(bench, "news", count), Nodestream(bench, "news", count)][:: 1 if round % 2 else -1]:
            bench.time("news: JSON lines, against nodestream", side.ours, side.run(dump), target=2)
            counts = "count(n) AS nodes, sum(size(n.body)) AS text, sum(COUNT { (n)--() }) AS edges"
            built.append(bench.sandbox.query(f"MATCH (n:Article{side.suffix}) RETURN {counts}"))
        if built[0] != built[1]:
            raise SystemExit("graphfeed and nodestream built different graphs")
