"""How a connection starts: agree on a wire version, and prove the shared secret both ways.

Each side sends a `Hello` with a fresh nonce, then an HMAC of both hellos. The dialler proves itself
first, so a stranger who connects gets nothing to guess the secret from. Two peers then each
say whether they will keep the link, so that one which is refused never disturbs another.
"""

import asyncio
import enum
import hmac
import secrets
import ssl
from typing import Protocol, TypeVar

import msgspec

from zabfast._address import split_address
from zabfast._identity import Introduction
from zabfast._membership import FORMAT, Id, Natural
from zabfast._native.wire.inbox import pack
from zabfast._net.link import Link
from zabfast.config import Tls
from zabfast.errors import ConfigError, ProtocolError


class Purpose(enum.StrEnum):
    PEER = "peer"
    ADMIN = "admin"


class Hello(msgspec.Struct, tag=True, frozen=True):
    versions: tuple[int, int]  # the oldest and the newest that it speaks
    purpose: Purpose
    node: Id
    token: Natural = msgspec.field(name="incarnation")  # random for each start
    nonce: bytes
    introduction: Introduction | None = None  # from a peer, since wire version 2


class Proof(msgspec.Struct, tag=True, frozen=True):
    mac: bytes


class Refusal(msgspec.Struct, tag=True, frozen=True):
    reason: str


class Verdict(msgspec.Struct, tag=True, frozen=True):
    refusal: str | None = None
    clone: bool = False
    """The refused node's directory is also in use by an earlier start, which still lives."""


T = TypeVar("T", Hello, Proof, Verdict)


class Speaker(Protocol):
    """The node in whose name a handshake is made."""

    id: int
    token: int

    def oldest_wire(self) -> int: ...
    def introduce(self, to: int) -> Introduction: ...


class Credentials:
    def __init__(self, secret: str | bytes | None, tls: Tls | None) -> None:
        self._secret = secret.encode() if isinstance(secret, str) else secret or b""
        self.client_context = _context(tls, ssl.PROTOCOL_TLS_CLIENT) if tls else None
        self.server_context = _context(tls, ssl.PROTOCOL_TLS_SERVER) if tls else None

    async def dial(
        self, address: str, mine: Hello, loop: asyncio.AbstractEventLoop | None = None
    ) -> tuple[Link, Hello]:
        """Connect, resolving the host name afresh. Raises `OSError` or `ProtocolError`."""
        host, port = split_address(address)
        loop = loop or asyncio.get_running_loop()
        _, link = await loop.create_connection(Link, host, port, ssl=self.client_context)
        try:
            first = _send(link, mine)
            theirs, second = await _expect(link, Hello)
            link.version = _agree(mine, theirs)
            _send(link, Proof(self._mac(b"dialler", first, second)))
            await self._verify(link, self._mac(b"listener", first, second))
        except BaseException:
            link.close("the handshake failed")
            raise
        return link, theirs

    async def answer(self, link: Link, speaker: Speaker) -> Hello:
        try:
            theirs, first = await _expect(link, Hello)
            mine = node_hello(speaker, theirs.purpose, theirs.node)
            link.version = _agree(mine, theirs)
            second = _send(link, mine)
            await self._verify(link, self._mac(b"dialler", first, second))
        except ProtocolError as error:
            _send(link, Refusal(str(error)))
            raise
        _send(link, Proof(self._mac(b"listener", first, second)))
        return theirs

    def _mac(self, side: bytes, first: bytes, second: bytes) -> bytes:
        return hmac.digest(self._secret, msgspec.msgpack.encode((side, first, second)), "sha256")

    async def _verify(self, link: Link, expected: bytes) -> None:
        proof, _ = await _expect(link, Proof)
        if not hmac.compare_digest(proof.mac, expected):
            raise ProtocolError("the secrets differ")
        link.inbox.trust()


def node_hello(speaker: Speaker, purpose: Purpose, to: int) -> Hello:
    introduction = speaker.introduce(to) if purpose is Purpose.PEER else None
    versions, nonce = (speaker.oldest_wire(), FORMAT), secrets.token_bytes(16)
    return Hello(versions, purpose, speaker.id, speaker.token, nonce, introduction)


def command_hello() -> Hello:
    return Hello((1, FORMAT), Purpose.ADMIN, 0, 0, secrets.token_bytes(16))


async def exchange_verdicts(link: Link, mine: Verdict) -> Verdict:
    """Say whether we will keep the link, and give what the peer says."""
    if link.version == 1:
        return Verdict()
    _send(link, mine)
    return (await _expect(link, Verdict))[0]


def quote(reason: str) -> str:
    """A peer's words, made fit for a log line."""
    return ascii(reason[:200])[1:-1]


def _agree(mine: Hello, theirs: Hello) -> int:
    version = min(mine.versions[1], theirs.versions[1])
    if version < max(mine.versions[0], theirs.versions[0]):
        raise ProtocolError(
            f"wire versions {theirs.versions} and {mine.versions} have none in common:"
            " upgrade the older side"
        )
    if version > 1 and theirs.purpose is Purpose.PEER and theirs.introduction is None:
        raise ProtocolError("it did not introduce itself")
    return version


def _send(link: Link, message: Hello | Proof | Refusal | Verdict) -> bytes:
    data = msgspec.msgpack.encode(message)
    link.write(pack(data))
    return data


async def _expect(link: Link, kind: type[T]) -> tuple[T, bytes]:
    data = await link.receive()
    if not isinstance(data, bytes):
        raise ProtocolError("its handshake is out of order")
    try:
        message = _decode(data)
    except (ValueError, RecursionError):
        raise ProtocolError("it does not speak zabfast's peer protocol") from None
    if isinstance(message, Refusal):
        raise ProtocolError(f"refused: {quote(message.reason)}")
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


_decode = msgspec.msgpack.Decoder(Hello | Proof | Refusal | Verdict).decode
