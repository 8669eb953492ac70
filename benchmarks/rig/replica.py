"""A replica process. It runs the jobs that its `Cluster` sends, each a function of the node."""

import asyncio
import inspect
import logging
import os
import sys
import time
from multiprocessing.connection import Connection
from typing import Any

PATIENCE = 120.0


async def outcome(result: Any) -> Any:
    """Lets one job serve both a `Node` and a `BlockingNode`."""
    return await result if inspect.isawaitable(result) else result


async def _next_job(control: Connection) -> Any:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(control.fileno(), readable.set)
    await readable.wait()
    loop.remove_reader(control.fileno())
    os.set_blocking(control.fileno(), True)  # uvloop changed that, and a long reply would fail
    return control.recv()


async def _serve(control: Connection, node: Any) -> None:
    began = time.monotonic()
    await outcome(node.start())
    try:
        await outcome(node.sync(PATIENCE))
        control.send(time.monotonic() - began)
        while job := await _next_job(control):
            control.send(await outcome(job(node)))
    finally:
        await outcome(node.close())


def _main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    control = Connection(int(sys.argv[1]))
    config, setup = control.recv()
    node = setup.node(config, setup.machine and setup.machine())
    with asyncio.Runner(loop_factory=setup.loop) as runner:
        runner.run(_serve(control, node))


if __name__ == "__main__":
    _main()
