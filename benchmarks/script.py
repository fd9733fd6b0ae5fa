"""The expert's script: what a good engineer writes by hand with the same libraries.

It streams XML with iterparse or pages with httpx, validates with a pydantic model, writes Avro with fastavro,
and loads each batch with one UNWIND ... MERGE statement under uniqueness constraints. Times travel as integers,
since packing datetimes costs the driver more than all the rest. The statement, the model and the readers are built
once from the shape, so one script serves all four at the speed of one written out for each.
"""

import argparse
import gc
import io
import logging
import multiprocessing
import os
import sys
from datetime import datetime

import fastavro
from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.shapes import SHAPES, label_of

PARTITIONS = 6
_PYTHON = {"string": str, "int": int, "float": float, "timestamp": datetime}
_AVRO = {"string": "string", "int": "long", "float": "double", "timestamp": "long"}


def avro_schema(fields, name="record"):
    def avro(field, kind):
        if not isinstance(kind, list):
            return _AVRO[kind] if field == "id" else ["null", _AVRO[kind]]
        return {"type": "array", "items": avro_schema(kind[0], field) if isinstance(kind[0], dict) else _AVRO[kind[0]]}

    return {
        "type": "record",
        "name": name,
        "fields": [{"name": f, "type": avro(f, kind)} for f, kind in fields.items()],
    }


def model(fields):
    from pydantic import create_model

    def python(kind):
        if not isinstance(kind, list):
            return _PYTHON[kind] | None
        return list[model(kind[0]) if isinstance(kind[0], dict) else _PYTHON[kind[0]]]

    return create_model("Record", **{name: (python(kind), ...) for name, kind in fields.items()})


def xml_records(path, fields):
    from lxml import etree

    single = [name for name, kind in fields.items() if not isinstance(kind, list)]
    lists = [(name, kind[0]) for name, kind in fields.items() if isinstance(kind, list)]
    for _, element in etree.iterparse(path, tag="record"):
        record = {name: element.findtext(name) for name in single}
        for name, kind in lists:
            found = element.iterchildren(name)
            nested = isinstance(kind, dict)
            record[name] = (
                [{f: each.findtext(f) for f in kind} for each in found] if nested else [e.text for e in found]
            )
        yield record
        element.clear()
        while element.getprevious() is not None:
            del element.getparent()[0]


def rest_records(url):
    import httpx

    with httpx.Client(timeout=60) as client:
        while url:
            page = client.get(url).raise_for_status().json()
            yield from page["items"]
            url = page["next"]


def produce(arguments):
    fields = SHAPES[arguments.shape].all_fields
    schema, validate = fastavro.parse_schema(avro_schema(fields)), model(fields).model_validate
    times = [name for name, kind in fields.items() if kind == "timestamp"]
    settings = {"enable.idempotence": True, "compression.type": "lz4", "linger.ms": 80, "batch.size": 256 * 1024}
    kafka = Producer({"bootstrap.servers": os.environ["KAFKA_BOOTSTRAP_SERVERS"], "log_level": 0} | settings)
    source = arguments.source
    for raw in rest_records(source) if source.startswith("http") else xml_records(source, fields):
        record = validate(raw).model_dump()
        for name in times:
            record[name] = int(record[name].timestamp() * 1000)
        buffer = io.BytesIO()
        fastavro.schemaless_writer(buffer, schema, record)
        while True:
            try:
                kafka.produce(arguments.topic, buffer.getvalue(), record["id"])
                break
            except BufferError:
                kafka.poll(0.05)
    kafka.flush()


def assignments(shape, node="n", row="r"):
    def value(name):
        return f"datetime({{epochMillis: {row}.{name}}})" if shape.all_fields[name] == "timestamp" else f"{row}.{name}"

    return ", ".join(f"{node}.{name} = {value(name)}" for name in shape.properties)


def statement(shape, suffix, stale):
    """For one row `r`. With `stale`, it also removes the edges that the record no longer has."""
    lines = [f"MERGE (n:{shape.label}{suffix} {{id: r.id}}) SET {assignments(shape)}"]
    for link in shape.links:
        many = isinstance(shape.fields[link.each or link.field], list)
        items = f"r.{link.each or link.field}" if many else f"[r.{link.field}]"
        key, owner = (f"x.{link.field}", "x") if link.each else ("x", "r")
        edge = f"(n)-[e:{link.type}]->(m)" if link.outgoing else f"(n)<-[e:{link.type}]-(m)"
        gift = f" SET m.{link.gift[0]} = {owner}.{link.gift[1]}" if link.gift else ""
        if stale:
            lines.append(f"FOREACH (old IN [{edge} WHERE NOT m.{link.key} IN [x IN {items} | {key}] | e] | DELETE old)")
        lines.append(
            f"FOREACH (x IN {items} | MERGE (m:{label_of(link, suffix)} {{{link.key}: {key}}}){gift} MERGE {edge})"
        )
    return "\n".join(lines)


def connect():
    import neo4j

    auth = os.environ["NEO4J_USERNAME"], os.environ["NEO4J_PASSWORD"]
    # By default the driver waits a second after a deadlock, and logs each.
    logging.getLogger("neo4j").setLevel(logging.ERROR)
    options = {"notifications_min_severity": "OFF", "initial_retry_delay": 0.02}
    return neo4j.GraphDatabase.driver(os.environ["NEO4J_URI"], auth=auth, **options)


def constrain(driver, shape, suffix):
    for label, key in {(shape.label + suffix, "id"), *((label_of(link, suffix), link.key) for link in shape.links)}:
        driver.execute_query(f"CREATE CONSTRAINT IF NOT EXISTS FOR (n:{label}) REQUIRE n.{key} IS UNIQUE")


def work(arguments, worker, loaded):
    """Each worker takes its own partitions, which spares the script a rebalance."""
    shape = SHAPES[arguments.shape]
    schema = fastavro.parse_schema(avro_schema(shape.all_fields))
    cypher = "UNWIND $rows AS r " + statement(shape, arguments.suffix, arguments.stale)
    settings = {"group.id": arguments.topic, "enable.auto.commit": False, "fetch.queue.backoff.ms": 10, "log_level": 0}
    kafka = Consumer({"bootstrap.servers": os.environ["KAFKA_BOOTSTRAP_SERVERS"], "fetch.wait.max.ms": 15} | settings)
    mine = [TopicPartition(arguments.topic, number) for number in range(worker, PARTITIONS, arguments.workers)]
    starts = mine if arguments.rewind else kafka.committed(mine)
    # Without this, the client often looks for the partitions' leaders only after a second.
    kafka.list_topics(arguments.topic)
    kafka.assign([TopicPartition(each.topic, each.partition, max(each.offset, 0)) for each in starts])
    with connect() as driver, driver.session(database="neo4j") as session:
        while loaded.value < arguments.count:
            if messages := kafka.consume(arguments.batch, arguments.linger):
                rows = [fastavro.schemaless_reader(io.BytesIO(each.value()), schema) for each in messages]
                session.execute_write(lambda transaction, rows=rows: transaction.run(cypher, rows=rows).consume())
                kafka.commit(asynchronous=True)
                with loaded.get_lock():
                    loaded.value += len(rows)
    kafka.close()


def consume(arguments):
    with connect() as driver:
        constrain(driver, SHAPES[arguments.shape], arguments.suffix)
    context = multiprocessing.get_context("fork")
    loaded = context.Value("q", 0)
    workers = [
        context.Process(target=work, args=(arguments, n, loaded), daemon=True) for n in range(1, arguments.workers)
    ]
    for worker in workers:
        worker.start()
    work(arguments, 0, loaded)
    for worker in workers:
        worker.join()


if __name__ == "__main__":
    # The driver imports NumPy if it finds it, and it is only there for graphfeed.
    sys.modules["numpy"] = None
    gc.set_threshold(100_000, 10, 10)
    parser = argparse.ArgumentParser()
    parser.add_argument("side", choices=["produce", "consume"])
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("topic")
    for option in ("--source", "--suffix"):
        parser.add_argument(option)
    for option in ("--count", "--batch", "--workers"):
        parser.add_argument(option, type=int)
    for option in ("--stale", "--rewind"):
        parser.add_argument(option, action="store_true")
    parser.add_argument("--linger", type=float, default=0.1)
    parsed = parser.parse_args()
    {"produce": produce, "consume": consume}[parsed.side](parsed)
