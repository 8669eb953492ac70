"""`zabfast serve`: a ZooKeeper-compatible server in the foreground."""

import asyncio
import gc
import logging
import resource
import signal
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
import uvloop

from zabfast._cli import printable
from zabfast.zookeeper import Server, ServerConfig, load

log = logging.getLogger("zabfast.zookeeper")


class Level(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def serve(
    zoo_cfg: Annotated[
        Path | None,
        typer.Argument(
            help="Without one: a single server on 127.0.0.1:2181, with its data in ./zabfast-data.",
            metavar="[ZOO.CFG]",
        ),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Read the file and those that it names, and stop.")
    ] = False,
    log_level: Annotated[
        Level,
        typer.Option(envvar="ZABFAST_LOG_LEVEL", case_sensitive=False, help="The least to log."),
    ] = Level.INFO,
) -> None:
    """Serve ZooKeeper's clients until SIGTERM or Ctrl-C."""
    logging.basicConfig(level=log_level.name, format="%(asctime)s %(levelname)s %(message)s")
    config = ServerConfig.single() if zoo_cfg is None else load(zoo_cfg)
    if check:
        node = config.node
        part = "alone" if config.standalone else f"among {len(node.addresses)} servers"
        print(printable(f"{zoo_cfg or 'The default'} is sound: server {node.id}, {part}."))
        return
    # A connection takes a descriptor, and the usual soft limit is only 1,024.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    gc.freeze()  # full collections then skip all that the imports made
    uvloop.run(_run(config))


async def _run(config: ServerConfig) -> None:
    signalled = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    serving = asyncio.create_task(_serve(config))
    ends = serving, asyncio.create_task(signalled.wait())
    await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
    serving.cancel()  # also while it starts, which can mean a long wait for its own name
    with suppress(asyncio.CancelledError):
        await serving  # raises if the server halted by itself
    log.info("stopped")


async def _serve(config: ServerConfig) -> None:
    async with Server(config) as server:
        await server.wait_stopped()
