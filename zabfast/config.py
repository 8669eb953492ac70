"""A node's settings, checked when they are made."""

import math
import os
from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Self

from zabfast._address import is_wildcard, split_address
from zabfast._environment import SECRETS, read_settings, variable
from zabfast._membership import FORMAT, MAX_MEMBERS, Membership, check_id
from zabfast._native.broadcast.quorum import MAX_VOTERS
from zabfast.errors import ConfigError


@dataclass(frozen=True)
class Tls:
    """Mutual TLS from PEM files, which are read again when they change.

    A node's certificate is signed by `ca`, and names the host that others dial it by.
    """

    cert: str | os.PathLike[str]
    key: str | os.PathLike[str]
    ca: str | os.PathLike[str]
    _: KW_ONLY
    admins: Collection[str] = ()
    """A certificate that bears one of these names may run commands, as a member's may."""
    client_ca: str | os.PathLike[str] | None = None
    """A certificate from this authority makes a client and nothing more, whatever it names."""

    def __post_init__(self) -> None:
        names = self.admins
        is_list = isinstance(names, Collection) and not isinstance(names, str)
        if not is_list or not all(name and isinstance(name, str) for name in names):
            raise ConfigError(f'admins must be a list of names, as ["ops.example"], not {names!r}')
        object.__setattr__(self, "admins", tuple(names))


@dataclass(frozen=True)
class Config:
    """Once a cluster exists, its stored membership rules ids and roles.

    A voter that is listed here, and that the cluster has never known, is admitted. An address given
    here always overrides the stored one.
    """

    id: int
    data_dir: str | os.PathLike[str]
    voters: Mapping[int, str]
    _: KW_ONLY
    observers: Mapping[int, str] = field(default_factory=dict)
    listen: str | None = None
    """Where to bind, if not at this node's address in `voters` or `observers`."""
    secret: str | bytes | None = field(default=None, repr=False)
    old_secret: str | bytes | None = field(default=None, repr=False)
    """Serves as well as `secret`, while the nodes change from one to the other."""
    client_secret: str | bytes | None = field(default=None, repr=False)
    """Admits clients, who cannot administer the cluster or pass for a member."""
    tls: Tls | None = None
    join: bool = False
    """This node is a newcomer, and must never help to found a cluster."""
    timeout: float = 1.0
    """Seconds of silence before a peer counts as down."""
    call_timeout: float = 10.0
    """The default of every `timeout=` argument."""
    backlog_bytes: int = 64 << 20
    """Calls are refused while this node's unfinished ones take this much."""
    snapshot_bytes: int = 64 << 20
    """The least log between snapshots. Larger state waits for as much log as its own size."""
    skip_entries: Collection[int] = ()
    """Zxids that the machine is not given, because they halt it. Give all nodes the same."""
    spellings: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    """For a program with a config file of its own: what its users call each of these settings."""

    def __post_init__(self) -> None:
        self._check_members()
        if self.listen is not None:
            split_address(self.listen)
        if not isinstance(self.data_dir, str | os.PathLike) or not os.fspath(self.data_dir):
            raise ConfigError(f"data_dir must name a directory, not {self.data_dir!r}")
        for name in SECRETS:
            value = getattr(self, name)
            if value is not None and not (value and isinstance(value, str | bytes)):
                raise ConfigError(f"{self.spell(name)} must be text or bytes, and not empty")
            if value and not self.secret:
                raise ConfigError(f"{self.spell(name)} needs {self.spell('secret')} beside it")
        if {*forms_of(self.client_secret)} & {*forms_of(self.secret, self.old_secret)}:
            raise ConfigError(
                f"{self.spell('client_secret')} must differ from the members' secrets"
            )
        if self.tls is not None and not isinstance(self.tls, Tls):
            raise ConfigError(f"tls must be a Tls(cert, key, ca), not {self.tls!r}")
        skipped = self.skip_entries
        if not isinstance(skipped, Collection) or any(type(each) is not int for each in skipped):
            raise ConfigError(f"skip_entries must be a list of zxids, not {skipped!r}")
        for name, kind, least, most in (
            ("timeout", float, 0.01, 3600),
            ("call_timeout", float, 0.001, math.inf),
            ("backlog_bytes", int, 1, 1 << 40),
            ("snapshot_bytes", int, 1024, 1 << 40),
        ):
            value = getattr(self, name)
            if not isinstance(value, int | kind) or not least <= value <= most:
                raise ConfigError(
                    f"{self.spell(name)} must be from {least} to {most}, not {value!r}"
                )

    @classmethod
    def from_env(cls, environ: Mapping[str, str] | None = None) -> Self:
        """Each setting from `ZABFAST_` and its name. A secret may come from `..._FILE`."""
        types = {it.name: it.type for it in fields(cls) if it.name not in ("tls", "spellings")}
        settings, tls = read_settings(types, os.environ if environ is None else environ)
        if missing := [name for name in ("id", "data_dir", "voters") if name not in settings]:
            raise ConfigError(f"set {' and '.join(map(variable, missing))}")
        if tls and not tls.keys() >= {"cert", "ca"}:
            raise ConfigError(f"TLS needs both {variable('cert')} and {variable('ca')}")
        spellings = {name: variable(name) for name in types} | {"tls": variable("cert")}
        spellings |= {f"tls.{each.name}": variable(each.name) for each in fields(Tls)}
        files = Tls(**{"key": tls["cert"], **tls}) if tls else None
        return cls(**settings, tls=files, spellings=spellings)

    def spell(self, setting: str) -> str:
        """A setting's name for a message, as this node's user writes it."""
        return self.spellings.get(setting, setting)

    @property
    def addresses(self) -> dict[int, str]:
        """Each member's address, or "" in place of a wildcard."""
        members = {**self.voters, **self.observers}
        return {id: "" if is_wildcard(address) else address for id, address in members.items()}

    @property
    def membership(self) -> Membership:
        addresses = self.addresses
        return Membership(
            {id: addresses[id] for id in self.voters},
            {id: addresses[id] for id in self.observers},
            format=FORMAT,
        )

    @property
    def bind_address(self) -> str:
        return self.listen or {**self.voters, **self.observers}[self.id]

    def _check_members(self) -> None:
        if not isinstance(self.voters, Mapping) or not isinstance(self.observers, Mapping):
            raise ConfigError('voters and observers map ids to addresses: {1: "127.0.0.1:7001"}')
        if not 1 <= len(self.voters) <= MAX_VOTERS:
            raise ConfigError(f"voters must list 1 to {MAX_VOTERS} nodes, not {len(self.voters)}")
        if both := self.voters.keys() & self.observers.keys():
            raise ConfigError(f"node {min(both)} is listed as both a voter and an observer")
        addresses = self.addresses
        if len(addresses) > MAX_MEMBERS:
            raise ConfigError(f"a cluster has at most {MAX_MEMBERS} members")
        owners: dict[str, int] = {}
        for id, address in addresses.items():
            check_id(id)
            if address and owners.setdefault(address, id) != id:
                raise ConfigError(f"nodes {owners[address]} and {id} have one address, {address}")
        if len(addresses) > 1:
            for id, address in {**self.voters, **self.observers}.items():
                if not split_address(address)[1]:
                    raise ConfigError(f"node {id} needs a real port, or its peers cannot find it")
        check_id(self.id)
        if self.id not in addresses:
            raise ConfigError(f"id {self.id} is not listed: add it to voters or observers")
        if self.join and self.id in self.voters:
            raise ConfigError("with join=True, list this node in observers; promote it later")


def forms_of(*secrets: str | bytes | None) -> list[bytes]:
    """Each as given, and without white space around it, which is how commands read a file."""
    given = [each.encode() if isinstance(each, str) else each for each in secrets if each]
    return [form for form in dict.fromkeys([*given, *map(bytes.strip, given)]) if form]
