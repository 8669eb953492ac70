"""Seeded Hypothesis settings, and strategies for hostile input."""

import msgspec
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st


def seeded(examples):
    """The same examples on every run, however loaded the machine."""
    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def unsigned(bits):
    edges = {2**power + step for power in (0, 3, 24, 31, 32, 63, 64) for step in (-2, -1, 0, 1)}
    edges = sorted(edge for edge in edges if 0 <= edge < 2**bits)
    return st.sampled_from(edges) | st.integers(0, 2**bits - 1)


uniform_entries = st.integers(0, 12).flatmap(
    lambda size: st.lists(st.binary(min_size=size, max_size=size), min_size=1, max_size=8)
)
entries = uniform_entries | st.lists(st.binary(max_size=12), min_size=1, max_size=8)

_SPLICES = [
    *(bytes([kind]) + b"\xff" * 4 for kind in b"\xc6\xc9\xdb\xdd\xdf"),  # 2**32 - 1 of each thing
    *map(msgspec.msgpack.encode, (None, -1, 2**31, 2**64 - 1, 1.5, "", [], {})),
    b"\xa2\xff\xfe",  # not UTF-8
    b"\x91" * 5000,  # nested too deeply
]


def mutate(data, random):
    """A few edits, some of them aimed at MessagePack."""
    data = bytearray(data)
    for _ in range(random.randint(1, 3)):
        start = random.randrange(len(data) + 1)
        other = random.choice([random.choice(_SPLICES), random.randbytes(1), b""])
        data[start : start + random.choice([0, 1, 1, 1, 3, len(data)])] = other
    return bytes(data)
