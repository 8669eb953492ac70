"""Clusters on real sockets, and the `zabfast` command, as an operator has them."""

import asyncio
import json
import os
import sys
from contextlib import AsyncExitStack
from dataclasses import dataclass

import trustme
from support.ensemble import free_ports
from support.member import Member, start_process
from support.waiting import until

import zabfast
from zabfast._admin.client import Client
from zabfast._net.handshake import Credentials

COMMAND = [sys.executable, "-P", "-m", "zabfast"]


@dataclass
class Outcome:
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


async def launch(*args, env=None, prefix=(), **options):
    inherited = {name: value for name, value in os.environ.items() if "ZABFAST" not in name}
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


class Cluster(AsyncExitStack):
    """Has addresses for nodes 1 to 6. `cluster[id]` is the member last started with that id."""

    def __init__(self, root, host="127.0.0.1", **settings):
        super().__init__()
        self.root, self._settings, self._members = root, settings, {}
        self.at = {id: f"{host}:{port}" for id, port in enumerate(free_ports(6), 1)}

    def __getitem__(self, id):
        return self._members[id]

    def addresses(self, ids):
        return {id: self.at[id] for id in ids}

    async def found(self, *ids, **settings):
        for id in ids:
            await self.start(id, ids, **settings)
        for id in ids:
            await self[id].entries()
        # Until then, a founder that came late has no vote.
        for member in (self[id] for id in ids if isinstance(self[id], Member)):
            await until(lambda member=member: _is_settled(member.node.status()))

    async def start(self, id, voters, process=False, **settings):
        """A node that is not among the `voters` starts as a newcomer."""
        usual = {"id": id, "data_dir": str(self.root / str(id)), "voters": self.addresses(voters)}
        if id not in voters:
            usual |= {"join": True, "observers": self.addresses([id])}
        settings = usual | self._settings | settings
        if process:
            member = await start_process(**settings)
            self.push_async_callback(member.kill)
        else:
            member = Member(**settings)
            self.push_async_callback(member.close)
            await member.node.start()
        self._members[id] = member
        return member

    def client(self, id):
        """What the commands use, without the cost of starting one."""
        settings = self._settings
        return Client(self.at[id], Credentials(settings.get("secret"), settings.get("tls")), 60)

    async def leader(self, seen_by):
        return await until(lambda: self[seen_by].node.status().leader)


def _is_settled(status):
    return not status.problem and not any(peer.problem for peer in status.peers.values())
