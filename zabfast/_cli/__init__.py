"""The `zabfast` command. Each subcommand is the attribute of its own name in the module of it."""

import sys
from importlib import import_module
from keyword import iskeyword
from typing import Annotated

import typer

from zabfast import __version__
from zabfast.errors import OutcomeUnknown, ZabError

FAILED, UNSETTLED, DEGRADED = 1, 3, 4  # exit statuses; Typer has 2 for usage and 130 for Ctrl-C

_COMMANDS = [
    "demo",
    "run",
    "serve",
    "init",
    "import",
    "compare",
    "status",
    "members",
    "transfer",
    "backup",
    "restore",
    "recover",
    "verify",
    "dump",
]


def main() -> None:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_zabfast)
    # Only the command in use is imported, so that a server does not carry Rich in its memory.
    for name in [name for name in _COMMANDS if [name] == sys.argv[1:2]] or _COMMANDS:
        identifier = f"{name}_" if iskeyword(name) else name
        command = getattr(import_module(f"{__name__}.{identifier}"), identifier)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    try:
        app(prog_name="zabfast")
    except (ZabError, OSError) as error:
        print(f"zabfast: {printable(error)}", file=sys.stderr)
        sys.exit(UNSETTLED if isinstance(error, OutcomeUnknown) else FAILED)


def printable(value: object) -> str:
    """Its text, with nothing left in it that a terminal would act on."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(value))


def _show_version(wanted: bool) -> None:
    if wanted:
        print("zabfast", __version__)
        raise typer.Exit


def _zabfast(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Fast, durable replication, and a ZooKeeper-compatible server."""
