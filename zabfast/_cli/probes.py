"""The HTTP port of `zabfast run`. It is on the node's loop, so a stuck node fails its probes."""

import asyncio
import re
from contextlib import suppress
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from zabfast._address import split_address
from zabfast._cli import printable
from zabfast._log import log
from zabfast._tcp.errors import describe
from zabfast._tcp.listening import Headroom, Listener
from zabfast._tcp.names import Resolver
from zabfast._tcp.sockets import RealSockets
from zabfast.errors import ConfigError, Stopped
from zabfast.metrics import NodeCollector
from zabfast.node import Node

_REQUEST = re.compile(rb"(GET|HEAD) (/\w*)(?:\?\S*)? HTTP/1\.[01]\r\n")
_MAX_CONNECTIONS = 64
_MAX_HEAD_BYTES = 8192
_PATIENCE_SECONDS = 5


class Probes:
    def __init__(self, node: Node[Any], address: str) -> None:
        self._node, self._address = node, address
        self._registry = CollectorRegistry()
        self._exchanges: dict[asyncio.Task[None], None] = {}  # oldest first

    async def __aenter__(self) -> None:
        ProcessCollector(registry=self._registry)
        self._registry.register(NodeCollector(self._node))
        host, port = split_address(self._address)
        try:
            ips = await Resolver(RealSockets()).resolve_own(host)
            self._listener = Listener(ips, port, self._protocol, Headroom.PEERS, _on_refusal)
        except OSError as error:
            raise ConfigError(f"cannot listen on {self._address}: {describe(error)}") from None

    async def __aexit__(self, *exception: object) -> None:
        self._listener.close()
        for task in self._exchanges:
            task.cancel()

    def _protocol(self) -> asyncio.Protocol:
        return asyncio.StreamReaderProtocol(asyncio.StreamReader(_MAX_HEAD_BYTES), self._accept)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._exchanges) >= _MAX_CONNECTIONS:  # idle callers must not keep a probe out
            del self._exchanges[oldest := next(iter(self._exchanges))]
            oldest.cancel()
        task = asyncio.create_task(self._exchange(reader, writer))
        self._exchanges[task] = None
        task.add_done_callback(lambda _: self._exchanges.pop(task, None))
        task.add_done_callback(lambda _: writer.transport.abort())

    async def _exchange(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError, asyncio.LimitOverrunError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                request = _REQUEST.match(await reader.readuntil(b"\r\n\r\n"))
                status, text = self._answer(request[2]) if request else ("400 Bad Request", "")
                body = text.encode()
                head = (
                    f"HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8"
                    f"\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
                )
                writer.write(head.encode() + (body if request and request[1] == b"GET" else b""))
                writer.close()
                await writer.wait_closed()

    def _answer(self, path: bytes) -> tuple[str, str]:
        if path == b"/health":  # not a matter of quorum: restarting a member would not bring one
            return "200 OK", "alive\n"
        if path not in (b"/ready", b"/metrics"):
            return "404 Not Found", "there are /health, /ready and /metrics\n"
        try:
            if path == b"/metrics":
                return "200 OK", generate_latest(self._registry).decode()
            if (status := self._node.status()).ready:
                return "200 OK", "ready\n"
            problem = status.problem or "it is catching up"
        except Stopped:
            problem = "the node is starting"
        return "503 Service Unavailable", f"{printable(problem)}\n"


def _on_refusal(who: str, error: BaseException) -> None:
    log.debug("the HTTP port refused a connection from %s: %s", who, describe(error))
