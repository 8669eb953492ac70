"""What one connection has shown about itself."""

from base64 import b64encode
from hashlib import sha1
from hmac import compare_digest
from ipaddress import ip_address
from typing import NamedTuple

from zabfast.zookeeper.config.settings import ServerConfig
from zabfast.zookeeper.connection.sasl import AuthenticationFailed, DigestMd5
from zabfast.zookeeper.tree.acl import Flag, encode_credentials
from zabfast.zookeeper.wire.jute import Cursor, sized

_AUTH_FAILED, _AUTHENTICATION_REQUIRED = -115, -124
_MAX_CREDENTIAL_BYTES = 16 * 1024
_NULL_TOKEN = (-1).to_bytes(4, signed=True)


class Answer(NamedTuple):
    outcome: int  # any but 0 closes the connection
    body: bytes
    failure: str | None = None  # for the log


class Identity:
    """A certificate that cannot be used raises AuthenticationFailed or ValueError."""

    def __init__(self, config: ServerConfig, host: str, certificate: bytes | None) -> None:
        self._config, self._host = config, host
        self._proven: list[tuple[bytes, bytes]] = []  # schemes and ids, as access lists name them
        self._is_super = False
        self._sasl: DigestMd5 | None = None
        self._has_failed_sasl = False
        if certificate:
            # Imported here because cryptography costs every other server memory and time.
            from zabfast.zookeeper.connection.subject import subject_of

            subject = subject_of(certificate)
            self._add(b"x509", subject.encode())
            self._is_super = subject == config.x509_super_user

    def is_sufficient(self) -> bool:
        """Whether it has one of the schemes that the server requires, if it requires any."""
        required = self._config.required_schemes
        return not required or any(scheme in required for scheme in self._schemes())

    def credentials(self, version: int) -> bytes:
        """What its writes carry through a log in which this version of the state is active."""
        config, proven = self._config, self._proven
        flags = Flag.SUPER * self._is_super | Flag.TTL * config.extended_types
        if version >= 1:
            flags |= Flag.SASL * ("sasl" in config.schemes) | Flag.X509 * ("x509" in config.schemes)
            flags |= Flag.QUOTAS * config.enforce_quota
        else:
            proven = [each for each in proven if each[0] == b"digest"]
        return encode_credentials(flags, ip_address(self._host).packed, proven)

    def describe(self) -> bytes:
        """The body of a whoAmI reply."""
        users = [(b"ip", self._host.encode())]
        for scheme, id in self._proven:
            users.append((scheme, id.partition(b":")[0] if scheme == b"digest" else id))
        users += [(b"super", b"")] * self._is_super
        return len(users).to_bytes(4) + b"".join(sized(*user) for user in users)

    def answer(self, is_sasl: bool, request: bytes) -> Answer:
        """To a sasl or an auth request. Raises ValueError if it is cut short."""
        try:
            if is_sasl:
                return Answer(0, self._negotiate(request))
            self._authenticate(request)
            return Answer(0, b"")
        except AuthenticationFailed as failure:
            outcome = self._outcome_of_failed_sasl() if is_sasl else _AUTH_FAILED
            return Answer(outcome, _NULL_TOKEN, str(failure))

    def _outcome_of_failed_sasl(self) -> int:
        config = self._config
        if "sasl" in config.required_schemes:
            return _AUTHENTICATION_REQUIRED
        # ZooKeeper answers with no error and a null token, on which its Java client reports
        # AuthFailed and may go on. That answer is given only once, as kazoo would ask for ever.
        tolerated = (
            config.allow_sasl_failures or not config.sasl_users
        ) and not self._has_failed_sasl
        self._has_failed_sasl = True
        return 0 if tolerated else _AUTH_FAILED

    def _authenticate(self, request: bytes) -> None:
        fields = Cursor(request)
        _, scheme, password = fields.int32(), fields.buffer() or b"", fields.buffer()
        if scheme == b"digest" and password is not None:
            digest = password.partition(b":")[0] + b":" + b64encode(sha1(password).digest())
            self._add(scheme, digest)
            if compare_digest(digest, (self._config.super_digest or "").encode()):
                self._is_super = True
        elif scheme not in (b"ip", b"x509") or scheme.decode() not in self._schemes():
            # Those two come with the connection, so asking for them only confirms them.
            raise AuthenticationFailed(f"it cannot authenticate by the scheme {scheme[:40]!r}")

    def _negotiate(self, request: bytes) -> bytes:
        """One step of SASL. Gives the reply's body."""
        token = Cursor(request).buffer() or b""
        if not self._config.sasl_users:
            raise AuthenticationFailed("it asks for SASL, and this server has no JAAS file")
        self._sasl = self._sasl or DigestMd5(self._config.sasl_users)
        answer = self._sasl.answer(token)
        if self._sasl.user is not None:
            self._add(b"sasl", self._sasl.user)
            if self._sasl.user.decode(errors="replace") in self._config.sasl_super_users:
                self._is_super = True
        return sized(answer)

    def _schemes(self) -> set[str]:
        return {"ip", *(scheme.decode() for scheme, _ in self._proven)}

    def _add(self, scheme: bytes, id: bytes) -> None:
        if (scheme, id) not in self._proven:
            if len(self.credentials(1)) + len(id) > _MAX_CREDENTIAL_BYTES:
                raise AuthenticationFailed("its identities would take more than 16 KiB")
            self._proven.append((scheme, id))
