"""Metrics, probes and JSON logs."""

import json
import re
import socket

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.cli.in_process import call
from tests.support import article, wait_for


def test_a_run_serves_metrics_and_probes_and_logs_json(site):
    site.news().records([article(1, tags=["a"]), article(2, year="a private value")])
    running = site.start("run", "--metrics", "0", "--log-format", "json")
    (address,) = wait_for(lambda: re.findall(r"http://127\.0\.0\.1:\d+", running.output()))
    with httpx.Client(base_url=address, trust_env=False) as client:

        def value(name, **labels):
            families = text_string_to_metric_families(client.get("/metrics").text)
            samples = [sample for family in families for sample in family.samples if sample.name == name]
            return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

        wait_for(lambda: value("graphfeed_graph_writes_total", type="TAGGED", outcome="created") == 1)
        wait_for(lambda: client.get("/readyz").status_code == 200)
        assert value("graphfeed_records_total", side="producer", outcome="rejected") == 1
        assert value("graphfeed_records_read_total", side="consumer") >= 1
        assert json.loads(call(site, "status", "--json").stdout)["consumers"][0]["members"] == 1

        (site.folder / "articles.jsonl").unlink()
        wait_for(lambda: client.get("/readyz").status_code == 503)
        assert client.get("/readyz").text == "producer articles\n"
        assert value("graphfeed_ready") == 1
        assert (client.get("/healthz").status_code, client.get("/").status_code) == (200, 404)
    running.terminate()
    assert running.wait(60) == 3

    lines = [line for line in running.output().splitlines() if not line.endswith("records/s)")]
    logged = [json.loads(line) for line in lines]
    assert all(each.keys() == {"time", "level", "job", "message"} for each in logged)
    assert ("warning", "producer articles") in [(each["level"], each["job"]) for each in logged]
    assert "a private value" not in running.output()


@pytest.mark.parametrize("command", ["run", "produce", "consume"])
def test_a_busy_port_gives_one_message(offline, monkeypatch, command):
    monkeypatch.setenv("GRAPHFEED_LOG_FORMAT", "json")
    offline.news().records([])
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        done = call(offline, command, "--metrics", port, status=1)
    assert f"cannot serve metrics on 127.0.0.1:{port}" in json.loads(done.stderr)["message"]


@pytest.mark.parametrize("address", [":9464", "70000", "localhost"])
def test_an_address_needs_a_port_and_no_empty_host(offline, address):
    assert "expected a port" in call(offline, "run", "--metrics", address, status=2).stderr
