"""The arguments of every command that talks to a running node."""

import inspect
import os
from functools import wraps
from pathlib import Path
from typing import Any

import click

from zabfast._admin.client import Client
from zabfast._cli import FILE, Command, Decorator
from zabfast._environment import variable
from zabfast._membership import MAX_ID
from zabfast._net.credentials import Credentials
from zabfast.config import Config, Tls
from zabfast.errors import ConfigError


def _connect(
    address: str,
    secret_file: Path | None,
    cert: Path | None,
    key: Path | None,
    ca: Path | None,
    timeout: float,
) -> Client:
    if not timeout > 0:
        raise click.BadParameter("must be above 0", param_hint="--timeout")
    if (cert or key or ca) and not (cert and ca):
        raise click.BadParameter("TLS needs both --cert and --ca")
    secret: str | bytes | None = os.environb.get(b"ZABFAST_SECRET")
    if secret_file and not (secret := secret_file.read_bytes().strip()):
        raise ConfigError(f"{secret_file} is empty")
    tls = Tls(cert, key or cert, ca) if cert and ca else None
    old_secret = None
    if address.endswith(".cfg") or os.path.isfile(address):
        address, config = _from_zoo_cfg(address)
        # The file knows better than the environment, and an option knows better than either.
        secret, tls = secret if secret_file else config.secret, tls or config.tls
        old_secret = config.old_secret
    return Client(address, Credentials(secret, tls, old_secret), timeout)


def _from_zoo_cfg(path: str) -> tuple[str, Config]:
    """Where to reach the server that runs from this file, and its engine's settings."""
    # Imported here, so that commands on a plain cluster do not load the server.
    from zabfast.zookeeper import load
    from zabfast.zookeeper.config.addresses import format_address, is_wildcard, split_address
    from zabfast.zookeeper.server import ADDRESS_FILE

    config = load(path, quiet=True).node
    host, port = split_address({**config.voters, **config.observers}[config.id])
    if not port:
        try:
            _, port = split_address(Path(config.data_dir, ADDRESS_FILE).read_text())
        except (OSError, ValueError):
            raise ConfigError(f"no server has run from {path}, as seen from here") from None
    if is_wildcard(host):
        named = [address for address in config.addresses.values() if address]
        if config.tls and named:
            return named[0], config  # the server's certificate would not name loopback
        host = "::1" if ":" in host else "127.0.0.1"
    return format_address(host, port), config


def remote(metavar: str, meaning: str) -> Decorator:
    """Gives a command an address and the options that go with it, as a `Client`."""

    def decorate(command: Command) -> Command:
        @click.argument("address", metavar=metavar, help=meaning)
        @_file_option("secret-file", "Holds the peers' secret. Or set ZABFAST_SECRET.")
        @_file_option("cert", "For TLS: a member's or an administrator's certificate.")
        @_file_option("key", "Its key, if not in the same file.")
        @_file_option("ca", "The peers' certificate authority.")
        @click.option("--timeout", default=10.0, metavar="SECONDS", help="How long to wait.")
        @wraps(command)
        def run(**given: Any) -> None:
            shared = {name: given.pop(name) for name in inspect.signature(_connect).parameters}
            command(_connect(**shared), **given)

        return run

    return decorate


def _file_option(name: str, meaning: str) -> Decorator:
    envvar = variable(name.replace("-", "_"))
    return click.option(f"--{name}", type=FILE, envvar=envvar, show_envvar=True, help=meaning)


member_argument = remote(
    "ADDRESS", "Any member's peer address, as HOST:PORT, or a server's zoo.cfg."
)
id_argument = click.argument("id", type=click.IntRange(0, MAX_ID), help="The node's id.")
