"""The `zabfast` command."""

import typer

from zabfast._cli.serve import serve

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(serve)


@app.callback()
def _zabfast() -> None:
    """Fast, durable replication, and a ZooKeeper-compatible server."""


def main() -> None:
    app()
