"""What one connection has shown about itself."""

from base64 import b64encode
from hashlib import sha1
from hmac import compare_digest
from ipaddress import ip_address

from zabfast.zookeeper.config.settings import ServerConfig
from zabfast.zookeeper.tree.acl import Flag, encode_credentials
from zabfast.zookeeper.wire.jute import sized

_MAX_CREDENTIAL_BYTES = 16 * 1024


class Identity:
    def __init__(self, host: str, config: ServerConfig) -> None:
        self._host, self._config = host, config
        self._digests: list[bytes] = []
        self._is_super = False

    def credentials(self) -> bytes:
        flags = Flag.SUPER * self._is_super | Flag.TTL * self._config.extended_types
        digests = [(b"digest", each) for each in self._digests]
        return encode_credentials(flags, ip_address(self._host).packed, digests)

    def authenticate(self, scheme: bytes, password: bytes | None) -> bool:
        if scheme != b"digest" or password is None:
            return scheme == b"ip"
        digest = password.partition(b":")[0] + b":" + b64encode(sha1(password).digest())
        if digest not in self._digests:
            if len(self.credentials()) + len(digest) > _MAX_CREDENTIAL_BYTES:
                return False
            self._digests.append(digest)
            self._is_super |= compare_digest(digest, (self._config.super_digest or "").encode())
        return True

    def describe(self) -> bytes:
        """The body of a whoAmI reply."""
        users = [(b"ip", self._host.encode())]
        users += [(b"digest", digest.partition(b":")[0]) for digest in self._digests]
        users += [(b"super", b"")] * self._is_super
        return len(users).to_bytes(4) + b"".join(sized(*user) for user in users)
