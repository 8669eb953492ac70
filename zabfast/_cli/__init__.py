"""The `zabfast` command. Each subcommand is the attribute of its own name in the module of it."""

import sys
from collections.abc import Callable
from importlib import import_module
from keyword import iskeyword
from pathlib import Path
from typing import Any

import click

from zabfast import __version__
from zabfast.errors import OutcomeUnknown, ZabError

FAILED, UNSETTLED, DEGRADED = 1, 3, 4  # exit statuses; Click has 2 for usage
INTERRUPTED = 130
PATH, FILE = click.Path(path_type=Path), click.Path(exists=True, dir_okay=False, path_type=Path)

Command = Callable[..., None]
Decorator = Callable[[Command], Command]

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


class _Commands(click.Group):
    def list_commands(self, context: click.Context) -> list[str]:
        return _COMMANDS  # in this order, where Click would sort them

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except KeyboardInterrupt:  # for which Click would exit with 1
            sys.exit(INTERRUPTED)


@click.group(cls=_Commands)
@click.version_option(__version__, message="zabfast %(version)s", help="Show the version.")
def _zabfast() -> None:
    """Fast, durable replication, and a ZooKeeper-compatible server."""


def main() -> None:
    # Only the command in use is imported, so that a server does not carry Rich in its memory.
    for name in [name for name in _COMMANDS if [name] == sys.argv[1:2]] or _COMMANDS:
        identifier = f"{name}_" if iskeyword(name) else name
        _zabfast.add_command(getattr(import_module(f"{__name__}.{identifier}"), identifier))
    try:
        _zabfast(prog_name="zabfast", show_default=True)
    except (ZabError, OSError) as error:
        print(f"zabfast: {printable(error)}", file=sys.stderr)
        sys.exit(UNSETTLED if isinstance(error, OutcomeUnknown) else FAILED)


def printable(value: object) -> str:
    """Its text, with nothing left in it that a terminal would act on."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(value))
