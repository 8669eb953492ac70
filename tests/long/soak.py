"""Three processes write at full load. Memory, disk use and descriptors must stay level.

The first fifth of the run is a warm-up. The peaks of its last two fifths may then exceed those of
the two before by only a small margin. There must be no election and no report of drift, and no
write may fail or be lost.

    python tests/long/soak.py
"""

import argparse
import asyncio
import sys
import tempfile
import time

import uvloop
from support.machines import ComparedStreams
from support.processes import Cluster

MIB = 1 << 20
SAMPLE_SECONDS = 0.1
# Disk use is a sawtooth in steps of one 32 MiB segment, and each live segment has a descriptor.
MARGINS = {"memory, MiB": 16, "disk, MiB": 64, "descriptors": 4}


def sample(cluster):
    return {
        (name, id): value
        for id, member in cluster.running.items()
        for name, value in zip(
            MARGINS,
            (member.memory() // MIB, cluster.disk_use(id) // MIB, member.descriptors()),
            strict=True,
        )
    }


async def peaks(cluster, seconds):
    highest, deadline = sample(cluster), time.monotonic() + seconds
    while time.monotonic() < deadline:
        await asyncio.sleep(SAMPLE_SECONDS)
        highest = {key: max(value, highest[key]) for key, value in sample(cluster).items()}
    return highest


async def soak(root, seconds):
    """Print the figures, and return whether all is well."""
    async with Cluster(root, machine=ComparedStreams) as cluster:
        await cluster.start()
        await cluster.leader()
        before = await cluster.elections()
        await cluster.load(rows=1000, window=7, pause=0)
        await asyncio.sleep(seconds / 5)
        early, late = await peaks(cluster, seconds * 2 / 5), await peaks(cluster, seconds * 2 / 5)
        entries = sum(tally["acknowledged"] for tally in (await cluster.verify()).values())
        elections = await cluster.elections() - before
        drifts = sum([(await member.stats()).drifts for member in cluster.running.values()])
        epoch = (await cluster[1].status()).epoch

    print(f"{entries:,} entries of 104 bytes in {seconds:.0f} s: {entries / seconds:,.0f} a second")
    print(f"{elections} elections; epoch {epoch}; {drifts} reports of drift")
    grown = [key for key in early if late[key] > early[key] + MARGINS[key[0]]]
    for key in sorted(early):
        verdict = "GREW" if key in grown else "level"
        print(f"{key[0]:12} node {key[1]}: peak {early[key]:4}, then {late[key]:4}  {verdict}")
    return not (grown or elections or drifts)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=10)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        return not uvloop.run(soak(root, options.minutes * 60))


if __name__ == "__main__":
    sys.exit(main())
