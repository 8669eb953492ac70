"""How a connection starts: agree on a wire version, encrypt, and prove who is at each end.

Each side sends a `Hello` with a fresh nonce, then an HMAC of both hellos. The dialler proves itself
first, so a stranger who connects gets nothing to guess the secret from. Two peers then each
say whether they will keep the link, so that one which is refused never disturbs another.

With certificates, all of it is inside TLS. Without, and beyond loopback, TLS starts after the
hellos, and the HMACs cover the listener's certificate too. Whoever sits between the two ends must
show the dialler a certificate of its own, and then the dialler's proof is of no use to it.

Nothing here waits or touches a socket, so an event loop and a blocking caller can both run it.
"""

import hmac
import secrets
from collections.abc import Iterable
from typing import NamedTuple, Protocol, TypeVar

import msgspec

from zabfast._identity import Introduction
from zabfast._membership import FORMAT, Id, Natural
from zabfast._native.wire.inbox import pack
from zabfast._net.channel import Channel, Steps
from zabfast._net.credentials import Credentials, FarEnd, Purpose
from zabfast.errors import ProtocolError


class Hello(msgspec.Struct, tag=True, frozen=True):
    versions: tuple[int, int]  # the oldest and the newest that it speaks
    purpose: Purpose
    node: Id
    token: Natural = msgspec.field(name="incarnation")  # random for each start
    nonce: bytes
    introduction: Introduction | None = None  # from a peer, since wire version 2
    encrypt: bool = False  # the sender sees the other end beyond loopback


class Proof(msgspec.Struct, tag=True, frozen=True):
    mac: bytes
    others: tuple[bytes, ...] = ()  # from a dialler that has more than one secret


class Refusal(msgspec.Struct, tag=True, frozen=True):
    reason: str


class Verdict(msgspec.Struct, tag=True, frozen=True):
    refusal: str | None = None
    clone: bool = False
    """The refused node's directory is also in use by another start, which still lives."""
    committed: tuple[Natural, Natural] = (0, 0)
    """A cluster and a zxid. A node with no history may have changed cluster since its `Hello`."""


T = TypeVar("T", Hello, Proof, Verdict)


class Speaker(Protocol):
    """The node in whose name a handshake is made."""

    id: int
    token: int

    def oldest_wire(self) -> int: ...
    def introduce(self, to: int) -> Introduction: ...
    def member_hosts(self) -> Iterable[str]: ...


class Greeting(NamedTuple):
    """The other end, which has proved its right to `hello.purpose`."""

    hello: Hello
    version: int


def dial(
    channel: Channel, credentials: Credentials, far: FarEnd, host: str, mine: Hello
) -> Steps[Greeting]:
    if credentials.files:
        yield from channel.start_tls(credentials.files.current().dialling, host)
    mine = msgspec.structs.replace(mine, encrypt=not far.is_loopback)
    first = _send(channel, mine)
    theirs, second = yield from _expect(channel, Hello)
    version, transcript = _agree(mine, theirs), [first, second]
    if mine.purpose is Purpose.PEER:
        credentials.check_user(far)  # anyone may take the port of a peer that is down
    if _turns_to_tls(channel, version, mine, theirs):
        tls = yield from channel.start_tls(credentials.unverifying)
        transcript.append(tls.certificate())
    mac, *others = (_mac(secret, b"dialler", transcript) for secret in credentials.shown)
    _send(channel, Proof(mac, tuple(others)))
    yield from _proven_secret(channel, credentials.shown, b"listener", transcript)
    channel.trust()
    return Greeting(theirs, version)


def answer(
    channel: Channel, credentials: Credentials, far: FarEnd, speaker: Speaker
) -> Steps[Greeting]:
    try:
        if credentials.files:
            yield from channel.start_tls(credentials.files.current().listening)
        theirs, first = yield from _expect(channel, Hello)
        credentials.check_user(far)
        if channel.tls:
            credentials.check_certificate(channel.tls, theirs.purpose, speaker.member_hosts())
        mine = node_hello(speaker, theirs.purpose, theirs.node, encrypt=not far.is_loopback)
        version = _agree(mine, theirs)
        transcript = [first, _send(channel, mine)]
        if _turns_to_tls(channel, version, mine, theirs):
            context, own_certificate = credentials.self_signed
            yield from channel.start_tls(context)
            transcript.append(own_certificate)
        secret = yield from _proven_secret(channel, credentials.accepted, b"dialler", transcript)
        if theirs.purpose not in credentials.accepted[secret]:
            raise ProtocolError(f"that secret does not allow a connection as {theirs.purpose}")
    except ProtocolError as error:
        _send(channel, Refusal(str(error)))
        raise
    _send(channel, Proof(_mac(secret, b"listener", transcript)))
    channel.trust()
    return Greeting(theirs, version)


def exchange_verdicts(channel: Channel, version: int, mine: Verdict) -> Steps[Verdict]:
    """Say whether we will keep the link, and give what the peer says."""
    if version == 1:
        return Verdict()
    _send(channel, mine)
    theirs, _ = yield from _expect(channel, Verdict)
    return theirs


def node_hello(speaker: Speaker, purpose: Purpose, to: int, *, encrypt: bool = False) -> Hello:
    introduction = speaker.introduce(to) if purpose is Purpose.PEER else None
    versions, nonce = (speaker.oldest_wire(), FORMAT), secrets.token_bytes(16)
    return Hello(versions, purpose, speaker.id, speaker.token, nonce, introduction, encrypt)


def command_hello() -> Hello:
    return Hello((1, FORMAT), Purpose.ADMIN, 0, 0, secrets.token_bytes(16))


def client_hello() -> Hello:
    return Hello((2, FORMAT), Purpose.CLIENT, 0, 0, secrets.token_bytes(16))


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


def _turns_to_tls(channel: Channel, version: int, mine: Hello, theirs: Hello) -> bool:
    """The proofs cover both hellos, so nobody on the path can talk the two ends out of it."""
    return version > 1 and not channel.tls and (mine.encrypt or theirs.encrypt)


def _mac(secret: bytes, side: bytes, transcript: list[bytes]) -> bytes:
    return hmac.digest(secret, msgspec.msgpack.encode((side, *transcript)), "sha256")


def _proven_secret(
    channel: Channel, candidates: Iterable[bytes], side: bytes, transcript: list[bytes]
) -> Steps[bytes]:
    proof, _ = yield from _expect(channel, Proof)
    for secret in candidates:
        expected = _mac(secret, side, transcript)
        if any(hmac.compare_digest(mac, expected) for mac in (proof.mac, *proof.others)):
            return secret
    raise ProtocolError("the secrets differ")


def _send(channel: Channel, message: Hello | Proof | Refusal | Verdict) -> bytes:
    data = msgspec.msgpack.encode(message)
    channel.write(pack(data))
    return data


def _expect(channel: Channel, kind: type[T]) -> Steps[tuple[T, bytes]]:
    data = yield from channel.receive()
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


_decode = msgspec.msgpack.Decoder(Hello | Proof | Refusal | Verdict).decode
