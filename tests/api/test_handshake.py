"""The handshake with no event loop: two channels, joined in memory."""

import socket
from collections import deque
from types import SimpleNamespace

import pytest
from support.embedding import configs

from zabfast import ProtocolError
from zabfast._address import split_address
from zabfast._admin import messages
from zabfast._native.wire.inbox import pack
from zabfast._net import handshake
from zabfast._net.certificates import self_signed, unverifying_context
from zabfast._net.channel import Channel
from zabfast._net.credentials import Credentials, FarEnd
from zabfast.blocking import BlockingNode

AFAR, NEARBY = FarEnd(False, lambda: False), FarEnd(True, lambda: True)
SPEAKER = SimpleNamespace(id=1, token=1, oldest_wire=lambda: 1)


class End:
    def __init__(self):
        self.sent, self.held = bytearray(), None
        self.channel = Channel(self._send)

    def _send(self, data):
        if self.held is None:
            self.sent += data
        else:  # as a transport does while its socket is full
            self.held.append(data)

    def deliver(self, other):
        received = []
        while self.sent:
            self.feed(other)
            received += iter(other.channel.take, None)
        return received

    def feed(self, other):
        space = other.channel.space()
        count = min(len(space), len(self.sent))
        space[:count] = self.sent[:count]
        del self.sent[:count]
        other.channel.filled(count)


def play(wires, *parties):
    """Run each party's steps to their end."""
    waiting = deque(parties)
    for _ in range(100):
        for _ in range(len(waiting)):
            if next(steps := waiting.popleft(), "ended") is None:
                waiting.append(steps)
        for one, other in wires:
            one.feed(other)
            other.feed(one)
    assert not waiting


def dial(end, credentials, far=AFAR):
    return handshake.dial(end.channel, credentials, far, "host", handshake.command_hello())


def answer(end, credentials, far=AFAR):
    return handshake.answer(end.channel, credentials, far, SPEAKER)


def connected(dialler_sees=AFAR, listener_sees=AFAR):
    near, far, credentials = End(), End(), Credentials("shared", None)
    parties = dial(near, credentials, dialler_sees), answer(far, credentials, listener_sees)
    play([(near, far)], *parties)
    return near, far


@pytest.mark.parametrize("views", [(AFAR, AFAR), (AFAR, NEARBY), (NEARBY, AFAR)])
def test_a_secret_encrypts_if_either_end_sees_the_other_beyond_loopback(views):
    near, far = connected(*views)
    assert near.channel.tls.connection.get_protocol_version_name() == "TLSv1.3"
    payloads = [b"private" * count for count in (1, 3000, 100_000, 1)]
    for payload in payloads:
        near.channel.write(pack(payload))
    assert b"private" not in near.sent
    assert near.deliver(far) == payloads


def test_a_changed_bit_ends_the_connection():
    near, far = connected()
    near.channel.write(pack(b"private"))
    near.sent[-20] ^= 1
    near.feed(far)
    with pytest.raises(ProtocolError, match="TLS failed"):
        far.channel.take()
    far.channel.write(pack(b"and a late write does not raise"))


def test_what_a_transport_still_holds_is_neither_overwritten_nor_large():
    near, far = connected()
    busy, _ = connected()
    payloads = [bytes([size % 251]) * size for size in (100_000, 99_999, 10, 20_000, 2_000_000)]
    near.held = []
    for payload in payloads:
        busy.channel.write(pack(bytes(100_000)))
        near.channel.write(pack(payload))
    assert all(len(each.obj) <= 2 * len(each) + 100 for each in near.held)
    near.sent += b"".join(near.held)
    assert near.deliver(far) == payloads


@pytest.mark.parametrize("size", [10, 20_000, 100_000])
def test_channels_that_share_a_thread_can_leave_their_packets_for_later(size):
    pairs = connected(), connected()
    for turn in range(3):
        for index, (near, far) in enumerate(pairs):
            near.channel.write(pack(bytes([turn, index]) * size))
            near.feed(far)
    for index, (_, far) in enumerate(pairs):
        expected = [bytes([turn, index]) * size for turn in range(3)]
        assert list(iter(far.channel.take, None)) == expected


def test_a_channel_that_has_read_everything_gives_the_landing_back():
    near, far = connected()
    landing = far.channel.space()
    near.channel.write(pack(bytes(1_000_000)))
    assert near.deliver(far)
    assert far.channel.space() is landing


def test_what_came_before_a_close_is_taken_first():
    near, far = connected()
    near.channel.write(pack(b"why"))
    near.channel.tls.connection.shutdown()
    near.channel.tls.records.flush()
    near.feed(far)
    assert far.channel.take() == b"why"
    with pytest.raises(ProtocolError, match="connection closed"):
        far.channel.take()


def test_a_proxy_that_opens_the_tls_cannot_pass_the_proof_on():
    near, front, back, far = (End() for _ in range(4))

    def forward(source, target):
        target.channel.write(pack((yield from source.channel.receive())))

    def proxy():
        yield from forward(front, back)
        yield from forward(back, front)
        yield from front.channel.start_tls(self_signed()[0])
        yield from back.channel.start_tls(unverifying_context())
        yield from forward(front, back)
        yield from forward(back, front)

    credentials = Credentials("shared", None)
    parties = dial(near, credentials), proxy(), answer(far, credentials)
    with pytest.raises(ProtocolError, match="the secrets differ"):
        play([(near, front), (back, far)], *parties)


def test_a_plain_socket_can_run_it(tmp_path):
    (config,) = configs(tmp_path, 1, secret="shared")
    address = split_address(config.bind_address)
    with BlockingNode(config), socket.create_connection(address, 60) as connection:
        channel = Channel(connection.sendall)

        def ask():
            hello = handshake.command_hello()
            yield from handshake.dial(channel, Credentials.of(config), AFAR, address[0], hello)
            channel.write(messages.encode(messages.Inspect()))
            reply = messages.decode((yield from channel.receive()), messages.REPLIES)
            assert channel.tls and reply.status.id == 1

        for _ in ask():
            count = connection.recv_into(channel.space())
            assert count
            channel.filled(count)
