"""The fault run: changes a source while it kills, freezes and restarts everything. `make chaos` runs it."""

import argparse
import os
import random
import tempfile
import threading
from collections import Counter
from contextlib import closing
from pathlib import Path

from graphfeed.devstack.local import Stack
from graphfeed.testing.sandbox import Sandbox
from tests.chaos import audit
from tests.chaos.faults import SESSION_SECONDS, Faults, Fleet
from tests.chaos.source import Source
from tests.support import Site

WEIGHTS = {
    "kill producer": 6,
    "kill consumer": 8,
    "freeze consumer": 4,
    "kill neo4j": 1,
    "kill kafka": 1,
    "damage cache": 1,
    "lose topics": 0.4,
    "kill both servers under run once": 0.2,
}


def plan_faults(count, seed, kinds=tuple(WEIGHTS)):
    """Each kind once, and the rest by their weights."""
    pick = random.Random(seed)
    plan = [*kinds, *pick.choices(kinds, [WEIGHTS[kind] for kind in kinds], k=count - len(kinds))]
    pick.shuffle(plan)
    return plan


def run_faults(site, stack, records, plan, seed):
    """Returns what was done, and the counts that must all be 0."""
    pick, stop, stop_changing = random.Random(seed), threading.Event(), threading.Event()
    wrong = Counter()
    with Source(records, seed) as source:
        site.write("graphfeed.yaml", f"name: chaos\nkafka: {{session.timeout.ms: {SESSION_SECONDS * 1000}}}")
        source.write_project(site)
        changer = threading.Thread(target=source.keep_changing, args=(stop_changing,), daemon=True)
        watcher = threading.Thread(target=audit.watch, args=(site.sandbox, stop, wrong), daemon=True)
        changer.start()
        watcher.start()
        fleet = Fleet(site)
        faults = Faults(site, stack, source, fleet, pick)
        for fault in plan:
            fleet.wait(pick.uniform(0.5, 1.8))
            getattr(faults, fault.replace(" ", "_"))()
        stop_changing.set()
        changer.join()
        fleet.wait(1)
        site.close()
        print(*fleet.crashes, sep="\n")
        site.sandbox.run(site.project)
        stop.set()
        watcher.join()
        source.shutdown()
    done = Counter(plan) | Counter({"changes at the source": len(source.log) - records})
    done["versions that the watcher saw arrive"] = wrong.pop("changes seen", 0)
    done["watcher's reads"] = wrong.pop("watcher's reads", 0)
    wrong.update(audit.compare(site.sandbox, source))
    wrong["dead letters"] = len(site.letters())
    wrong["processes that failed by themselves"] = len(fleet.crashes)
    return done, wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=100_000)
    parser.add_argument("--faults", type=int, default=140)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        stack = Stack(folder)
        try:
            stack.up()
            sandbox = Sandbox(stack.variables())
            os.environ.update(sandbox.variables, GRAPHFEED_LEDGERS=str(Path(folder, "caches")))
            with closing(sandbox), closing(Site(Path(folder, "project"), sandbox)) as site:
                plan = plan_faults(arguments.faults, arguments.seed)
                done, wrong = run_faults(site, stack, arguments.records, plan, arguments.seed)
        finally:
            stack.erase()
    for name, count in (*sorted(done.items()), *wrong.items()):
        print(f"{count:>9,}  {name}")
    return int(any(wrong.values()))


if __name__ == "__main__":
    raise SystemExit(main())
