"""Clusters on real sockets, and the `zabfast` command, as an operator has them."""

import asyncio
import json
import os
import sys
from dataclasses import dataclass

import trustme
from support.machines import Record
from support.processes import Cluster

import zabfast
from zabfast._admin.client import Client
from zabfast._net.credentials import Credentials

COMMAND = [sys.executable, "-P", "-m", "zabfast"]


@dataclass
class Outcome:
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


async def launch(*args, env=None, prefix=(), **options):
    unwanted = {name for name in os.environ if "ZABFAST" in name} - {"ZABFAST_PLATFORM"}
    inherited = {name: value for name, value in os.environ.items() if name not in unwanted}
    return await asyncio.create_subprocess_exec(
        *prefix,
        *COMMAND,
        *map(str, args),
        env=inherited | {"COLUMNS": "200"} | (env or {}),
        **{"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE} | options,
    )


async def command(*args, exits=0, **options):
    """Run `zabfast`, which must exit as expected and without a traceback."""
    process = await launch(*args, **options)
    outcome = Outcome(*(each.decode() for each in await process.communicate()))
    assert process.returncode == exits and "Traceback" not in outcome.err, outcome
    return outcome


def fingerprint(directory):
    return {each.name: (each.stat().st_mtime_ns, each.read_bytes()) for each in directory.iterdir()}


class Authority:
    def __init__(self, directory):
        directory.mkdir()
        self._directory, self._ca = directory, trustme.CA()
        self._ca.cert_pem.write_to_path(directory / "ca.pem")

    def issue(self, name="127.0.0.1"):
        leaf, stem = self._ca.issue_cert(name), self._directory / name
        tls = zabfast.Tls(f"{stem}.crt", f"{stem}.key", self._directory / "ca.pem")
        leaf.cert_chain_pems[0].write_to_path(tls.cert)
        leaf.private_key_pem.write_to_path(tls.key)
        return tls


def local_cluster(root, **options):
    """Has no node until `found` or `start` makes one, which runs in this process by default."""
    return Cluster(root, voters=0, machine=Record, process=False, **options)


def client(cluster, id):
    """What the commands use, without the cost of starting one."""
    settings = cluster.settings
    return Client(cluster.at[id], Credentials(settings.get("secret"), settings.get("tls")), 60)
