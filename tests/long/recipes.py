"""Twenty processes use the recipes through kills, pauses and partitions of members and holders.

No two may believe that they hold the lock, and tokens must only grow. A killed process's lock and
registry entry must go within the ttl and a second. No job may be lost, or come again without cause.

    python tests/long/recipes.py [--faults 100] [--seed 0]
"""

import argparse
import random
import tempfile
from itertools import cycle, islice, product

import uvloop
from support.contenders import TTL, Contest

KINDS = "kill", "pause", "partition"
VICTIMS = "holder", "leader", "member", "holder and leader"
SECONDS = 0.3, 1.3, TTL + 0.7  # a blip, time for an election, and time for a session to end


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--processes", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    every = list(product(KINDS, VICTIMS, SECONDS))
    random.Random(options.seed).shuffle(every)
    faults = islice(cycle(every), options.faults)
    with tempfile.TemporaryDirectory() as root:
        async with Contest(root, options.processes, options.seed) as contest:
            for what, figure in sorted((await contest.run(faults)).items()):
                print(f"{figure:>10,} {what}")
    print("passed")


if __name__ == "__main__":
    uvloop.run(main())
