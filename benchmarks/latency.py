"""How long a record takes to show in the graph, at 1,000 records a second.

Topic to graph starts when a reader of committed messages gets the record. Source to graph starts when the record is
handed to the producer, so graphfeed's figure includes its Kafka transaction, and the script has none.
"""

import gc
import io
import os
import statistics
import threading
import time
from collections import defaultdict
from contextlib import contextmanager
from datetime import datetime
from itertools import islice

import fastavro
from confluent_kafka import Consumer, Producer, TopicPartition

import graphfeed
from benchmarks import script
from benchmarks.shapes import SHAPES
from benchmarks.sides import Graphfeed, Script, start
from graphfeed.runtime.jobs import Job
from graphfeed.runtime.tuning import tuned
from graphfeed.util.tally import Tally

RATE, TICK, WARM_UP, SECONDS = 1000, 0.01, 6, 10


def paced(bench, sent):
    """Yields the records of each tick. The first record of each is watched for."""
    records = iter(list(SHAPES["news"].records(RATE * (WARM_UP + SECONDS), bench.seed)))
    began = time.perf_counter()
    for tick in range(int((WARM_UP + SECONDS) / TICK)):
        time.sleep(max(began + tick * TICK - time.perf_counter(), 0))
        some = list(islice(records, int(RATE * TICK)))
        if tick * TICK >= WARM_UP:
            sent[some[0]["id"]] = time.perf_counter()
        yield some


def feed_graphfeed(side, ticks):
    def read(position):
        for number, some in enumerate(ticks):
            yield from some
            yield graphfeed.Position(number)

    project = graphfeed.Project(side.name, {"records": side.shape.producer({"python": read})}, {})
    Job("producer", "records", once=True).perform(project, threading.Event(), Tally())


def feed_script(side, ticks):
    kafka = Producer({"bootstrap.servers": os.environ["KAFKA_BOOTSTRAP_SERVERS"], "linger.ms": 1, "log_level": 0})
    schema = fastavro.parse_schema(script.avro_schema(side.shape.all_fields))
    for some in ticks:
        for record in some:
            times = {
                name: int(datetime.fromisoformat(record[name]).timestamp() * 1000) for name in ("updated", "published")
            }
            fastavro.schemaless_writer(buffer := io.BytesIO(), schema, record | times)
            kafka.produce(side.name, buffer.getvalue(), record["id"])
        kafka.poll(0)
    kafka.flush()


def listen(topic, sent, readable, done):
    """Notes when each record that is watched for can be read from the topic."""
    settings = {"group.id": "listener", "enable.auto.commit": False, "isolation.level": "read_committed"}
    kafka = Consumer({"bootstrap.servers": os.environ["KAFKA_BOOTSTRAP_SERVERS"], "log_level": 0} | settings)
    while not (found := kafka.list_topics().topics.get(topic)) or not found.partitions:
        time.sleep(0.1)
    kafka.assign([TopicPartition(topic, number, 0) for number in found.partitions])
    while not done.is_set():
        if (message := kafka.poll(0.1)) is not None and not message.error() and (id := message.key().decode()) in sent:
            readable[id] = time.perf_counter()
    kafka.close()


@contextmanager
def steady():
    """The clocks are read in this process, so it runs alike for both sides, and never pauses to collect garbage."""
    gc.disable()
    try:
        with tuned:
            yield
    finally:
        gc.enable()


@steady()
def watch(bench, side, topic, feed, command):
    """The percentiles of the delay, by where it starts."""
    sent, readable, shown, done, consumer = {}, {}, {}, threading.Event(), start(*command)
    feeder = threading.Thread(target=feed, args=(side, paced(bench, sent)))
    listener = threading.Thread(target=listen, args=(topic, sent, readable, done))
    feeder.start()
    listener.start()
    statement = f"UNWIND $ids AS id MATCH (n:Article{side.suffix} {{id: id}}) RETURN collect(id)"
    with bench.sandbox.driver.session(database="neo4j") as session:
        while (feeder.is_alive() or len(shown) < len(sent)) and consumer.poll() is None:
            time.sleep(0.01)
            if awaited := [id for id in list(sent) if id not in shown]:
                found = session.run(statement, ids=awaited).single()[0]
                shown |= dict.fromkeys(found, time.perf_counter())
    consumer.terminate()
    consumer.wait()
    done.set()
    listener.join()
    starts = {"topic": readable, "source": sent}
    return {name: statistics.quantiles([shown[id] - at[id] for id in sent], n=100) for name, at in starts.items()}


def latency(bench):
    delays = defaultdict(list)
    for round in range(bench.rounds):
        ours, theirs = Graphfeed(bench, "news", 0), Script(bench, "news", 10**9)
        ours.read_from("http://127.0.0.1/unused")
        runs = [
            (ours, f"{ours.name}.records", feed_graphfeed, ours.command("consume")),
            (theirs, theirs.name, feed_script, theirs.consuming("--linger", 0.005)),
        ]
        for side, *run in runs[:: 1 if round % 2 else -1]:
            cuts = watch(bench, side, *run)
            bench.time("news: topic to graph, p99 at 1,000/s", side.ours, cuts["topic"][98], target=1)
            for since, each in cuts.items():
                delays[since, "graphfeed" if side.ours else "the script"].append(each)
    for (since, name), rounds in sorted(delays.items()):
        middle, worst = (statistics.median(each[cut] for each in rounds) * 1000 for cut in (49, 98))
        bench.note(f"delay at 1,000 records/s from the {since}, {name}: median {middle:.0f} ms, p99 {worst:.0f} ms")
