import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.fuzzing import seeded, unsigned

from zabfast._native.broadcast.quorum import MAX_VOTERS, Quorum

ids = st.integers(0, 7)


@seeded(200)
@given(st.sets(ids, min_size=1), st.lists(st.tuples(ids, st.integers(0, 9) | unsigned(64))))
def test_it_reaches_the_highest_mark_that_over_half_have_held_at_once(voters, acks):
    quorum, marks, reached = Quorum(voters), dict.fromkeys(voters, 0), 0
    for voter, mark in acks:
        if voter in voters:
            marks[voter] = mark
        reached = max(reached, sorted(marks.values())[(len(voters) - 1) // 2])
        assert quorum.mark(voter, mark) == quorum.reached == reached


@pytest.mark.parametrize("size", range(1, MAX_VOTERS + 1))
def test_half_is_not_enough(size):
    quorum = Quorum(range(size))
    reached = [quorum.mark(voter, 7) for voter in range(size)]
    assert reached == [7 if 2 * holders > size else 0 for holders in range(1, size + 1)]


@pytest.mark.parametrize("size", [0, MAX_VOTERS + 1])
def test_impossible_sizes_are_refused(size):
    with pytest.raises(ValueError, match="1 to 31 voters"):
        Quorum(range(size))
