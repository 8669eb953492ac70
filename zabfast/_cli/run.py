"""`zabfast run`: one node in the foreground, for clients to use."""

import contextlib
import os
import pkgutil
import sys
from typing import Any

import click

from zabfast._cli import Decorator
from zabfast._cli.foreground import log_level_option, run_in_foreground, start_logging
from zabfast._cli.probes import Probes
from zabfast._environment import variable
from zabfast.config import Config
from zabfast.errors import ConfigError
from zabfast.machine import StateMachine
from zabfast.node import Node

_ALONE = {"id": "1", "data_dir": "zabfast-data"}
_ALONE_AT = "127.0.0.1:7001"
_MACHINE = "The state machine. Without one, a log."
_HTTP = "Serve /metrics, /health and /ready."


def _setting(name: str, meaning: str, **options: Any) -> Decorator:
    flag = "--" + name.replace("_", "-")
    return click.option(flag, help=f"{meaning} Or set {variable(name)}.", **options)


@click.command()
@click.argument("machine", metavar="[MODULE:CLASS]", required=False, help=_MACHINE)
@_setting("id", "This node's id.", metavar="ID", type=int)
@_setting("data_dir", "Its directory.", metavar="DIR")
@_setting("voters", "Every voter.", metavar="1=HOST:PORT,...")
@_setting("observers", "Observers.", metavar="4=HOST:PORT,...")
@_setting("listen", "Where to bind.", metavar="HOST:PORT")
@_setting("join", "This node is a newcomer.", is_flag=True, default=None)
@click.option("--http", metavar="HOST:PORT", envvar="ZABFAST_HTTP", show_envvar=True, help=_HTTP)
@log_level_option
def run(machine: str | None, http: str | None, log_level: str, **flags: object) -> None:
    """Host a node until SIGTERM or Ctrl-C. With no settings it is one voter on 127.0.0.1:7001."""
    start_logging(log_level)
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
