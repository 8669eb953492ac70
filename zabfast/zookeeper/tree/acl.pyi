from collections.abc import Iterable
from enum import IntFlag

class Flag(IntFlag):
    SUPER = 1
    TTL = 2
    SASL = 4
    X509 = 8
    QUOTAS = 16

def encode_credentials(
    flags: int, address: bytes, identities: Iterable[tuple[bytes, bytes]]
) -> bytes: ...
