"""Zxid arithmetic as Python calls it. The hot path inlines it, and pays for no call."""

from zabfast._native.wire.zxid import counter_of, epoch_of, follows, make_zxid, next_zxid

LAST = 7 << 32 | 1000


def test_make(benchmark):
    assert benchmark(make_zxid, 7, 1000) == LAST


def test_split(benchmark):
    assert benchmark(lambda: (epoch_of(LAST), counter_of(LAST))) == (7, 1000)


def test_next(benchmark):
    assert benchmark(next_zxid, LAST, 7, 500) == LAST + 1


def test_next_when_the_counter_runs_out(benchmark):
    assert benchmark(next_zxid, LAST, 7, 2**32 - 1) == 0


def test_follows_into_a_new_epoch(benchmark):
    assert benchmark(follows, LAST, 8 << 32 | 1, 500)
