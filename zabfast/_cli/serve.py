"""`zabfast serve`: a ZooKeeper-compatible server in the foreground."""

from pathlib import Path

import click

from zabfast._cli import PATH, printable
from zabfast._cli.foreground import log_level_option, run_in_foreground, start_logging
from zabfast.zookeeper import Server, ServerConfig, load

_ZOO_CFG = "Without one: a single server on 127.0.0.1:2181, with its data in ./zabfast-data."


@click.command()
@click.argument("zoo_cfg", metavar="[ZOO.CFG]", type=PATH, required=False, help=_ZOO_CFG)
@click.option("--check", is_flag=True, help="Read the file and those that it names, and stop.")
@log_level_option
def serve(zoo_cfg: Path | None, check: bool, log_level: str) -> None:
    """Serve ZooKeeper's clients until SIGTERM or Ctrl-C."""
    start_logging(log_level)
    config = ServerConfig.single() if zoo_cfg is None else load(zoo_cfg)
    if check:
        node = config.node
        part = "alone" if config.standalone else f"among {len(node.addresses)} servers"
        print(printable(f"{zoo_cfg or 'The default'} is sound: server {node.id}, {part}."))
        return
    run_in_foreground(Server(config))
