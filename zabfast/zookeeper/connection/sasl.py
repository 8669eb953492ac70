"""The server's side of SASL DIGEST-MD5 (RFC 2831), with no integrity or privacy layer."""

import contextlib
import re
from collections.abc import Mapping
from hashlib import md5
from hmac import compare_digest
from secrets import token_hex

_REALM = b"zk-sasl-md5"  # ZooKeeper's clients and servers all name this, whatever their host
_MAX_RESPONSE_BYTES = 4096
_DIRECTIVE = re.compile(
    rb'[\s,]*+([\w-]++)\s*+=\s*+(?:"((?:[^"\\]|\\.)*+)"|([^\s,"]*+))[\s,]*+', re.S
)
_GSSAPI_TAG = b"\x60"


class AuthenticationFailed(Exception):
    """The message says why, for the server's log. The client is told nothing of it."""


class DigestMd5:
    """One exchange: a challenge, then the check of its response."""

    def __init__(self, passwords: Mapping[str, str]) -> None:
        self.user: bytes | None = None  # once proven
        self._passwords = passwords
        self._nonce = token_hex(20).encode()
        self._steps = 0

    def answer(self, token: bytes) -> bytes:
        self._steps += 1
        if self._steps == 1:
            if token.startswith(_GSSAPI_TAG):
                raise AuthenticationFailed("Kerberos is not supported, only SASL DIGEST-MD5")
            return b'realm="%s",nonce="%s",charset=utf-8,algorithm=md5-sess' % (_REALM, self._nonce)
        if self._steps > 2:
            raise AuthenticationFailed("a connection gets one SASL exchange")
        return self._check(_directives(token))

    def _check(self, given: dict[bytes, bytes]) -> bytes:
        # The proof is computed from our own nonce, realm and service, so no others can pass.
        name = given.get(b"username", b"")
        user = name.decode(errors="replace")
        if user not in self._passwords:
            raise AuthenticationFailed(f"the JAAS file has no SASL user {user!r}")
        for user_bytes in _spellings(user):
            for password in _spellings(self._passwords[user]):
                secret = md5(b":".join([user_bytes, _REALM, password])).digest()
                if compare_digest(
                    given.get(b"response", b""), self._proof(secret, given, b"AUTHENTICATE")
                ):
                    self.user = name  # never the authzid, which the client is free to choose
                    return b"rspauth=" + self._proof(secret, given, b"")
        raise AuthenticationFailed(f"the password of SASL user {user!r} is wrong")

    def _proof(self, secret: bytes, given: dict[bytes, bytes], method: bytes) -> bytes:
        client_nonce = given.get(b"cnonce", b"")
        acting_as = [given[b"authzid"]] if b"authzid" in given else []
        who = _hash(secret, self._nonce, client_nonce, *acting_as)
        what = _hash(method, b"zookeeper/" + _REALM)
        return _hash(who, self._nonce, b"00000001", client_nonce, b"auth", what)


def _hash(*parts: bytes) -> bytes:
    return md5(b":".join(parts)).hexdigest().encode()


def _spellings(text: str) -> set[bytes]:
    """Java hashes Latin-1 where it can, as the RFC says. kazoo always hashes UTF-8."""
    spellings = {text.encode(errors="surrogateescape")}
    with contextlib.suppress(UnicodeEncodeError):
        spellings.add(text.encode("latin-1"))
    return spellings


def _directives(token: bytes) -> dict[bytes, bytes]:
    given: dict[bytes, bytes] = {}
    at = 0
    while at < len(token):
        match = _DIRECTIVE.match(token, at) if len(token) <= _MAX_RESPONSE_BYTES else None
        if match is None or match[1].lower() in given:
            raise AuthenticationFailed("the SASL response is not DIGEST-MD5")
        given[match[1].lower()] = match[3] or re.sub(rb"\\(.)", rb"\1", match[2] or b"", flags=re.S)
        at = match.end()
    return given
