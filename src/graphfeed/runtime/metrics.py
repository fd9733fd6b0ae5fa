"""Prometheus metrics, liveness and readiness over HTTP."""

import logging
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler

from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import ThreadingWSGIServer
from prometheus_client.registry import Collector

from graphfeed.errors import GraphfeedError
from graphfeed.runtime.supervisor import Worker

log = logging.getLogger(__name__)

_LABELS = ["project", "side", "name", "worker"]
_OUTCOMES = {
    "producer": ("sent", "deleted", "unchanged", "older", "repeated", "rejected"),
    "consumer": ("created", "updated", "deleted", "unchanged", "withheld", "rejected"),
}


class _WorkerMetrics(Collector):
    def __init__(self, project: str, workers: list[Worker]) -> None:
        self._project, self._workers = project, workers

    def collect(self) -> Iterable[Metric]:
        read = CounterMetricFamily("graphfeed_records_read", "Records read.", labels=_LABELS)
        records = CounterMetricFamily("graphfeed_records", "What became of records.", labels=[*_LABELS, "outcome"])
        write_labels = [*_LABELS, "type", "outcome"]
        writes = CounterMetricFamily("graphfeed_graph_writes", "Nodes and edges written.", labels=write_labels)
        restarts = CounterMetricFamily("graphfeed_restarts", "Times a worker was started again.", labels=_LABELS)
        ready = GaugeMetricFamily("graphfeed_ready", "1 if the last piece of work succeeded.", labels=_LABELS)
        for worker in self._workers:
            job, tally = worker.job, worker.tally
            labels = [self._project, job.kind, job.name, str(job.worker or 1)]
            read.add_metric(labels, tally.counts["read"])
            for outcome in _OUTCOMES[job.kind]:
                records.add_metric([*labels, outcome], tally.counts[outcome])
            for written, count in tally.by_type.items():
                writes.add_metric([*labels, *written], count)
            restarts.add_metric(labels, worker.restarts)
            ready.add_metric(labels, worker.ready)
        return read, records, writes, restarts, ready


class _Handler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, *_: Any) -> None:
        """Requests are not logged."""


class _Server(ThreadingWSGIServer):
    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)

    def handle_error(self, *_: Any) -> None:
        """A client that hangs up or times out must not put a traceback in the log."""


@contextmanager
def serve_metrics(project: str, workers: list[Worker], host: str, port: int) -> Iterator[None]:
    """Serve from a background thread until the block ends. An outage of a server fails /readyz, but not /healthz."""
    registry = CollectorRegistry()
    registry.register(_WorkerMetrics(project, workers))
    metrics = make_wsgi_app(registry)

    def answer(request: dict[str, Any], respond: Any) -> Any:
        path = request["PATH_INFO"]
        if path == "/metrics":
            return metrics(request, respond)
        failing = {
            "/healthz": [str(worker.job) for worker in workers if worker.error],
            "/readyz": [str(worker.job) for worker in workers if not worker.ready],
        }
        if path not in failing:
            status, text = "404 Not Found", "try /metrics, /healthz or /readyz"
        elif failing[path]:
            status, text = "503 Service Unavailable", "\n".join(failing[path])
        else:
            status, text = "200 OK", "ok"
        respond(status, [("Content-Type", "text/plain; charset=utf-8")])
        return [f"{text}\n".encode()]

    shown = f"[{host}]" if ":" in host else host
    try:
        server = _Server(host, port)
    except OSError as error:
        hint = "give --metrics a free port, on an address of this machine"
        raise GraphfeedError(f"cannot serve metrics on {shown}:{port}: {error.strerror}; {hint}") from None
    with server:
        server.set_app(answer)
        threading.Thread(target=server.serve_forever, args=(0.1,), name="metrics", daemon=True).start()
        log.info("metrics at http://%s:%d/metrics", shown, server.server_port)
        try:
            yield
        finally:
            server.shutdown()
