"""`zabfast serve`: a ZooKeeper-compatible server in the foreground."""

from pathlib import Path
from typing import Annotated

import typer

from zabfast._cli import printable
from zabfast._cli.foreground import Level, LogLevel, run_in_foreground, start_logging
from zabfast.zookeeper import Server, ServerConfig, load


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
    log_level: LogLevel = Level.INFO,
) -> None:
    """Serve ZooKeeper's clients until SIGTERM or Ctrl-C."""
    start_logging(log_level)
    config = ServerConfig.single() if zoo_cfg is None else load(zoo_cfg)
    if check:
        node = config.node
        part = "alone" if config.standalone else f"among {len(node.addresses)} servers"
        print(printable(f"{zoo_cfg or 'The default'} is sound: server {node.id}, {part}."))
        return
    run_in_foreground(Server(config))
