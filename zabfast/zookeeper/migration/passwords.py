"""ZooKeeper stores no session's password. It derives each from the id, with java.util.Random."""

_SECRET = 0xB3415C00
_MULTIPLIER = 0x5DEECE66D


def password_of(session: int) -> bytes:
    state, password = session ^ _SECRET ^ _MULTIPLIER, b""
    while len(password) < 16:
        state = (state * _MULTIPLIER + 11) % 2**48
        password += (state >> 16).to_bytes(4, "little")
    return password
