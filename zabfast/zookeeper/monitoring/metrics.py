"""The Prometheus endpoint: the engine's figures and the server's own."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    Metric,
    SummaryMetricFamily,
)
from prometheus_client.registry import Collector

from zabfast import ConfigError
from zabfast._tcp.listening import Headroom, NoRoom
from zabfast.metrics import NodeCollector
from zabfast.zookeeper.config.addresses import Address, format_address
from zabfast.zookeeper.connection.service import Service
from zabfast.zookeeper.monitoring import figures

_PREFIX = "zabfast_server_"
_SCRAPE_SECONDS = 10
# By the name of the figure in `mntr`: the gauge's name and its help.
_GAUGES = {
    "num_alive_connections": ("connections", "Open client connections."),
    "outstanding_requests": ("outstanding_requests", "Requests accepted and not yet answered."),
    "znode_count": ("znodes", "Znodes in the tree."),
    "watch_count": ("watches", "Watches held by this server's clients."),
    "ephemerals_count": ("ephemerals", "Ephemeral znodes in the tree."),
    "approximate_data_size": ("data_bytes", "Bytes in the tree's paths and data."),
    "global_sessions": ("sessions", "Open sessions in the whole ensemble."),
}


class ServerCollector(Collector):
    """Scrapes arrive on other threads, so each is handed to the loop that owns the server."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._loop = asyncio.get_running_loop()

    def collect(self) -> Iterable[Metric]:
        async def gather() -> list[Metric]:
            return list(self._metrics())

        return asyncio.run_coroutine_threadsafe(gather(), self._loop).result(_SCRAPE_SECONDS)

    def _metrics(self) -> Iterator[Metric]:
        service, traffic = self._service, self._service.traffic
        yield from NodeCollector(service.node).collect()
        now = figures.numbers(service)
        yield from _by_zookeepers_names(service, now)
        for figure, (name, meaning) in _GAUGES.items():
            yield GaugeMetricFamily(_PREFIX + name, meaning, now[figure])
        for name, meaning, value in [
            ("packets_received", "Handshakes and requests received.", traffic.received),
            ("packets_sent", "Replies and watch events sent.", traffic.sent),
            (
                "connections_refused",
                "Connections closed for being over a limit.",
                now["connection_rejected"],
            ),
        ]:
            yield CounterMetricFamily(_PREFIX + name, meaning, value)
        yield SummaryMetricFamily(
            _PREFIX + "request_seconds",
            "Time from a request to its reply, for one request at a time on each connection.",
            traffic.timed,
            traffic.total_latency,
        )


def _by_zookeepers_names(service: Service, now: dict[str, float]) -> Iterator[Metric]:
    """For dashboards made for ZooKeeper. Its counters have no suffix, so all are gauges here."""
    meaning = "As in ZooKeeper."
    for name, value in now.items():
        yield GaugeMetricFamily(name, meaning, value)
    for name, (count, total) in figures.summaries(service).items():
        yield SummaryMetricFamily(name, meaning, count, total)
    for name, totals in figures.quotas(service).items():
        family = GaugeMetricFamily(name, meaning, labels=["key"])
        for namespace, total in totals.items():
            family.add_metric([namespace], total)
        yield family


@contextlib.asynccontextmanager
async def serve_metrics(service: Service, address: Address) -> AsyncIterator[Address]:
    """Serve over HTTP meanwhile, and give the address in use."""
    host, port = address[0] or "0.0.0.0", address[1]
    registry = CollectorRegistry()
    registry.register(ServerCollector(service))
    ProcessCollector(registry=registry)
    try:
        http, _ = start_http_server(port, host, registry)
    except OSError as error:
        raise ConfigError(
            f"cannot serve metrics on {format_address(host, port)}: {error}"
        ) from error

    def has_room(request: Any, client_address: Any) -> bool:
        try:
            Headroom.CLIENTS.check(request.fileno())
        except NoRoom as error:
            line = f"refusing a scrape from {client_address[0]}: {error}"
            loop.call_soon_threadsafe(service.refusals.note, "limit", line)
            return False
        return True

    loop = asyncio.get_running_loop()
    http.verify_request = has_room  # type: ignore[method-assign]
    with http:
        try:
            yield host, http.server_port
        finally:
            await asyncio.to_thread(http.shutdown)
