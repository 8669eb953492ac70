"""TLS 1.3, by the OpenSSL inside `cryptography`.

The one behind `ssl` is often too old to use the CPU's widest AES instructions, and `ssl` costs a
Python call for each record. This one is slow to import, so only what needs TLS imports this module.
"""

import ipaddress
from collections.abc import Callable
from functools import partial

from cryptography.hazmat.bindings.openssl.binding import Binding
from OpenSSL import SSL, crypto

from zabfast._native.wire.inbox import Inbox
from zabfast._native.wire.records import Records
from zabfast._net.subject import covers, names_in
from zabfast._tcp.names import is_ip
from zabfast.errors import ProtocolError

Send = Callable[[bytearray | memoryview], object]

_ffi, _lib = Binding.ffi, Binding.lib

# The fastest first. It is as strong as the keys that are exchanged and signed with.
_SUITES = b"TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256"
# From 4.1, OpenSSL looks at a common name only if told always to. That holds it to a CA's name
# constraints, but lets it match beside DNS names, which `shake_hands` then rules out.
_HOST_FLAGS = _lib.X509_CHECK_FLAG_ALWAYS_CHECK_SUBJECT | _lib.X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS
_NOT_TLS = (
    "wrong version number",
    "http request",
    "record layer failure",
    "packet length too long",
)


class Context(SSL.Context):
    def __init__(self, *, listening: bool) -> None:
        super().__init__(SSL.TLS_METHOD)
        self.listening = listening
        self.set_min_proto_version(SSL.TLS1_3_VERSION)
        self.set_cipher_list(b"DEFAULT:@SECLEVEL=2")  # no weak keys or hashes in certificates
        self.set_tls13_ciphersuites(_SUITES)
        self.set_options(SSL.OP_NO_TICKET)  # with no cache either, no session can be resumed
        self.set_session_cache_mode(SSL.SESS_CACHE_OFF)

    def begin(self, host: str | None, inbox: Inbox, send: Send) -> "Session":
        return Session(self, host, inbox, send)


class Session:
    """The other end's certificate must name `host`, if one is given."""

    def __init__(self, context: Context, host: str | None, inbox: Inbox, send: Send) -> None:
        self.connection = connection = SSL.Connection(context)
        self.records = Records(connection, inbox, send, partial(_explain, connection))
        self._mismatch = f"its certificate is not accepted: it is not valid for {host!r}"
        self._name = host.encode("idna") if host is not None and not is_ip(host) else None
        if context.listening:
            connection.set_accept_state()
        else:
            connection.set_connect_state()
        # pyOpenSSL has no calls for these checks.
        checks = _lib.SSL_get0_param(connection._ssl)
        _lib.X509_VERIFY_PARAM_set_hostflags(checks, _HOST_FLAGS)
        if host is None:
            return
        if self._name is None:
            packed = ipaddress.ip_address(host).packed
            is_set = _lib.X509_VERIFY_PARAM_set1_ip(checks, packed, len(packed))
        else:
            connection.set_tlsext_host_name(self._name)
            is_set = _lib.X509_VERIFY_PARAM_set1_host(checks, self._name, len(self._name))
        if not is_set:
            _lib.ERR_clear_error()
            raise ProtocolError(f"no certificate can name {host!r}")

    def shake_hands(self) -> bool:
        try:
            self.connection.do_handshake()
        except SSL.WantReadError:
            return False
        except SSL.Error as error:
            failure = _translate(self.connection, error)
            if reason_for(error) in _NOT_TLS:  # after the handshake, they mean damage
                failure = ProtocolError("it does not speak TLS")
            elif str(failure).endswith(("hostname mismatch", "IP address mismatch")):
                failure = ProtocolError(self._mismatch)
            self.records.failure = failure
            raise failure from None
        finally:
            self.records.flush()  # after a failure, the alert that tells the other end why
        if self._name and not covers(names_in(self.certificate()), self._name.decode()):
            raise ProtocolError(self._mismatch)
        return True

    def certificate(self) -> bytes:
        """The other end's, in DER."""
        found = self.connection.get_peer_certificate()
        return _der(found) if found else b""

    def verified_chain(self) -> list[bytes]:
        return [_der(each) for each in self.connection.get_verified_chain() or ()]


def reason_for(error: SSL.Error) -> str:
    """The first in OpenSSL's queue, which is the nearest to the cause."""
    queue = error.args[0] if error.args and isinstance(error.args[0], list) else []
    return next((reason for _, _, reason in queue if reason), "error")


def _der(certificate: crypto.X509) -> bytes:
    return crypto.dump_certificate(crypto.FILETYPE_ASN1, certificate)


def _explain(connection: SSL.Connection, result: int) -> ProtocolError:
    try:
        connection._raise_ssl_error(connection._ssl, result)
    except SSL.Error as error:
        return _translate(connection, error)
    return ProtocolError("TLS failed")


def _translate(connection: SSL.Connection, error: SSL.Error) -> ProtocolError:
    if isinstance(error, SSL.ZeroReturnError):
        return ProtocolError("connection closed")
    reason = reason_for(error)
    if reason == "certificate verify failed":
        why = _lib.X509_verify_cert_error_string(_lib.SSL_get_verify_result(connection._ssl))
        return ProtocolError(f"its certificate is not accepted: {_ffi.string(why).decode()}")
    if "alert" in reason and ("certificate" in reason or "unknown ca" in reason):
        return ProtocolError(f"it does not accept our certificate: {reason}")
    return ProtocolError(f"TLS failed: {reason}")
