"""Network delay on loopback, with no privileges."""

import asyncio
import contextlib
import socket
import threading
import time
from collections.abc import Iterator
from functools import partial

from rig.figures import Bench, Figures, percentiles


async def _carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter, delay: float) -> None:
    """One direction of a connection. The sender's own window bounds what is held here."""
    held: asyncio.Queue[tuple[float, bytes] | None] = asyncio.Queue()

    async def receive() -> None:
        with contextlib.suppress(OSError):
            while data := await source.read(1 << 20):
                held.put_nowait((time.monotonic() + delay, data))
        held.put_nowait(None)

    async def deliver() -> None:
        with contextlib.closing(sink):
            while (packet := await held.get()) and not sink.is_closing():
                await asyncio.sleep(packet[0] - time.monotonic())
                sink.write(packet[1])

    await asyncio.gather(receive(), deliver())


async def _relay(
    port: int, delay: float, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(_carry(reader, far_writer, delay), _carry(far_reader, writer, delay))


@contextlib.contextmanager
def delaying(ports: list[int], delay: float) -> Iterator[list[int]]:
    """A port for each of `ports` that leads to it, `delay` seconds away in each direction."""
    doors = [socket.create_server(("127.0.0.1", 0)) for _ in ports]
    stop = threading.Event()

    async def serve() -> None:
        with contextlib.ExitStack() as servers:
            for door, port in zip(doors, ports, strict=True):
                server = await asyncio.start_server(partial(_relay, port, delay), sock=door)
                servers.callback(server.close)
            await asyncio.to_thread(stop.wait)

    for door in doors:
        door.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # inherited on accept
    thread = threading.Thread(target=asyncio.run, args=[serve()])
    thread.start()
    try:
        yield [door.getsockname()[1] for door in doors]
    finally:
        stop.set()
        thread.join()


def round_trip(bench: Bench, delay: float, trips: int = 15) -> Figures:
    """A byte through the proxy and back."""
    times = []
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        delaying([listener.getsockname()[1]], delay) as [port],
        socket.create_connection(("127.0.0.1", port)) as near,
        listener.accept()[0] as far,
    ):
        for _ in range(trips):
            began = time.monotonic()
            near.sendall(b"x")
            far.sendall(far.recv(1))
            near.recv(1)
            times.append(time.monotonic() - began)
    return percentiles(times)
