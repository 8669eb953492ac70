"""Who may do what. A connection has one purpose, which each of its credentials must allow."""

import enum
import ssl
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple, Self

from zabfast._net.certificates import CertificateFiles, canonical, covers, names_in, self_signed
from zabfast.config import Config, Tls
from zabfast.errors import ProtocolError


class Purpose(enum.StrEnum):
    PEER = "peer"
    ADMIN = "admin"
    CLIENT = "client"


Rights = frozenset[Purpose]
MEMBER: Rights = frozenset(Purpose)
ADMINISTRATOR: Rights = MEMBER - {Purpose.PEER}
CLIENT: Rights = frozenset({Purpose.CLIENT})


class FarEnd(NamedTuple):
    """What the network says of the other end of a connection."""

    is_loopback: bool
    is_own_user: Callable[[], bool]


class Credentials:
    def __init__(
        self,
        secret: str | bytes | None,
        tls: Tls | None,
        old_secret: str | bytes | None = None,
        spell: Callable[[str], str] = str,
    ) -> None:
        given = [each.encode() if isinstance(each, str) else each for each in (secret, old_secret)]
        self.shown = [each for each in given if each] or [b""]
        """The secrets that we prove when we dial."""
        self.accepted = dict.fromkeys(self.shown, MEMBER)
        """The secrets that a dialler may prove, and what each allows."""
        self.files = CertificateFiles(tls) if tls else None
        self.is_empty = not (secret or tls)
        self._admins = {canonical(name) for name in tls.admins} if tls else set()
        self._spell = spell

    @classmethod
    def of(cls, config: Config) -> Self:
        credentials = cls(config.secret, config.tls, config.old_secret, config.spell)
        if secret := config.client_secret:
            credentials.accepted[secret.encode() if isinstance(secret, str) else secret] = CLIENT
        return credentials

    @cached_property
    def self_signed(self) -> tuple[ssl.SSLContext, bytes]:
        return self_signed()

    def check_user(self, far: FarEnd) -> None:
        """With no credentials, being the node's own user is what makes a member."""
        if self.is_empty and not (far.is_loopback and far.is_own_user()):
            raise ProtocolError(
                "the two ends are not run by one user of one machine: run them so,"
                f" or set {self._spell('secret')} on every node"
            )

    def check_certificate(
        self, tls: ssl.SSLObject, purpose: Purpose, member_hosts: Iterable[str]
    ) -> None:
        """The CA has signed it, but a CA may sign for a whole company."""
        assert self.files is not None
        names, (by_ca, by_client_ca) = names_in(tls.getpeercert() or {}), self.files.signers(tls)
        rights = CLIENT if by_client_ca else Rights()
        if not by_ca:
            if purpose not in rights:
                raise ProtocolError(
                    f"a client's certificate does not allow a connection as {purpose}"
                )
        elif any(covers(names, host) for host in member_hosts):
            rights = MEMBER
        elif self._admins.intersection(names):
            rights = ADMINISTRATOR
        if purpose not in rights:
            other = "" if purpose is Purpose.PEER else f" or one in {self._spell('tls.admins')}"
            if purpose is Purpose.CLIENT:
                other += f", or come from {self._spell('tls.client_ca')}"
            raise ProtocolError(
                f"the dialler's certificate must name a member's host{other},"
                f" but names {ascii(', '.join(names))[:80]}"
            )
