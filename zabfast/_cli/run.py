"""`zabfast run`: one node in the foreground, for clients to use."""

import contextlib
import os
import pkgutil
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from zabfast._cli.foreground import Level, LogLevel, run_in_foreground, start_logging
from zabfast._cli.probes import Probes
from zabfast._environment import variable
from zabfast.config import Config
from zabfast.errors import ConfigError
from zabfast.machine import StateMachine
from zabfast.node import Node

_ALONE = {"id": "1", "data_dir": "zabfast-data"}
_ALONE_AT = "127.0.0.1:7001"


def _option(setting: str, metavar: str, meaning: str) -> Any:
    return typer.Option(metavar=metavar, help=f"{meaning} Or set {variable(setting)}.")


def run(
    machine: Annotated[
        str | None,
        typer.Argument(metavar="[MODULE:CLASS]", help="The state machine. Without one, a log."),
    ] = None,
    id: Annotated[int | None, _option("id", "ID", "This node's id.")] = None,
    data_dir: Annotated[Path | None, _option("data_dir", "DIR", "Its directory.")] = None,
    voters: Annotated[str | None, _option("voters", "1=HOST:PORT,...", "Every voter.")] = None,
    observers: Annotated[str | None, _option("observers", "4=HOST:PORT,...", "Observers.")] = None,
    listen: Annotated[str | None, _option("listen", "HOST:PORT", "Where to bind.")] = None,
    join: Annotated[bool, typer.Option("--join", help="This node is a newcomer.")] = False,
    http: Annotated[
        str | None,
        typer.Option(
            envvar="ZABFAST_HTTP", metavar="HOST:PORT", help="Serve /metrics, /health and /ready."
        ),
    ] = None,
    log_level: LogLevel = Level.INFO,
) -> None:
    """Host a node until SIGTERM or Ctrl-C. With no settings it is one voter on 127.0.0.1:7001."""
    start_logging(log_level)
    flags = {"id": id, "data_dir": data_dir, "voters": voters, "observers": observers}
    flags |= {"listen": listen, "join": join or None}
    environ = {name: value for name, value in os.environ.items() if value}
    environ |= {variable(name): str(value) for name, value in flags.items() if value is not None}
    if environ.keys().isdisjoint(map(variable, ("voters", "observers", "id", "join"))):
        environ = {variable(name): value for name, value in _ALONE.items()} | environ
        environ[variable("voters")] = f"1={environ.get(variable('listen'), _ALONE_AT)}"
    node: Node[Any] = Node(Config.from_env(environ), _make(machine) if machine else None)
    # The probes come first, so that a long recovery shows as alive but not ready.
    run_in_foreground(node, Probes(node, http) if http else contextlib.nullcontext())


def _make(name: str) -> StateMachine:
    module, _, attribute = name.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *attribute.split("."))):
        raise ConfigError(f"name the machine as MODULE:CLASS, such as app:Jobs, not {name!a}")
    sys.path.insert(0, os.getcwd())
    try:
        make = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise ConfigError(f"cannot load {name}: {error}") from None
    if not callable(make):
        raise ConfigError(f"{name} must be a class, or a function that makes a machine")
    try:
        machine: StateMachine = make()
    except TypeError as error:
        raise ConfigError(f"{name}() failed: {error}") from None
    if not isinstance(machine, StateMachine):
        raise ConfigError(f"{name}() gave {type(machine).__name__}, and not a StateMachine")
    return machine
