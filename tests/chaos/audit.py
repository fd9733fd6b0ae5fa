"""Watches the graph while faults happen, and compares it with the source afterwards."""

from collections import Counter, defaultdict
from contextlib import suppress

from neo4j.exceptions import DriverError, Neo4jError

from tests.chaos.source import HOT, record

WATCH = f"""UNWIND range(0, {HOT - 1}) AS id MATCH (a:Article {{id: id}})
RETURN id, a.version AS version, a.revision AS revision, [(u:User)-[:CAN_READ]->(a) | u.login] AS readers"""
ALL = """MATCH (a:Article) RETURN a.id AS id, a.revision AS revision, [(w)-[:WROTE]->(a) | w.login] AS authors,
[(a)-[:TAGGED]->(t) | t.name] AS tags, [(u)-[:CAN_READ]->(a) | u.login] AS readers"""
ORPHANS = "MATCH (n:Author|Tag|User) WHERE NOT (n)--() RETURN count(n) AS count"


def watch(sandbox, stop, counts):
    """Neo4j's reads can see half of a commit, so only a step back between two reads counts."""
    highest, granted, revoked, gone = {}, defaultdict(set), defaultdict(set), set()
    while not stop.wait(0.2):
        with suppress(DriverError, Neo4jError, OSError):
            rows = {row["id"]: row for row in sandbox.query(WATCH) if row["revision"] is not None}
            counts["watcher's reads"] += 1
            for id, row in rows.items():
                now, before = (row["version"], row["revision"]), highest.get(id, (-1, -1))
                counts["changes seen"] += now > before
                counts["versions that went down"] += now[0] < before[0] or now[1] < before[1]
                counts["deleted records revived"] += id in gone and now == before
                counts["revoked grants that returned"] += len(revoked[id].intersection(row["readers"]))
                revoked[id] |= granted[id].difference(row["readers"])
                highest[id], granted[id] = now, set(row["readers"])
            gone = highest.keys() - rows.keys()


def compare(sandbox, source):
    counts, found = Counter(), defaultdict(list)
    for row in sandbox.query(ALL):
        found[row["id"]].append(row)
    for id, revision in enumerate(source.revisions):
        expected, rows = record(id, revision), found.pop(id, [])
        counts["doubled"] += len(rows) > 1
        counts["lost"] += [row["revision"] for row in rows[:1]] != ([] if expected["removed"] else [revision])
        if expected["removed"]:
            continue
        edges = {"authors": [expected["author"]], "tags": expected["tags"], "readers": expected["readers"]}
        for row in rows:
            for name, wanted in edges.items():
                counts["lost"] += len(set(wanted) - set(row[name]))
                counts["doubled"] += len(row[name]) - len(set(row[name]))
                counts["stale edges or grants"] += len(set(row[name]) - set(wanted))
    counts["doubled"] += len(found)
    notes = [row["id"] for row in sandbox.query("MATCH (n:Note) RETURN n.id AS id")]
    counts["lost"] += len(set(source.notes) - set(notes))
    counts["doubled"] += len(notes) - len(set(notes))
    counts["deleted records that stayed"] += len(set(notes) - set(source.notes))
    counts["orphans"] += sandbox.query(ORPHANS)[0]["count"]
    return counts
