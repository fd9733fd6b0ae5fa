"""The ceiling: plain CREATE of the same graph from ready parameters, with the same constraints."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from benchmarks import script
from benchmarks.shapes import label_of

BATCH = 2500


def _ends(link, record):
    found = record[link.each or link.field]
    items = found if isinstance(found, list) else [found]
    gift = link.gift and link.gift[1]
    if link.each:
        return {item[link.field]: gift and item[gift] for item in items}
    return dict.fromkeys(items, gift and record[gift])


def _batches(rows):
    return [rows[start : start + BATCH] for start in range(0, len(rows), BATCH)]


def ceiling(driver, shape, suffix, records, writers):
    """The seconds that it takes. It knows the whole graph beforehand, so it finds no node by its key."""
    times = [name for name in shape.properties if shape.all_fields[name] == "timestamp"]
    rows = [{name: record[name] for name in ("id", *shape.properties)} for record in records]
    for row in rows:
        row.update({name: int(datetime.fromisoformat(row[name]).timestamp() * 1000) for name in times})
    ends = {link: [_ends(link, record) for record in records] for link in shape.links}
    own = [link for link in shape.links if link.label == shape.label]
    shared = {
        link: {key: gift for each in ends[link] for key, gift in each.items()} for link in ends if link not in own
    }
    script.constrain(driver, shape, suffix)
    spent = 0.0

    def write(statement, parameters):
        """The ids that the statement returns, in the order of its rows."""
        nonlocal spent

        def one(some):
            with driver.session(database="neo4j") as session:
                return session.execute_write(lambda transaction: transaction.run(statement, rows=some).single()[0])

        batches, began = _batches(parameters), time.perf_counter()
        with ThreadPoolExecutor(writers) as pool:
            results = list(pool.map(one, batches))
        spent += time.perf_counter() - began
        return [id for ids in results for id in ids]

    def arrow(link):
        return f"(n)-[:{link.type}]->(m)" if link.outgoing else f"(n)<-[:{link.type}]-(m)"

    lines = [f"UNWIND $rows AS r CREATE (n:{shape.label}{suffix} {{id: r.id}}) SET {script.assignments(shape)} WITH *"]
    for link, gifts in shared.items():
        node = f"(m:{label_of(link, suffix)} {{{link.key}: r[0]{f', {link.gift[0]}: r[1]' if link.gift else ''}}})"
        ids = dict(
            zip(gifts, write(f"UNWIND $rows AS r CREATE {node} RETURN collect(id(m))", [*gifts.items()]), strict=True)
        )
        for row, keys in zip(rows, ends[link], strict=True):
            row[link.type] = [ids[key] for key in keys]
        lines.append(f"CALL {{ WITH n, r UNWIND r.{link.type} AS i MATCH (m) WHERE id(m) = i CREATE {arrow(link)} }}")
    ids = dict(zip((row["id"] for row in rows), write(" ".join([*lines, "RETURN collect(id(n))"]), rows), strict=True))
    for link in own:
        pairs = [(id, ids[key]) for id, keys in zip(ids.values(), ends[link], strict=True) for key in keys]
        write(
            f"UNWIND $rows AS r MATCH (n), (m) WHERE id(n) = r[0] AND id(m) = r[1] "
            f"CREATE {arrow(link)} RETURN collect(null)",
            pairs,
        )
    return spent
