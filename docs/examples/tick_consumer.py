"""Follows a log of market ticks from outside its cluster, as NumPy arrays.

Start the nodes of ticks.py, and run `python tick_consumer.py 127.0.0.1:7001`. If its member dies,
it carries on from another, and misses nothing.
"""

import sys

import numpy as np

import zabfast

TICK = np.dtype([("price", "<f8"), ("size", "<u4")])


def main(addresses: list[str]) -> None:
    count = volume = 0
    with zabfast.BlockingClient(addresses) as client:
        for batch in client.subscribe(after=0):
            ticks = batch.view(TICK)  # no copy
            count += len(ticks)
            volume += int(ticks["size"].sum())
            print(f"at {batch.zxids[-1]:#x}: {count} ticks, volume {volume}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
