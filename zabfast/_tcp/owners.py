"""Which user is at the other end of a loopback connection. Only Linux tells."""

import os
import socket
import struct
import sys
from typing import Any

Endpoint = tuple[Any, ...]  # a socket's address: the host, the port, and for IPv6 two more

# From sock_diag(7). A socket's id is two ports, two addresses, an interface and a cookie.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_HEADER = struct.Struct("=IHHII")
_REQUEST = struct.Struct("=BBxxI36sIq")
_REPLY = struct.Struct("=xBxx48x12xII")  # state, user and inode
_ESTABLISHED = 1


def is_own_user(near: Endpoint, far: Endpoint) -> bool:
    """Root counts too, as it can read the node's files anyway."""
    if sys.platform != "linux":
        return True
    state, user, inode = ask_kernel(near, far) or read_table(near, far) or (0, 0, 0)
    # A socket that its process has closed, or has yet to accept, has no inode and shows as root's.
    if state != _ESTABLISHED or not inode:
        raise ConnectionError("it has hung up, or its user cannot be told")
    return user in (0, os.geteuid())


def ask_kernel(near: Endpoint, far: Endpoint) -> tuple[int, ...] | None:
    """Takes the same time however many sockets there are, but some sandboxes forbid it."""
    id = struct.pack("!HH16s16s", far[1], near[1], _packed(far), _packed(near))
    request = _REQUEST.pack(_family(far), socket.IPPROTO_TCP, 1 << _ESTABLISHED, id, 0, -1)
    header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0)
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.setblocking(False)  # the reply is there when `send` returns
            kernel.send(header + request)
            reply = kernel.recv(4096)
    except OSError:
        return None
    found = _HEADER.unpack_from(reply)[1] == _SOCK_DIAG_BY_FAMILY
    return _REPLY.unpack_from(reply, _HEADER.size) if found else None


def read_table(near: Endpoint, far: Endpoint) -> tuple[int, ...] | None:
    ends = f" {_as_in_table(far)} {_as_in_table(near)} "
    with open("/proc/self/net/tcp" + "6" * (_family(far) == socket.AF_INET6)) as table:
        for row in table:
            if ends in row:
                fields = row.split()
                return int(fields[3], 16), int(fields[7]), int(fields[9])
    return None


def _family(end: Endpoint) -> int:
    return socket.AF_INET6 if ":" in end[0] else socket.AF_INET


def _packed(end: Endpoint) -> bytes:
    return socket.inet_pton(_family(end), end[0].partition("%")[0])


def _as_in_table(end: Endpoint) -> str:
    words = (f"{word:08X}" for (word,) in struct.iter_unpack("=I", _packed(end)))
    return f"{''.join(words)}:{end[1]:04X}"
