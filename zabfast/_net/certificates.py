"""TLS contexts: from the user's files, or from a key that lives only as long as the process."""

import datetime
import ipaddress
import logging
import os
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from zabfast._tcp.names import is_ip
from zabfast._tcp.throttle import ThrottledLog
from zabfast.config import Tls
from zabfast.errors import ConfigError

log = logging.getLogger("zabfast")


class Contexts(NamedTuple):
    dialling: ssl.SSLContext
    listening: ssl.SSLContext
    members: frozenset[bytes] = frozenset()
    clients: frozenset[bytes] = frozenset()
    """With a CA for clients: the certificates of `ca` and of `client_ca`, in DER."""


class CertificateFiles:
    def __init__(self, tls: Tls) -> None:
        self._tls, self._log = tls, ThrottledLog(log)
        self._paths = [  # they must still be found after a change of directory
            each if os.path.isabs(each) else os.path.abspath(each)
            for each in (tls.cert, tls.key, tls.ca, tls.client_ca)
            if each is not None
        ]
        self._stamp, self._contexts = self._load()

    def current(self) -> Contexts:
        """Read again if the files have changed. Halfway through a renewal, the old ones serve."""
        try:
            if self._stamp != self._read_stamp():
                self._stamp, self._contexts = self._load()
                log.info("loaded the changed TLS files %s, %s and %s", *self._paths)
        except (OSError, ConfigError) as error:
            self._log.write(f"the TLS files that were loaded earlier stay in use: {error}")
        return self._contexts

    def signers(self, tls: ssl.SSLObject) -> tuple[bool, bool]:
        """Whether `ca` vouches for the dialler, and whether `client_ca` does.

        One may have signed the other, so for `ca` to count it must be the nearer of the two.
        """
        _, _, members, clients = self._contexts
        if self._tls.client_ca is None:
            return True, False
        # The method is public on SSLObject only from Python 3.13.
        verified = tls._sslobj.get_verified_chain()  # type: ignore[attr-defined]
        chain = [ssl.PEM_cert_to_DER_cert(each.public_bytes()) for each in verified]
        nearest = next((each for each in chain if each in members or each in clients), None)
        return nearest in members, not clients.isdisjoint(chain)

    def _read_stamp(self) -> list[tuple[int, ...]]:
        return [(each.st_ino, each.st_ctime_ns, each.st_size) for each in map(os.stat, self._paths)]

    def _load(self) -> tuple[list[tuple[int, ...]], Contexts]:
        cert, key, ca, *client_ca = self._paths
        contexts = Contexts(_context(ssl.PROTOCOL_TLS_CLIENT), _context(ssl.PROTOCOL_TLS_SERVER))
        try:
            stamp = self._read_stamp()  # first, so that a change meanwhile is seen next time
            for context in contexts.dialling, contexts.listening:
                context.verify_mode = ssl.CERT_REQUIRED
                context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # `ca` need not be a root
                context.load_cert_chain(cert, key, password="")
                context.load_verify_locations(ca)
        except OSError as error:
            raise ConfigError(
                f"cannot load {self._tls.cert}, {self._tls.key} and {self._tls.ca} as a PEM"
                f" certificate, its unencrypted key and a CA: {error}"
            ) from None
        for path in client_ca:
            try:
                contexts.listening.load_verify_locations(path)
                contexts = contexts._replace(members=_held_in(ca), clients=_held_in(path))
            except (OSError, ValueError) as error:
                raise ConfigError(f"cannot load {path} as a CA in PEM: {error}") from None
        return stamp, contexts


def _held_in(path: str | os.PathLike[str]) -> frozenset[bytes]:
    with open(path, encoding="latin-1") as file:
        found = re.findall(f"{ssl.PEM_HEADER}.*?{ssl.PEM_FOOTER}", file.read(), re.DOTALL)
    return frozenset(map(ssl.PEM_cert_to_DER_cert, found))


def names_in(certificate: dict[str, Any]) -> list[str]:
    """Its alternative names. As in OpenSSL, the common name counts if none is a DNS name."""
    names = [each for each in certificate.get("subjectAltName", ()) if isinstance(each[1], str)]
    if not any(kind == "DNS" for kind, _ in names):
        names += [
            each for part in certificate["subject"] for each in part if each[0] == "commonName"
        ]
    return [canonical(name) for _, name in names]


def canonical(name: str) -> str:
    name = name.strip().removesuffix(".").lower()
    return str(ipaddress.ip_address(name)) if is_ip(name) else name


def covers(names: list[str], host: str) -> bool:
    host = canonical(host)
    return host in names or (not is_ip(host) and f"*.{host.partition('.')[2]}" in names)


@cache
def unverifying_context() -> ssl.SSLContext:
    """Takes any certificate. The proofs of the secret cover it, and so expose a false one."""
    context = _context(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def self_signed() -> tuple[ssl.SSLContext, bytes]:
    """A listener's context with a new key, and its certificate in DER."""
    # Imported here, since only a node that has a secret and listens beyond loopback needs it.
    from cryptography import x509
    from cryptography.hazmat.primitives import serialization as formats
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key, name = Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=zabfast")
    valid = datetime.datetime(2000, 1, 1), datetime.datetime(9999, 12, 31)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *valid).sign(key, None)
    pem, context = formats.Encoding.PEM, _context(ssl.PROTOCOL_TLS_SERVER)
    private = key.private_bytes(pem, formats.PrivateFormat.PKCS8, formats.NoEncryption())
    with _as_file(certificate.public_bytes(pem)) as cert_file, _as_file(private) as key_file:
        context.load_cert_chain(cert_file, key_file)
    return context, certificate.public_bytes(formats.Encoding.DER)


@contextmanager
def _as_file(data: bytes) -> Iterator[str]:
    """`ssl` loads keys only by path. A pipe keeps this one off the disk."""
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "wb") as pipe:
            pipe.write(data)
        yield f"/dev/fd/{reading}"


def _context(side: int) -> ssl.SSLContext:
    context = ssl.SSLContext(side)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    if side == ssl.PROTOCOL_TLS_SERVER:
        context.num_tickets = 0  # nobody resumes a session
    return context
