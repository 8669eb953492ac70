"""Hostile files. Checksums are made good again, so that the damage reaches the parsers.

An import must refuse them in words, or give a state that a server can load and end sessions in.
"""

import collections
import io
import random

import pytest
from support.importing import history_of, serve
from support.zkfiles import PACKERS, busy_zookeeper, record, sealed
from support.zkwire import pack, unpack

from zabfast import ConfigError, DataDamaged
from zabfast.zookeeper.sessions import entries

NUMBERS = [0, 1, 2, 5, 14, 19, 21, -1, -2, -10, -11, 2**31 - 1, -(2**31)]
PIECES = [
    *(pack("i", number) for number in NUMBERS),
    *(pack("q", number) for number in (0, -1, -2, 2**40, -(2**40), 2**63 - 1, -(2**63))),
    *(pack("s", path) for path in ("", "/", "//", "/a", "/a/x", "/zookeeper", "/zookeeper/config")),
]
ROUNDS = 150


def mutated(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 4])):
        at, start = chance.randrange(len(data) + 1), chance.randrange(len(data) + 1)
        piece = chance.choice([chance.choice(PIECES), chance.randbytes(1), data[start:][:70]])
        data[at : at + chance.choice([len(piece)] * 6 + [0, 4, len(data)])] = piece
    return bytes(data)


def mutated_log(data, chance):
    source, transactions = io.BytesIO(data[16:]), []
    while transaction := unpack("qb?", source)[1]:
        transactions.append(transaction)
    victim = chance.randrange(len(transactions))
    transactions[victim] = mutated(transactions[victim], chance)
    return data[:16] + b"".join(map(record, transactions))


def outcome(zookeeper):
    try:
        history = history_of(zookeeper, ignore_digest=True)
    except (ConfigError, DataDamaged):
        return "refused"
    rig = serve(history)
    state, epoch = rig.service.state, rig.zxid >> 32
    ends = [entries.expire(id, each.touched, epoch) for id, each in state.sessions.items()]
    rig.commit(ends + [entries.reap(path) for path in state.reapable(2**42)])
    assert (state.sessions, state.tree.ephemerals) == ({}, 0)
    return "imported"


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("target", ["snapshot", "log", "framing"])
async def test_hostile_files(tmp_path, target, seed):
    chance, suffix = random.Random(seed), list(PACKERS)[seed % 3] * (target == "framing")
    zookeeper = busy_zookeeper(tmp_path, seed, 9 if seed % 2 else 5, suffix, count=30)
    snapshot, log = (max(zookeeper.folder.glob(f"{kind}.*")) for kind in ("snapshot", "log"))
    originals = {path: path.read_bytes() for path in (snapshot, log)}
    outcomes = collections.Counter()
    for _ in range(ROUNDS):
        path = {"snapshot": snapshot, "log": log}.get(target) or chance.choice([snapshot, log])
        data = originals[path]
        if target == "snapshot":
            tree = data[: -67 if zookeeper.release == 9 else -13]
            path.write_bytes(sealed(mutated(tree, chance)))
        else:
            path.write_bytes((mutated_log if target == "log" else mutated)(data, chance))
        outcomes[outcome(zookeeper)] += 1
        path.write_bytes(data)
    assert outcomes["refused"]
    assert outcomes["imported"] or target == "framing"
