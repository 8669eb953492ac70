"""A replicated stream of market ticks, written and read as NumPy arrays.

Run `python ticks.py ID` for 1, 2 and 3. Each node publishes made-up ticks and follows everyone's.
All print the same totals at the same zxid, and after a restart they replay the stream from disk.
"""

import asyncio
import logging
import sys

import numpy as np

import zabfast

TICK = np.dtype([("price", "<f8"), ("size", "<u4")])


async def publish(node: zabfast.Node[None]) -> None:
    random = np.random.default_rng()
    ticks = np.empty(1000, TICK)  # free to reuse as soon as propose_many returns
    while True:
        ticks["price"] = random.normal(100, 1, len(ticks))
        ticks["size"] = random.integers(1, 100, len(ticks))
        zxids = await node.propose_many(ticks, timeout=float("inf"))
        print(f"published up to {zxids[-1]:#x}", flush=True)
        await asyncio.sleep(0.2)


async def follow(node: zabfast.Node[None]) -> None:
    count, volume, turnover = 0, 0, 0.0
    # A subscriber that saves its totals would save the zxid with them, and resume after it.
    async for batch in node.subscribe(after=0):
        ticks = batch.view(TICK)  # no copy
        count += len(ticks)
        volume += int(ticks["size"].sum())
        turnover += float((ticks["price"] * ticks["size"]).sum())
        mean = turnover / volume
        print(f"at {batch.zxids[-1]:#x}: {count} ticks, mean price {mean:.6f}", flush=True)


async def main(id: int) -> None:
    voters = {1: "127.0.0.1:7001", 2: "127.0.0.1:7002", 3: "127.0.0.1:7003"}
    # With no machine, the node keeps every entry until someone calls node.trim(zxid).
    async with zabfast.Node(zabfast.Config(id, f"ticks/{id}", voters)) as node:
        await asyncio.gather(publish(node), follow(node))


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    asyncio.run(main(int(sys.argv[1])))
