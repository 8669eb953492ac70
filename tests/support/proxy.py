"""A loopback proxy in front of each node, which can cut the way from one node to another."""

import asyncio
import contextlib
import functools

import msgspec

from zabfast._net.handshake import Hello

_ENVELOPE_BYTES = 16  # of which the first four give the packet's size


class Network:
    """A cut holds data back, as TCP does, and delivers it late if the connection survives."""

    def __init__(self):
        self._servers = []
        self._connections = {}  # each one's task, and the nodes at its ends
        self._cuts = set()
        self._healed = asyncio.Event()

    async def expose(self, id, port, real_port):
        relay = functools.partial(self._relay, id, real_port)
        self._servers.append(await asyncio.start_server(relay, "127.0.0.1", port))

    def cut(self, sources, targets):
        """One way only."""
        self._cuts |= {(source, target) for source in sources for target in targets}

    def split(self, one_side, other_side):
        self.cut(one_side, other_side)
        self.cut(other_side, one_side)

    def heal(self):
        self._cuts.clear()
        self._healed.set()
        self._healed = asyncio.Event()

    def reset(self, id):
        """Break a node's connections, and lose what they carry."""
        for task, ends in self._connections.items():
            if id in ends:
                task.cancel()

    async def close(self):
        for server in self._servers:
            server.close()
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    async def _relay(self, listener, real_port, reader, writer):
        ends = self._connections[asyncio.current_task()] = {listener}
        with contextlib.ExitStack() as stack:
            stack.callback(self._connections.pop, asyncio.current_task())
            stack.callback(writer.transport.abort)
            try:
                hello = await reader.readexactly(4)
                hello += await reader.readexactly(int.from_bytes(hello, "little") - 4)
                dialler = msgspec.msgpack.decode(hello[_ENVELOPE_BYTES:], type=Hello).node
                ends.add(dialler)
                await self._passable(dialler, listener)
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", real_port)
                stack.callback(far_writer.transport.abort)
                far_writer.write(hello)
                async with asyncio.TaskGroup() as group:
                    group.create_task(self._pump(reader, far_writer, dialler, listener))
                    group.create_task(self._pump(far_reader, writer, listener, dialler))
            except* (OSError, EOFError, asyncio.CancelledError):
                pass

    async def _pump(self, reader, writer, source, target):
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                await self._passable(source, target)
                if writer.is_closing():
                    return
                writer.write(data)
                await writer.drain()
        await self._passable(source, target)  # news of the end cannot cross a cut either
        writer.close()

    async def _passable(self, source, target):
        while (source, target) in self._cuts:
            await self._healed.wait()
