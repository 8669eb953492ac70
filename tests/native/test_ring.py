from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.fuzzing import seeded

from zabfast._native.broadcast.ring import Ring
from zabfast._native.wire.draft import Draft
from zabfast._native.wire.frame import DATA

OVERHEAD = 256


def frame_after(last, count=1, first=None):
    draft = Draft().extend([b"entry"] * count)
    return draft.seal(DATA, 1, 1, 1).stamp(first or last + 1, last, 0, 0)


def model_read(frames, after, through, budget):
    found = []
    for frame in frames:
        if after < frame.last <= through and budget > 0:
            found.append(frame)
            budget -= frame.size
    return found


@seeded(40)
@given(st.integers(0, 2**32), st.sampled_from([0.01, 0.05, 0.3]))
def test_the_ring_is_a_list_through_wrapping_and_growth(seed, release_rate):
    random = Random(seed)
    base = last = 1 << 32
    ring, frames = Ring(base), []

    def somewhere():
        return random.choice([base, *(frame.last for frame in frames)]) + random.randint(-1, 1)

    for _ in range(300):
        first = last + 1 if random.random() < 0.95 else (last | 2**32 - 1) + 2
        frames.append(frame_after(last, random.randint(1, 4), first))
        ring.push(frames[-1])
        last = frames[-1].last
        if random.random() < release_rate:
            through, budget = somewhere(), random.choice([0, 1000, 20_000])
            ring.release(through, budget)
            while sum(f.size + OVERHEAD for f in frames) > budget and frames[0].last <= through:
                base = frames.pop(0).last
        query = somewhere(), somewhere(), random.choice([0, 1, 500, 1 << 30])
        assert ring.read(*query) == model_read(frames, *query)
        assert (ring.base, ring.last, len(ring)) == (base, last, len(frames))


def test_a_gap_is_refused():
    ring = Ring(5)
    with pytest.raises(ValueError, match="does not continue"):
        ring.push(frame_after(6))
    assert (len(ring), ring.last) == (0, 5)
