"""Who may do what. A connection has one purpose, which each of its credentials must allow.

What TLS needs is imported at its first use, so a process that encrypts nothing does not load it.
"""

import enum
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

from zabfast.config import Config, Tls, forms_of
from zabfast.errors import ProtocolError

if TYPE_CHECKING:
    from zabfast._net.certificates import CertificateFiles
    from zabfast._net.tls import Context, Session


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
        self.shown = forms_of(secret, old_secret) or [b""]
        """The secrets that we prove when we dial."""
        self.accepted = dict.fromkeys(self.shown, MEMBER)
        """The secrets that a dialler may prove, and what each allows."""
        self.files: CertificateFiles | None = None
        if tls:
            from zabfast._net import certificates

            self.files = certificates.CertificateFiles(tls)
        self.is_empty = not (secret or tls)
        self._admins = tuple(tls.admins) if tls else ()
        self._spell = spell

    @classmethod
    def of(cls, config: Config) -> Self:
        credentials = cls(config.secret, config.tls, config.old_secret, config.spell)
        credentials.accepted |= dict.fromkeys(forms_of(config.client_secret), CLIENT)
        return credentials

    @cached_property
    def self_signed(self) -> tuple["Context", bytes]:
        from zabfast._net import certificates

        return certificates.self_signed()

    @property
    def unverifying(self) -> "Context":
        from zabfast._net import certificates

        return certificates.unverifying_context()

    def check_user(self, far: FarEnd) -> None:
        """With no credentials, being the node's own user is what makes a member."""
        if self.is_empty and not (far.is_loopback and far.is_own_user()):
            raise ProtocolError(
                "the two ends are not run by one user of one machine: run them so,"
                f" or set {self._spell('secret')} on every node"
            )

    def check_certificate(
        self, tls: "Session", purpose: Purpose, member_hosts: Iterable[str]
    ) -> None:
        """The CA has signed it, but a CA may sign for a whole company."""
        from zabfast._net import subject

        assert self.files is not None
        names, (by_ca, by_client_ca) = subject.names_in(tls.certificate()), self.files.signers(tls)
        rights = CLIENT if by_client_ca else Rights()
        if not by_ca:
            if purpose not in rights:
                raise ProtocolError(
                    f"a client's certificate does not allow a connection as {purpose}"
                )
        elif any(subject.covers(names, host) for host in member_hosts):
            rights = MEMBER
        elif any(subject.canonical(each) in names for each in self._admins):
            rights = ADMINISTRATOR
        if purpose not in rights:
            other = "" if purpose is Purpose.PEER else f" or one in {self._spell('tls.admins')}"
            if purpose is Purpose.CLIENT:
                other += f", or come from {self._spell('tls.client_ca')}"
            raise ProtocolError(
                f"the dialler's certificate must name a member's host{other},"
                f" but names {ascii(', '.join(names))[:80]}"
            )
