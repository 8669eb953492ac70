"""The arguments of every command that talks to a running node."""

import inspect
import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from zabfast._admin.client import Client
from zabfast._membership import MAX_ID
from zabfast._net.credentials import Credentials
from zabfast.config import Config, Tls
from zabfast.errors import ConfigError


def _file(name: str, meaning: str) -> Any:
    return typer.Option(
        envvar=f"ZABFAST_{name}", help=meaning, exists=True, dir_okay=False, metavar="FILE"
    )


def _connect(
    address: str,
    secret_file: Annotated[
        Path | None, _file("SECRET_FILE", "Holds the peers' secret. Or set ZABFAST_SECRET.")
    ] = None,
    cert: Annotated[
        Path | None, _file("CERT", "For TLS: a member's or an administrator's certificate.")
    ] = None,
    key: Annotated[Path | None, _file("KEY", "Its key, if not in the same file.")] = None,
    ca: Annotated[Path | None, _file("CA", "The peers' certificate authority.")] = None,
    timeout: Annotated[float, typer.Option(help="How long to wait.", metavar="SECONDS")] = 10,
) -> Client:
    if not timeout > 0:
        raise typer.BadParameter("must be above 0", param_hint="--timeout")
    if (cert or key or ca) and not (cert and ca):
        raise typer.BadParameter("TLS needs both --cert and --ca")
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


def remote(command: Callable[..., None]) -> Callable[..., None]:
    """Add `_connect`'s options to a command, and give it a `Client` for its first argument.

    That argument's annotation says how the address is shown in the help.
    """
    first, *own = inspect.signature(command).parameters.values()
    _, *shared = inspect.signature(_connect).parameters.values()
    address = first.replace(annotation=Annotated[str, *first.annotation.__metadata__])

    @wraps(command)
    def run(**given: Any) -> None:
        options = {each.name: given.pop(each.name) for each in shared}
        command(_connect(given.pop(first.name), **options), **given)

    parameters = [address, *own, *shared]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


Member = Annotated[
    Client,
    typer.Argument(
        metavar="ADDRESS", help="Any member's peer address, as HOST:PORT, or a server's zoo.cfg."
    ),
]
NodeId = Annotated[int, typer.Argument(metavar="ID", min=0, max=MAX_ID, help="The node's id.")]
