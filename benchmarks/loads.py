"""Loads timed side by side: first loads, changed dumps, replays, other interfaces and worker counts."""

import itertools
import statistics
import uuid

from benchmarks import sources
from benchmarks.ceiling import ceiling
from benchmarks.compare import checksum
from benchmarks.shapes import SHAPES
from benchmarks.sides import Graphfeed, PythonMapped, Script, timed

SMALL = 100
_TUNING_RECORDS = 30_000


def tune(bench, shape):
    """The script's best batch size and worker count. This also warms the servers, for both sides."""
    count = min(bench.records, _TUNING_RECORDS)
    dump, times = bench.dump(shape, count), {}
    Graphfeed(bench, shape, count).run(dump)
    script = Script(bench, shape, count)
    script.produce(dump)
    for batch, workers in [*itertools.product((1000, 5000), (1, 2)), (2500, 3)]:
        script.batch, script.workers, script.suffix = batch, workers, uuid.uuid4().hex[:8]
        times[batch, workers] = script.consume()
    best = min(times, key=times.get)
    bench.note(f"{shape}: the script is fastest with batches of {best[0]} and {best[1]} workers")
    return best


def both(bench, shape, count):
    """Fresh sides for each round, in alternating order."""
    for round in range(bench.rounds):
        pair = [Graphfeed(bench, shape, count), Script(bench, shape, count, *bench.tuning(shape, tune))]
        yield round, pair[:: 1 if round % 2 else -1]


def same_graph(bench, sides):
    sums = [checksum(bench.sandbox.driver, side.shape, side.suffix) for side in sides]
    if not sums[0][0] or any(each != sums[0] for each in sums):
        raise SystemExit(f"the sides built different graphs for {sides[0].shape_name}")


def first_loads(bench):
    """XML to topic, then topic to graph; and REST to graph with both halves at once."""
    count = bench.records
    for shape in bench.shapes:
        dump = bench.dump(shape, count)
        with sources.serving(SHAPES[shape].records(count, bench.seed)) as url:
            for round, sides in both(bench, shape, count):
                for side in sides:
                    bench.time(f"{shape}: XML to topic", side.ours, side.produce(dump), target=2)
                    bench.time(f"{shape}: topic to graph", side.ours, side.consume(), target=2)
                if not round:
                    same_graph(bench, sides)
                if shape in bench.changing:
                    changes(bench, sides, check=not round)
            for round, sides in both(bench, shape, count):
                for side in sides:
                    bench.time(f"{shape}: REST to graph", side.ours, side.run(url), target=2)
                if not round:
                    same_graph(bench, sides)
        records = list(SHAPES[shape].records(count, bench.seed))
        floor = min(ceiling(bench.sandbox.driver, SHAPES[shape], uuid.uuid4().hex[:8], records, n) for n in (2, 3))
        ours, peer = (statistics.median(bench.times[f"{shape}: topic to graph"][side]) for side in (True, False))
        bench.note(
            f"{shape}: the ceiling takes {floor:.1f} s, which is {peer / floor:.1f}x the script; "
            f"topic to graph runs at {floor / ours:.0%} of it (target 70%)"
        )


def changes(bench, sides, check):
    shape, count = sides[0].shape_name, sides[0].count
    for side in sides:
        bench.time(f"{shape}: replay", side.ours, side.replay(), target=5)
    for work, every, target in (("1% changed", 100, 10), ("all changed", 1, 1.5)):
        for side in sides:
            bench.time(f"{shape}: {work}", side.ours, side.run(bench.dump(shape, count, every), update=True), target)
    if check:
        same_graph(bench, sides)


def interfaces(bench):
    count = bench.records
    with sources.serving(SHAPES["news"].records(count, bench.seed)) as url:
        for _, sides in both(bench, "news", count):
            for side in sides:
                bench.time("news: REST to topic", side.ours, side.produce(url), target=2)
    for _, sides in both(bench, "news", SMALL):
        for side in sides:
            bench.time(f"news: XML to graph, {SMALL} records", side.ours, side.run(bench.dump("news", SMALL)), target=2)
    dump = bench.dump("news", count)
    for round in range(bench.rounds):
        sides = [Graphfeed(bench, "news", count), PythonMapped(bench, "news", count)][:: 1 if round % 2 else -1]
        for side in sides:
            side.produce(dump)
            bench.time("news: a Python mapping against YAML", isinstance(side, PythonMapped), side.consume(), 0.8)
        if not round:
            same_graph(bench, sides)
    bench.note(f"news: XML to graph by `Connector.ingest()` takes {Graphfeed(bench, 'news', count).ingest(dump):.1f} s")
    bench.note(f"news: XML to graph by `run --once` takes {Graphfeed(bench, 'news', count).run(dump):.1f} s")


def workers(bench):
    for count in (1, 2, 4):
        side = Graphfeed(bench, "news", bench.records, count)
        side.produce(bench.dump("news", bench.records))
        bench.note(f"news: topic to graph with --workers {count}: {bench.records / side.consume():,.0f} records/s")


def start_up(bench):
    side = Graphfeed(bench, "news", SMALL)
    side.run(bench.dump("news", SMALL))
    commands = {"bare Python": ("-c", ""), "--help": side.command("--help"), "check": side.command("check")}
    commands["an idle run --once"] = side.command("run", "--once")
    for name, command in commands.items():
        bench.note(f"start-up: {name} takes {statistics.median(timed(command) for _ in range(7)):.2f} s")
