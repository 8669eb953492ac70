"""The history checker accepts what is legal, and names each kind of fault."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.history import Operation, Outcome, violations

DONE, REFUSED, UNKNOWN = Outcome


def write(value, began, ended, length=None, outcome=DONE, process=None):
    return Operation(True, process or value, began, ended, outcome, value, length)


def read(length, value, began, ended):
    return Operation(False, 0, began, ended, DONE, value, length)


LEGAL = {
    "in turn": ([read(0, None, 0, 1), write(7, 2, 3, 1), read(1, 7, 4, 5)], [7]),
    "overlapping writes": ([write(7, 0, 9, 2), write(8, 1, 2, 1)], [8, 7]),
    "a read during a write": ([write(7, 0, 9, 1), read(0, None, 1, 2), read(1, 7, 3, 4)], [7]),
    "unknown, and absent": ([write(7, 0, 1, outcome=UNKNOWN)], []),
    "unknown, and late": ([write(7, 0, 1, outcome=UNKNOWN), write(8, 2, 3, 1)], [8, 7]),
    "refused": ([write(7, 0, 1, outcome=REFUSED)], []),
}
ILLEGAL = [
    ("lost", [write(7, 0, 1, 1)], []),
    ("lost", [write(7, 0, 1)], []),
    ("repeated", [write(7, 0, 1, 1)], [7, 7]),
    ("invented", [], [7]),
    ("applied though refused", [write(7, 0, 1, outcome=REFUSED)], [7]),
    ("moved", [write(7, 0, 9, 1), write(8, 0, 9)], [8, 7]),
    ("reordered", [write(7, 0, 9, 2, process=1), write(8, 1, 9, 1, process=1)], [8, 7]),
    ("wrong read", [write(7, 0, 9, outcome=UNKNOWN), read(1, 7, 1, 2)], []),
    ("not linearizable", [write(7, 0, 1, 2), write(8, 2, 3, 1)], [8, 7]),
    ("not linearizable", [write(7, 0, 1, 1), read(0, None, 2, 3)], [7]),  # a stale read
    ("not linearizable", [read(1, 7, 0, 1), write(7, 2, 3, 1)], [7]),  # a read of the future
    ("not linearizable", [write(7, 0, 9, 1), read(1, 7, 1, 2), read(0, None, 3, 4)], [7]),
]


@pytest.mark.parametrize("name", LEGAL)
def test_a_legal_history_passes(name):
    assert violations(*LEGAL[name]) == []


@pytest.mark.parametrize(("fault", "operations", "final"), ILLEGAL)
def test_an_illegal_history_is_rejected(fault, operations, final):
    assert [each.partition(":")[0] for each in violations(operations, final)] == [fault]


def explains(order, final):
    """Linearizability by its definition."""
    values = []
    for each in order:
        values += [each.value] * each.is_write
        if each.length != len(values):
            return False
    in_time = all(b.ended >= a.began for a, b in itertools.combinations(order, 2))
    return in_time and values == final


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.data())
def test_it_agrees_with_trying_every_order(data):
    def span():
        return sorted(data.draw(st.tuples(st.integers(0, 9), st.integers(0, 9))))

    final = list(range(1, data.draw(st.integers(1, 3)) + 1))
    operations = [write(value, *span(), value) for value in final]
    for length in data.draw(st.lists(st.integers(0, len(final)), max_size=2)):
        operations.append(read(length, length or None, *span()))
    legal = any(explains(order, final) for order in itertools.permutations(operations))
    assert legal == (not violations(operations, final))
