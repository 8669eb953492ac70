"""`zabfast compare`: whether two servers of ZooKeeper's protocol hold the same tree."""

import ssl
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from zabfast._address import split_address
from zabfast._cli import FAILED
from zabfast._cli.output import AsJson, print_json, say
from zabfast.zookeeper.migration.client import Client
from zabfast.zookeeper.migration.comparison import Difference, compare_trees

_SHOWN_CHARACTERS = 200


def _server(name: str) -> Any:
    return typer.Argument(metavar=name, help="A client port, as HOST:PORT.")


def _file(meaning: str) -> Any:
    return typer.Option(help=meaning, exists=True, dir_okay=False, metavar="FILE")


def compare(
    first: Annotated[str, _server("FIRST")],
    second: Annotated[str, _server("SECOND")],
    digest_file: Annotated[
        Path | None, _file("Lines of USER:PASSWORD, for znodes that not everyone may read.")
    ] = None,
    ca: Annotated[Path | None, _file("For TLS: the servers' certificate authority.")] = None,
    cert: Annotated[Path | None, _file("For TLS: a client's certificate.")] = None,
    key: Annotated[Path | None, _file("Its key, if not in the same file.")] = None,
    timeout: Annotated[float, typer.Option(help="How long to wait.", metavar="SECONDS")] = 10,
    as_json: AsJson = False,
) -> None:
    """Compare two servers' trees in every field. Exits with 1 unless they are equal."""
    if not 0 < timeout <= 86_400:
        raise typer.BadParameter("must be above 0, and at most a day", param_hint="--timeout")
    if key and not cert:
        raise typer.BadParameter("needs --cert", param_hint="--key")
    tls = ssl.create_default_context(cafile=ca) if ca or cert else None
    if tls and cert:
        tls.load_cert_chain(cert, key)
    logins = [line for line in digest_file.read_bytes().splitlines() if line] if digest_file else []
    compared = unequal = 0
    with (
        closing(Client(split_address(first), timeout, logins, tls)) as one,
        closing(Client(split_address(second), timeout, logins, tls)) as other,
    ):
        for differences in compare_trees(one, other):
            compared += 1
            unequal += bool(differences)
            for difference in differences:
                if as_json:
                    print_json(_as_json(difference))
                else:
                    say(_in_words(difference, first, second))
    if as_json:
        print_json({"compared": compared, "unequal": unequal})
    elif unequal:
        say(f"{unequal:,} of {compared:,} znodes differ or could not be read.")
    else:
        say(f"The trees are equal: {compared:,} znodes.")
    if unequal:
        raise typer.Exit(FAILED)


def _text(value: bytes | None) -> str:
    return (value or b"").decode(errors="backslashreplace")


def _acl(entries: Any) -> list[str]:
    """As zkCli writes it."""
    return [
        f"{_text(scheme)}:{_text(name)}:"
        + "".join(letter for bit, letter in enumerate("rwcda") if permissions >> bit & 1)
        for permissions, scheme, name in entries
    ]


def _in_words(difference: Difference, first: str, second: str) -> str:
    path, field, *values = difference
    if field == "exists":
        lacking = [name for name, has in zip((first, second), values, strict=True) if not has]
        return f"{_text(path)}: missing from {' and '.join(lacking)}"
    if field == "readable":
        return f"{_text(path)}: its ACL forbids reading. Name a superuser in --digest-file"
    one, other = (_shortened(repr(_acl(each) if field == "acl" else each)) for each in values)
    return f"{_text(path)}: {field} is {one} on {first}, and {other} on {second}"


def _shortened(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "..."


def _as_json(difference: Difference) -> dict[str, object]:
    path, field, *values = difference
    first, second = (_acl(each) if field == "acl" else each for each in values)
    return {"path": _text(path), "field": field, "first": first, "second": second}
