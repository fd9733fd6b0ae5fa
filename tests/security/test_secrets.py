"""No secret reaches a log, an error, a dead letter or `status`."""

import base64
import os

from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.scan import scan
from tests.avro.registry import StandIn
from tests.security.failing import SECRET
from tests.sources.http.mock_http import (
    Answer,
    bench_fixture,  # noqa: F401
)

FIELDS = "key: id\nfields: {id: string, year: int}\n"
SOURCES = {
    "token": "url: '${API}/one', auth: {bearer: '${TOKEN}'}",
    "query": "url: '${API}/two?key=${TOKEN}', params: {signature: '${TOKEN}'}, headers: {X-Key: '${TOKEN}'}",
    "userinfo": "url: '${API_WITH_LOGIN}/three'",
}


def stored(site):
    """Every byte of the project's topics: records, cursors, last errors and dead letters."""
    cluster = Cluster(site.project)
    names = [name for name in cluster.admin.list_topics(timeout=20).topics if name.startswith(site.sandbox.name)]
    ends = cluster.ends(partition for name in names for partition in cluster.layout(name)[1])
    return repr([(each.key(), each.value(), each.headers()) for batch in scan(cluster, {}, ends) for each in batch])


def test_no_secret_is_shown_or_stored(site, bench, monkeypatch):
    def answer(asked):
        """The second page fails, and quotes the request as careless servers do."""
        if "page" in asked.query:
            return Answer({"error": f"{asked.target} {asked.headers}"}, 403)
        return {"items": [{"id": 1, "year": "unknown"}, {"id": 2}], "next": f"{asked.path}?page=2&key=key-{SECRET}"}

    api, registry = bench.serve(answer), StandIn(bench)
    registry.login = f"feeder:registry-{SECRET}".encode()
    for name, value in {
        "API": api.url,
        "API_WITH_LOGIN": api.url.replace("//", f"//feeder:url-{SECRET}@"),
        "TOKEN": f"token-{SECRET}",
        "KAFKA_SASL_PASSWORD": f"sasl-{SECRET}",
        "SCHEMA_REGISTRY_URL": registry.url.replace("//", f"//feeder:registry-{SECRET}@"),
    }.items():
        monkeypatch.setenv(name, value)
    for name, http in SOURCES.items():
        site.producer(name, f"http: {{{http}, paginate: {{next_url: next}}}}\nrecords: items\n{FIELDS}")
    site.consumer("news", "map:\n" + "".join(f"  {name}: {{node: {name.title()}}}\n" for name in SOURCES))

    done = [
        site.command("--log-format", "json", "run", "--once", status=1),
        site.command("produce", "token", "--once", status=1, SCHEMA_REGISTRY_PASSWORD=f"wrong-{SECRET}"),
        site.command("dlq", "list", "--json"),
        site.command("status", "--json"),
    ]
    assert sum("403" in line and "error" in line for line in done[0].stderr.splitlines()) == 3
    assert len(site.letters()) == 3
    assert "the schema registry refused the login" in done[1].stderr
    assert "403" in done[3].stdout
    assert f"token-{SECRET}" in repr(api.asked)

    everything = stored(site) + "".join(each.stdout + each.stderr for each in done)
    encoded = [base64.b64encode(f"feeder:{kind}-{SECRET}".encode()).decode() for kind in ("url", "registry")]
    assert [each for each in (SECRET, os.environ["NEO4J_PASSWORD"], *encoded) if each in everything] == []
