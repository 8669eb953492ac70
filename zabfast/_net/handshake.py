"""How a connection starts: agree on a wire version, and prove the shared secret both ways.

Each side sends a `Hello` with a fresh nonce, then an HMAC of both hellos. The dialler proves itself
first, so a stranger who connects gets nothing to guess the secret from.
"""

import asyncio
import enum
import hmac
import secrets
import ssl
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from zabfast._address import split_address
from zabfast._native.wire.inbox import pack
from zabfast._net.link import Link
from zabfast._summary import Id, Natural
from zabfast.config import Tls
from zabfast.errors import ConfigError, ProtocolError

WIRE_VERSIONS = (1, 1)  # the oldest and the newest that this release speaks


class Purpose(enum.StrEnum):
    PEER = "peer"
    ADMIN = "admin"


class Hello(msgspec.Struct, tag=True, frozen=True):
    versions: tuple[int, int]
    purpose: Purpose
    node: Id
    incarnation: Natural
    nonce: bytes


class Proof(msgspec.Struct, tag=True, frozen=True):
    mac: bytes


class Refusal(msgspec.Struct, tag=True, frozen=True):
    reason: str


T = TypeVar("T", Hello, Proof)


@dataclass(frozen=True)
class Greeting:
    """Who is at the other end."""

    purpose: Purpose
    node: int
    incarnation: int
    version: int


class Credentials:
    def __init__(
        self, secret: str | bytes | None, tls: Tls | None, node: int = 0, incarnation: int = 0
    ) -> None:
        self._secret = secret.encode() if isinstance(secret, str) else secret or b""
        self._node, self._incarnation = node, incarnation
        self.client_context = _context(tls, ssl.PROTOCOL_TLS_CLIENT) if tls else None
        self.server_context = _context(tls, ssl.PROTOCOL_TLS_SERVER) if tls else None

    async def dial(
        self, address: str, purpose: Purpose, loop: asyncio.AbstractEventLoop | None = None
    ) -> tuple[Link, Greeting]:
        """Connect, resolving the host name afresh. Raises `OSError` or `ProtocolError`."""
        host, port = split_address(address)
        loop = loop or asyncio.get_running_loop()
        _, link = await loop.create_connection(Link, host, port, ssl=self.client_context)
        try:
            mine = self._say_hello(link, purpose)
            hello, theirs = await _expect(link, Hello)
            greeting = _agree(hello)
            _send(link, Proof(self._mac(b"dialler", mine, theirs)))
            await self._verify(link, self._mac(b"listener", mine, theirs))
        except BaseException:
            link.close("the handshake failed")
            raise
        return link, greeting

    async def answer(self, link: Link) -> Greeting:
        try:
            hello, theirs = await _expect(link, Hello)
            greeting = _agree(hello)
            mine = self._say_hello(link, hello.purpose)
            await self._verify(link, self._mac(b"dialler", theirs, mine))
        except ProtocolError as error:
            _send(link, Refusal(str(error)))
            raise
        _send(link, Proof(self._mac(b"listener", theirs, mine)))
        return greeting

    def _say_hello(self, link: Link, purpose: Purpose) -> bytes:
        nonce = secrets.token_bytes(16)
        return _send(link, Hello(WIRE_VERSIONS, purpose, self._node, self._incarnation, nonce))

    def _mac(self, side: bytes, first: bytes, second: bytes) -> bytes:
        return hmac.digest(self._secret, msgspec.msgpack.encode((side, first, second)), "sha256")

    async def _verify(self, link: Link, expected: bytes) -> None:
        proof, _ = await _expect(link, Proof)
        if not hmac.compare_digest(proof.mac, expected):
            raise ProtocolError("the secrets differ")
        link.inbox.trust()


def _agree(hello: Hello) -> Greeting:
    version = min(hello.versions[1], WIRE_VERSIONS[1])
    if version < max(hello.versions[0], WIRE_VERSIONS[0]):
        raise ProtocolError(
            f"wire versions {hello.versions} and {WIRE_VERSIONS} have none in common:"
            " upgrade the older side"
        )
    return Greeting(hello.purpose, hello.node, hello.incarnation, version)


def _send(link: Link, message: Hello | Proof | Refusal) -> bytes:
    data = msgspec.msgpack.encode(message)
    link.write(pack(data))
    return data


async def _expect(link: Link, kind: type[T]) -> tuple[T, bytes]:
    data = await link.receive()
    assert isinstance(data, bytes), "an untrusted inbox takes no frames"
    try:
        message = _decode(data)
    except (ValueError, RecursionError):
        raise ProtocolError("it does not speak zabfast's peer protocol") from None
    if isinstance(message, Refusal):
        raise ProtocolError(f"refused: {ascii(message.reason[:200])[1:-1]}")
    if not isinstance(message, kind):
        raise ProtocolError("its handshake is out of order")
    return message, data


def _context(tls: Tls, side: int) -> ssl.SSLContext:
    context = ssl.SSLContext(side)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.verify_mode = ssl.CERT_REQUIRED
    try:
        context.load_cert_chain(tls.cert, tls.key, password="")
        context.load_verify_locations(tls.ca)
    except OSError as error:
        raise ConfigError(
            f"cannot load {tls.cert}, {tls.key} and {tls.ca} as a PEM certificate,"
            f" its unencrypted key and a CA: {error}"
        ) from None
    return context


_decode = msgspec.msgpack.Decoder(Hello | Proof | Refusal).decode
