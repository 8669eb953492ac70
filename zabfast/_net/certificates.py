"""TLS contexts: from the user's files, or from a key that lives only as long as the process."""

import datetime
import os
import re
import ssl
from functools import cache
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding
from OpenSSL import SSL, crypto

from zabfast._log import log
from zabfast._net.tls import Context, Session, reason_for
from zabfast._tcp.throttle import ThrottledLog
from zabfast.config import Tls
from zabfast.errors import ConfigError

_Path = str | os.PathLike[str]


class Contexts(NamedTuple):
    dialling: Context
    listening: Context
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

    def signers(self, tls: Session) -> tuple[bool, bool]:
        """Whether `ca` vouches for the dialler, and whether `client_ca` does.

        One may have signed the other, so for `ca` to count it must be the nearer of the two.
        """
        _, _, members, clients = self._contexts
        if self._tls.client_ca is None:
            return True, False
        chain = tls.verified_chain()
        nearest = next((each for each in chain if each in members or each in clients), None)
        return nearest in members, not clients.isdisjoint(chain)

    def _read_stamp(self) -> list[tuple[int, ...]]:
        return [(each.st_ino, each.st_ctime_ns, each.st_size) for each in map(os.stat, self._paths)]

    def _load(self) -> tuple[list[tuple[int, ...]], Contexts]:
        cert, key, ca, *client_ca = self._paths
        contexts = Contexts(Context(listening=False), Context(listening=True))
        try:
            stamp = self._read_stamp()  # first, so that a change meanwhile is seen next time
            for context in contexts.dialling, contexts.listening:
                _load_into(context, cert, key, ca)
        except (OSError, ValueError, SSL.Error) as error:
            raise ConfigError(
                f"cannot load {self._tls.cert}, {self._tls.key} and {self._tls.ca} as a PEM"
                f" certificate, its unencrypted key and a CA: {_describe(error)}"
            ) from None
        for path in client_ca:
            try:
                contexts.listening.load_verify_locations(path)
                contexts = contexts._replace(members=_held_in(ca), clients=_held_in(path))
            except (OSError, ValueError, SSL.Error) as error:
                raise ConfigError(
                    f"cannot load {path} as a CA in PEM: {_describe(error)}"
                ) from None
        return stamp, contexts


def _load_into(context: Context, cert: _Path, key: _Path, ca: _Path) -> None:
    context.set_verify(SSL.VERIFY_PEER | SSL.VERIFY_FAIL_IF_NO_PEER_CERT)
    with open(key, "rb") as file:
        if re.search(b"-BEGIN ENCRYPTED|Proc-Type: 4,ENCRYPTED", file.read()):
            raise ValueError("the key is encrypted")  # OpenSSL would ask at the terminal
    context.use_certificate_chain_file(cert)
    context.use_privatekey_file(key)
    context.check_privatekey()
    context.load_verify_locations(ca)
    store = context.get_cert_store()
    assert store is not None
    store.set_flags(crypto.X509StoreFlags.PARTIAL_CHAIN)  # `ca` need not be a root


def _describe(error: Exception) -> str:
    return reason_for(error) if isinstance(error, SSL.Error) else str(error)


def _held_in(path: _Path) -> frozenset[bytes]:
    with open(path, encoding="latin-1") as file:
        found = re.findall(f"{ssl.PEM_HEADER}.*?{ssl.PEM_FOOTER}", file.read(), re.DOTALL)
    return frozenset(map(ssl.PEM_cert_to_DER_cert, found))


@cache
def unverifying_context() -> Context:
    """Takes any certificate. The proofs of the secret cover it, and so expose a false one."""
    return Context(listening=False)


def self_signed() -> tuple[Context, bytes]:
    """A listener's context with a new key, and its certificate in DER."""
    key, name = Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=zabfast")
    valid = datetime.datetime(2000, 1, 1), datetime.datetime(9999, 12, 31)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *valid).sign(key, None)
    context = Context(listening=True)
    context.use_certificate(certificate)
    context.use_privatekey(key)
    return context, certificate.public_bytes(Encoding.DER)
