"""Writes the files that `test_format.py` opens. It uses only what every release has.

PYTHONPATH=tests python -P tests/storage/releases/write.py tests/storage/releases/format-N.tar.xz
"""

import asyncio
import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from support.machines import Record
from support.processes import Cluster
from support.waiting import until

ENTRIES = [f"entry {number}" for number in range(60)]
TRIMMED = 20


async def zabfast(*args):
    command = [sys.executable, "-P", "-m", "zabfast", *map(str, args)]
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    out, _ = await process.communicate()
    assert process.returncode == 0
    return out.decode()


def cluster_of(voters, root, machine=Record):
    return Cluster(root, voters, machine=machine, snapshot_bytes=2048)


async def write(node, entries):
    return [await node.propose(entry) for entry in entries]


async def lone(root):
    """Closed cleanly."""
    async with cluster_of(1, root / "lone") as cluster:
        await write(await cluster.start(), ENTRIES)
        await cluster[1].close()


async def three(root):
    """Killed, with node 3 behind. The others are variants of its node 3."""
    async with cluster_of(3, root / "three") as cluster:
        await cluster.found(1, 2, 3)
        await write(cluster[3], ENTRIES[:10])
        await cluster.kill(3)
        await write(cluster[2], ENTRIES[10:])
        await zabfast("backup", cluster.at[1], root / "machine.zab")
        await cluster.kill()

    shutil.copytree(root / "three", root / "damaged")
    async with cluster_of(3, root / "damaged") as cluster:
        min((cluster.root / "3").glob("log-*")).write_bytes(b"rot")
        await (await cluster.start(3)).close()

    # Wiped, and then in touch with the leader alone, so that format 1 does not trust it again.
    shutil.copytree(root / "three", root / "wiped", ignore=shutil.ignore_patterns("3"))
    async with cluster_of(3, root / "wiped") as cluster:
        await cluster.start(1, 2)
        await cluster[1].transfer_leadership(1)
        at = cluster.at
        cluster._configs[3] |= {"voters": {1: at[1], 2: at[4], 3: at[3]}, "listen": at[5]}
        await (await cluster.start(3)).sync()
        await cluster.kill()


async def restored(root):
    """Never started."""
    on_each = "--cluster" in await zabfast("restore", "--help")
    for name, voters in ("restored-lone", [1]), ("restored", [1, 2, 3]):
        options = [f"--voter={id}=127.0.0.1:{7000 + id}" for id in voters]
        for id in voters if on_each else [1]:
            place = root / "machine.zab", root / name / str(id), f"--id={id}"
            made = json.loads(await zabfast("restore", *place, *options, "--json"))
            options.append(f"--cluster={made['cluster']}")


async def plain(root):
    """A log with no machine. Gives the zxid that it is trimmed to."""
    async with cluster_of(1, root / "plain", lambda: None) as cluster:
        node = await cluster.start()
        zxids = await write(node, ENTRIES[:50])
        await node.trim(zxids[TRIMMED - 1])
        await write(node, ENTRIES[50:])

        async def compacted():
            return (await node.stats()).snapshots_taken

        await until(compacted)
        await zabfast("backup", cluster.at[1], root / "plain.zab")
        await cluster.kill()
    return zxids[TRIMMED - 1]


async def main(root):
    for each in ("lone", "three", "plain"):
        (root / each).mkdir()
    await lone(root)
    await three(root)
    await restored(root)
    expected = {"entries": ENTRIES, "trimmed": await plain(root), "kept": ENTRIES[TRIMMED:]}
    (root / "expected.json").write_text(json.dumps(expected))


def without_logs(member):
    return None if member.name.endswith(".log") else member


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        asyncio.run(main(Path(root)))
        with tarfile.open(sys.argv[1], "x:xz") as archive:
            archive.add(root, ".", filter=without_logs)
