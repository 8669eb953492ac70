"""Finding the commit point after each of 1,000 acks."""

from itertools import cycle

import pytest

from zabfast._native.broadcast.quorum import Quorum, majority


def with_quorum(voters, acks):
    quorum = Quorum(range(voters))
    return [quorum.mark(voter, mark) for voter, mark in acks]


def with_sorting(voters, acks):
    marks, reached, place = [0] * voters, [], voters - majority(voters)
    for voter, mark in acks:
        marks[voter] = mark
        reached.append(sorted(marks)[place])
    return reached


@pytest.mark.parametrize("count", [with_quorum, with_sorting], ids=["native", "sorted"])
@pytest.mark.parametrize("voters", [3, 5, 9])
def test_commit_point(benchmark, voters, count):
    acks = list(zip(cycle(range(voters)), range(1, 1001)))
    benchmark.group = f"1,000 acks, {voters} voters"
    assert benchmark(count, voters, acks)[-1] == 1001 - majority(voters)
