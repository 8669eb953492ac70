"""What the commands that run a server have in common."""

import asyncio
import gc
import logging
import resource
import signal
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from typing import Any, Protocol

import click
import uvloop

from zabfast._log import log

_MACOS_OPEN_MAX = 10_240  # its hard limit is infinite, which it may refuse as a soft one

log_level_option = click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    envvar="ZABFAST_LOG_LEVEL",
    show_envvar=True,
    help="The least to log.",
)


class Server(AbstractAsyncContextManager[Any], Protocol):
    async def wait_stopped(self) -> None: ...


def start_logging(level: str) -> None:
    logging.basicConfig(level=level.upper(), format="%(asctime)s %(levelname)s %(message)s")


def run_in_foreground(server: Server, *around: AbstractAsyncContextManager[Any]) -> None:
    """Until SIGTERM or Ctrl-C. It raises if the server halts by itself."""
    # A connection takes a descriptor, and the usual soft limit is only 1,024.
    least, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MACOS_OPEN_MAX if most == resource.RLIM_INFINITY else most
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(least, wanted), most))
    gc.freeze()  # full collections then skip all that the imports made
    uvloop.run(_run(server, around))


async def _run(server: Server, around: tuple[AbstractAsyncContextManager[Any], ...]) -> None:
    signalled = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    serving = asyncio.create_task(_serve(server, around))
    ends = serving, asyncio.create_task(signalled.wait())
    await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
    serving.cancel()  # also while it starts, which can mean a long wait for its own name
    with suppress(asyncio.CancelledError):
        await serving
    log.info("stopped")


async def _serve(server: Server, around: tuple[AbstractAsyncContextManager[Any], ...]) -> None:
    async with AsyncExitStack() as stack:
        for each in (*around, server):
            await stack.enter_async_context(each)
        await server.wait_stopped()
