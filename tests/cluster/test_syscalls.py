"""Nodes under strace, which shows the order of their system calls and makes chosen ones fail."""

import os
import pickle
import re
import shutil

import pytest
from support.direct import needs_uring
from support.processes import Cluster
from support.waiting import until

from zabfast import ConfigError, Stopped
from zabfast._native import platform
from zabfast._native.wire.mark import ACK, pack_mark

pytestmark = pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")


SYNC, WRITES = "fdatasync" if platform.LINUX else "fsync", "pwrite64"


def strace(output, calls, tampering=None, uring=False):
    """Unless `uring`, the kernel seems to have none, as in most containers."""
    options = ["--daemonize", "--follow-forks", "--seccomp-bpf", "-xxy", "-s", "8192"]
    options += [f"--inject={tampering}"] if tampering else []
    options += [] if uring else ["--inject=io_uring_setup:error=EPERM"]
    return ["strace", *options, "-o", output, f"--trace={calls},io_uring_setup"]


def escaped(data):
    return "".join(rf"\\x{byte:02x}" for byte in data)


async def test_the_sync_completes_before_the_ack_is_sent(tmp_path):
    calls = f"{WRITES},{SYNC},write,writev,sendto,sendmsg"
    async with Cluster(tmp_path, 2, machine=lambda: None, timeout=5) as cluster:
        # With two voters, every write needs both. Syncs are slowed, the follower's most,
        # so that an ack which did not wait for one would be sure to overtake it.
        for id, delay in (1, "20ms"), (2, "5ms"):
            trace = tmp_path / f"{id}.trace"
            await cluster.start(id, wrapper=strace(trace, calls, f"{SYNC}:delay_enter={delay}"))
        assert await cluster.leader() == 2
        entries = {await cluster[2].propose(data): data for data in map(os.urandom, [16] * 10)}

    for id, ack_of in (
        (1, lambda zxid: pack_mark(ACK, zxid)),
        (2, lambda z: pickle.dumps(z, 2)[2:-1]),
    ):
        trace = tmp_path / f"{id}.trace"
        await until(lambda trace=trace: "killed by SIGKILL" in trace.read_text(), "strace to end")
        text = trace.read_text()
        for zxid, data in entries.items():
            write = re.search(rf"^(\d+) +pwrite\w+\(\d+(<.*?>),.*{escaped(data)}", text, re.M)
            thread, file = map(re.escape, write.groups())
            began = re.compile(rf"^{thread} +{SYNC}\(\d+{file}", re.M).search(text, write.end())
            ended = re.compile(rf"^{thread} .*{SYNC}.* = 0", re.M).search(text, began.start())
            ack = re.search(rf"^\d+ +(write|send).*{escaped(ack_of(zxid))}", text, re.M)
            assert ended.end() < ack.start()


@needs_uring
async def test_a_direct_write_is_collected_before_the_ack_is_sent(tmp_path):
    """strace cannot see into the queues. tests/storage/test_direct.py shows what the disk gets."""
    calls, trace = f"io_uring_enter,{WRITES},read,recvfrom,write,sendto", tmp_path / "trace"
    async with Cluster(tmp_path, 2, machine=lambda: None, timeout=5) as cluster:
        await cluster.start(1, wrapper=strace(trace, calls, uring=True))
        await cluster.start(2)
        assert await cluster.leader() == 2
        entries = {await cluster[2].propose(data): data for data in map(os.urandom, [16] * 10)}
    await until(lambda: "killed by SIGKILL" in trace.read_text(), "strace to end")
    text, direct = trace.read_text(), 0
    for zxid, data in entries.items():
        arrival = re.search(escaped(data), text)
        ack = re.search(escaped(pack_mark(ACK, zxid)), text)
        between = text[arrival.end() : ack.start()]
        if not re.search(escaped(data), between):  # or the thread was given it
            assert re.search(r"io_uring_enter\(\d+<[^,]*, 1, .*GETEVENTS", between, re.S)
            direct += 1
    assert direct > len(entries) / 2


async def halts(cluster, id, wrapper):
    """Start a node that is bound to fail, and give its reason."""
    with pytest.raises((ConfigError, Stopped)) as stopped:
        await cluster.start(id, wrapper=wrapper)
        await cluster[id].wait_stopped()
    await cluster.kill(id)
    return str(stopped.value)


@pytest.mark.parametrize("call", [SYNC, WRITES])
async def test_a_disk_error_in_any_phase_halts_the_node_and_loses_nothing(tmp_path, call):
    """Each run gets one call further: through opening, election and recovery to broadcast."""
    async with Cluster(tmp_path) as cluster:
        await cluster.start()
        await cluster.load(1)
        await cluster.progress()
        await cluster.kill(2, 3)
        for nth in range(1, 13):
            wrapper = strace(os.devnull, call, f"{call}:error=EIO:when={nth}")
            assert "Input/output error" in await halts(cluster, 3, wrapper)
        await cluster.start()
        await cluster.progress()
        await cluster.verify()


async def test_a_full_disk_halts_a_node_which_restarts_unaided(tmp_path):
    async with Cluster(tmp_path, voters=1) as cluster:
        await cluster.start(wrapper=strace(os.devnull, WRITES, f"{WRITES}:error=ENOSPC:when=100+"))
        await cluster.load()
        with pytest.raises(Stopped, match="No space left on device"):
            await cluster[1].wait_stopped()
        assert cluster.acknowledged(0)
        await cluster.kill()
        await cluster.start()
        await cluster.load()
        await cluster.progress()
        await cluster.verify()
