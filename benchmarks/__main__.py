import argparse
import os
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from confluent_kafka.admin import AdminClient

from benchmarks import chunks, latency, loads, report, scale, search, sources
from benchmarks.neocarta import against_neocarta
from benchmarks.nodestream import against_nodestream
from benchmarks.shapes import SHAPES
from graphfeed.devstack.local import Stack
from graphfeed.sources.files import QUIET_SECONDS
from graphfeed.testing.sandbox import Sandbox

SUITES = {
    # It empties the graph, which is quick only before the others have filled it.
    "catalog": against_neocarta,
    "nodestream": against_nodestream,
    "loads": loads.first_loads,
    "interfaces": loads.interfaces,
    "workers": loads.workers,
    "latency": latency.latency,
    "start-up": loads.start_up,
    "chunks": chunks.chunks,
    "search": search.search,
    "scale": scale.scale,
}


class Bench:
    """What the suites share: the options, the servers, the dumps and the results."""

    def __init__(self, options, folder, sandbox):
        vars(self).update(vars(options))
        self.folder, self.sandbox = folder, sandbox
        self.admin = AdminClient({"bootstrap.servers": os.environ["KAFKA_BOOTSTRAP_SERVERS"], "log_level": 0})
        self.times, self.targets, self.notes, self._tunings = defaultdict(lambda: defaultdict(list)), {}, [], {}

    def dump(self, shape, count, every=0):
        """With `every`, that many records hold one that has changed."""
        path = (self.dumps or self.folder) / f"{shape}-{count}-{every}-{self.seed}.xml"
        if not path.exists():
            sources.write_xml(path, SHAPES[shape].records(count, self.seed, lambda n: every and n % every == 0))
            time.sleep(QUIET_SECONDS)
        return path

    def tuning(self, shape, tune):
        if shape not in self._tunings:
            self._tunings[shape] = tune(self, shape)
        return self._tunings[shape]

    def time(self, work, ours, seconds, target):
        self.times[work][ours].append(seconds)
        self.targets[work] = target
        print(f"{work}, {'graphfeed' if ours else 'peer'}: {seconds:.3f} s", file=sys.stderr)

    def note(self, text):
        self.notes.append(text)
        print(text, file=sys.stderr)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES), help="default: all")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES), help="for `loads`; default: all")
    parser.add_argument("--changing", nargs="*", choices=SHAPES, default=["news"], help="shapes to change and replay")
    parser.add_argument("--records", type=int, default=200_000, help="in each load; default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=2, help="of the generated records; default: %(default)s")
    parser.add_argument("--neocarta", metavar="PYTHON", help="an interpreter that has neocarta 0.8")
    parser.add_argument("--nodestream", metavar="PYTHON", help="an interpreter that has nodestream 0.16 for Neo4j")
    parser.add_argument(
        "--cocoindex",
        metavar="PYTHON",
        help="an interpreter that has CocoIndex 1.0.26 for Neo4j, httpx and semantic-text-splitter",
    )
    parser.add_argument("--pages", type=int, default=3000, help="of 3 chunks each, for `chunks`; default: %(default)s")
    parser.add_argument(
        "--local-chunks", type=int, default=1500, help="for the local model, or 0; default: %(default)s"
    )
    parser.add_argument("--search-chunks", type=int, default=100_000, help="for `search`; default: %(default)s")
    parser.add_argument("--plugins", type=Path, help="a folder of Neo4j plug-ins: nodestream needs APOC")
    parser.add_argument("--dumps", type=Path, help="a folder that keeps the generated dumps between runs")
    parser.add_argument("--chart", type=Path, default=Path("benchmark.svg"), help="default: %(default)s")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        stack = Stack(folder)
        if options.plugins:
            shutil.copytree(options.plugins, stack.folder / "neo4j" / "plugins")
        try:
            stack.up()
            os.environ.update(stack.variables(), GRAPHFEED_LEDGERS=folder)
            with closing(Sandbox(stack.variables())) as sandbox:
                bench = Bench(options, Path(folder), sandbox)
                for name in sorted(options.suites, key=list(SUITES).index):
                    SUITES[name](bench)
        finally:
            stack.erase()
    rows = report.rows(bench.times, bench.targets)
    print(
        f"{options.records:,} records unless stated, {os.cpu_count()} cores. Rounds: {options.rounds}, by median.",
        "Times include start-up, except those of `search`.",
        "Above 1x, graphfeed is faster. The peer is benchmarks/script.py, but for the catalogue and where named.",
        "No comparison of graphs failed. docs/performance.md explains the shapes and the ceiling.\n",
        sep="\n",
    )
    print(report.table(rows), "", *(f"- {note}" for note in bench.notes), sep="\n")
    if rows:
        options.chart.write_text(report.chart(rows))
        print(f"\nThe chart is in {options.chart}")


main()
