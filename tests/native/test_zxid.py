from hypothesis import given
from hypothesis import strategies as st
from support.fuzzing import seeded, unsigned

from zabfast._native.wire.zxid import counter_of, epoch_of, follows, make_zxid, next_zxid, show

words = st.integers(0, 2) | unsigned(32)


def model_next(last, epoch, count):
    first = max(last, epoch * 2**32) + 1
    fits = count > 0 and first // 2**32 == (first + count - 1) // 2**32 == epoch
    return first if fits else 0


@seeded(100)
@given(words, words)
def test_a_zxid_is_an_epoch_above_a_counter(epoch, counter):
    zxid = make_zxid(epoch, counter)
    assert zxid == epoch * 2**32 + counter
    assert (epoch_of(zxid), counter_of(zxid), show(zxid)) == (epoch, counter, f"{epoch}:{counter}")


@seeded(400)
@given(words, words, st.integers(-1, 2), words)
def test_the_next_zxid_never_spills_into_another_epoch(epoch, counter, ahead, count):
    last, epoch = make_zxid(epoch, counter), (epoch + ahead) % 2**32
    first = model_next(last, epoch, count)
    assert next_zxid(last, epoch, count) == first
    assert follows(last, first, count) == (first != 0)
    if 0 < counter_of(first) < 2**32 - 1:
        assert not follows(last, first + 1, count)
        assert not follows(last, first - 1, count)
