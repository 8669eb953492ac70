"""An array whose bytes are not the whole of its value is refused, however it is passed."""

import ctypes

import numpy as np
import pytest
from support.embedding import blocking, configs, running

OBJECTS = np.array(["alice", None], object)
MASKED = np.ma.array([1, 2], mask=[False, True])
BAD = {
    "objects": (OBJECTS, "Python objects"),
    "a field of objects": (np.zeros(2, [("a", "i4"), ("b", [("c", object)])]), "Python objects"),
    "a view of objects": (memoryview(OBJECTS), "Python objects"),
    "ctypes objects": ((ctypes.py_object * 1)("alice"), "Python objects"),
    "masked": (MASKED, "mask"),
    "a view of masked": (memoryview(MASKED), "mask"),
}


def refuse_on_every_path(one, many, bad, reason):
    writes = [lambda: one(bad), lambda: many([b"fine", bad])]
    if isinstance(bad, np.ndarray):
        writes += [lambda: many(bad), lambda: many(bad.reshape(1, -1))]
    for write in writes:
        with pytest.raises(TypeError, match=reason):
            write()


@pytest.mark.parametrize("kind", BAD)
async def test_a_node_refuses(tmp_path, kind):
    async with running(configs(tmp_path, 1)) as [node]:
        refuse_on_every_path(node.propose, node.propose_many, *BAD[kind])
        await node.propose(b"first")
        assert list(await anext(node.subscribe())) == [b"first"]


@pytest.mark.parametrize("kind", BAD)
def test_a_blocking_node_refuses_in_the_call(tmp_path, kind):
    with blocking(configs(tmp_path, 1)) as [node]:
        refuse_on_every_path(node.submit, node.submit_many, *BAD[kind])
        node.propose(b"first")
        assert list(next(node.subscribe())) == [b"first"]


def test_arrays_that_only_look_like_them_are_written(tmp_path):
    named = np.ones(2, [("O", "i4"), ("OPEN", "f8")])
    with blocking(configs(tmp_path, 1)) as [node]:
        node.propose_many([named, MASKED.filled(0)])
        assert list(next(node.subscribe())) == [named.tobytes(), np.array([1, 0]).tobytes()]
