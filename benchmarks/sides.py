"""One load by graphfeed or by the script, each with topics and labels of its own. Steps run as users run them."""

import json
import subprocess
import sys
import time
import uuid
from pathlib import Path

from confluent_kafka.admin import NewTopic

from benchmarks import script
from benchmarks.shapes import SHAPES

ROOT = Path(__file__).parent.parent


def start(*arguments):
    return subprocess.Popen([sys.executable, *map(str, arguments)], cwd=ROOT, stdout=subprocess.DEVNULL)


def timed(*commands):
    """The seconds until all `commands`, started together, have ended. Start-up counts."""
    began = time.perf_counter()
    for process in [start(*command) for command in commands]:
        if process.wait():
            raise SystemExit(f"failed: {process.args}")
    return time.perf_counter() - began


class Side:
    def __init__(self, bench, shape, count):
        self.bench, self.shape_name, self.shape, self.count = bench, shape, SHAPES[shape], count
        self.suffix = uuid.uuid4().hex[:8]
        self.name = f"{bench.sandbox.name}-{self.suffix}"


class Graphfeed(Side):
    ours = True

    def __init__(self, bench, shape, count, workers=1):
        super().__init__(bench, shape, count)
        self.workers, self.folder = workers, bench.folder / self.suffix
        self.write("graphfeed.yaml", {"name": self.name})
        self.write("consumers/graph.yaml", {"map": {"records": self.shape.mapping(self.suffix)}})

    def write(self, name, content):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(json.dumps(content))

    def read_from(self, source):
        if isinstance(source, Path):
            link = self.folder / f"dump{source.suffix}"
            link.unlink(missing_ok=True)
            link.symlink_to(source)
            place = {"file": link.name} | ({"records": "dump/record"} if source.suffix == ".xml" else {})
        else:
            place = {"http": {"url": source, "paginate": {"next_url": "next"}}, "records": "items"}
        self.write("producers/records.yaml", self.shape.producer(place))

    def command(self, *arguments):
        return "-m", "graphfeed", "-C", self.folder, *arguments

    def produce(self, source):
        self.read_from(source)
        return timed(self.command("produce", "--once"))

    def consume(self):
        return timed(self.command("consume", "--once", "--workers", self.workers))

    def run(self, source, update=False):
        self.read_from(source)
        return timed(self.command("run", "--once", "--workers", self.workers))

    def replay(self):
        return timed(self.command("replay"))

    def ingest(self, source):
        self.read_from(source)
        load = f"graphfeed.Connector(graphfeed.Project.load({str(self.folder)!r}), 'graph')"
        return timed(("-c", f"import graphfeed\nwith {load} as connector: connector.ingest()"))


def map_news(suffix):
    """The news mapping, as a user would write it in Python."""
    return f"""
def article(record, graph):
    node = graph.node
    node.set(title=record["title"], body=record["body"], published=record["published"], updated=record["updated"])
    author = graph.shared("Author{suffix}", login=record["author_login"]).set(name=record["author_name"])
    graph.link(author, "WROTE", node)
    for tag in record["tags"]:
        graph.link(node, "TAGGED", graph.shared("Tag{suffix}", name=tag))
    graph.grant(teams=record["team"])
"""


class PythonMapped(Graphfeed):
    def __init__(self, bench, shape, count):
        super().__init__(bench, shape, count)
        (self.folder / "news_mapping.py").write_text(map_news(self.suffix))
        mapping = {"node": self.shape.label + self.suffix, "python": "news_mapping:article", "access": {}}
        self.write("consumers/graph.yaml", {"map": {"records": mapping}})


class Script(Side):
    ours = False

    def __init__(self, bench, shape, count, batch=2000, workers=1):
        super().__init__(bench, shape, count)
        self.batch, self.workers = batch, workers
        bench.admin.create_topics([NewTopic(self.name, script.PARTITIONS)])[self.name].result()

    def producing(self, source):
        return "-m", "benchmarks.script", "produce", self.shape_name, self.name, "--source", source

    def consuming(self, *options):
        tuning = "--suffix", self.suffix, "--count", self.count, "--batch", self.batch, "--workers", self.workers
        return "-m", "benchmarks.script", "consume", self.shape_name, self.name, *tuning, *options

    def produce(self, source):
        return timed(self.producing(source))

    def consume(self):
        return timed(self.consuming("--rewind"))

    def run(self, source, update=False):
        return timed(self.producing(source), self.consuming(*["--stale"] * update))

    def replay(self):
        return timed(self.consuming("--rewind", "--stale"))
