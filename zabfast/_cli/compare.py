"""`zabfast compare`: whether two servers of ZooKeeper's protocol hold the same tree."""

import ssl
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from zabfast._address import split_address
from zabfast._cli import FAILED, FILE
from zabfast._cli.output import json_option, print_json, say
from zabfast.zookeeper.migration.client import Client
from zabfast.zookeeper.migration.comparison import Difference, compare_trees

_SHOWN_CHARACTERS = 200
_LOGINS = "Lines of USER:PASSWORD, for znodes that not everyone may read."


@click.command()
@click.argument("first", help="A client port, as HOST:PORT.")
@click.argument("second", help="Another.")
@click.option("--digest-file", type=FILE, help=_LOGINS)
@click.option("--ca", type=FILE, help="For TLS: the servers' certificate authority.")
@click.option("--cert", type=FILE, help="For TLS: a client's certificate.")
@click.option("--key", type=FILE, help="Its key, if not in the same file.")
@click.option("--timeout", default=10.0, metavar="SECONDS", help="How long to wait.")
@json_option
def compare(
    first: str,
    second: str,
    digest_file: Path | None,
    ca: Path | None,
    cert: Path | None,
    key: Path | None,
    timeout: float,
    as_json: bool,
) -> None:
    """Compare two servers' trees in every field. Exits with 1 unless they are equal."""
    if not 0 < timeout <= 86_400:
        raise click.BadParameter("must be above 0, and at most a day", param_hint="--timeout")
    if key and not cert:
        raise click.BadParameter("needs --cert", param_hint="--key")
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
        sys.exit(FAILED)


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
