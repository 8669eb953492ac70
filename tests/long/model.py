"""Search the Spin model at larger bounds: python tests/long/model.py [SWITCHES ...]

Each search is exhaustive, and takes up to 8 GB. To run one of your own, quote its switches, which
tests/model/zab.pml explains: "NODES=3 LISTED=3 EPOCHS=3 ENTRIES=2 WIPES=1 RULES=OLD".
"""

import argparse
import sys

from support.spin import search

BOUNDS = [
    # From blank disks.
    "NODES=3 LISTED=3 EPOCHS=2 ENTRIES=1 WIPES=3 PROMPT",
    "NODES=5 LISTED=5 EPOCHS=2 ENTRIES=0 WIPES=1 INIT=3 RIVALS=2 PROMPT",
    "NODES=3 LISTED=3 EPOCHS=2 ENTRIES=2 WIPES=1 INIT=2 PROMPT",
    # With every ack and commit as a step of its own.
    "NODES=3 LISTED=3 EPOCHS=3 ENTRIES=2 WIPES=1 FOUNDED",
    "NODES=3 LISTED=3 EPOCHS=2 ENTRIES=3 WIPES=1 FOUNDED",
    "NODES=4 LISTED=4 EPOCHS=2 ENTRIES=2 WIPES=0 FOUNDED",
    "NODES=4 LISTED=3 EPOCHS=2 ENTRIES=2 WIPES=0 FOUNDED",
    # Healing, removal and growth.
    "NODES=3 LISTED=3 EPOCHS=3 ENTRIES=3 WIPES=1 FOUNDED PROMPT",
    "NODES=3 LISTED=3 EPOCHS=2 ENTRIES=3 WIPES=2 FOUNDED PROMPT",
    "NODES=3 LISTED=1 EPOCHS=3 ENTRIES=3 WIPES=0 FOUNDED PROMPT",
    "NODES=4 LISTED=3 EPOCHS=2 ENTRIES=2 WIPES=1 FOUNDED PROMPT",
    "NODES=4 LISTED=4 EPOCHS=3 ENTRIES=2 WIPES=0 FOUNDED PROMPT",
    "NODES=5 LISTED=5 EPOCHS=2 ENTRIES=1 WIPES=1 FOUNDED PROMPT",
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("switches", nargs="*", default=BOUNDS)
    failed = False
    for switches in parser.parse_args().switches:
        result = search(switches, large=True)
        cost = f"{result.states:>11,} states {result.seconds:4.0f} s {result.mebibytes:5.0f} MiB"
        print(
            f"{switches:<68}{cost}  {'FOUND' if result.schedule else 'nothing found'}", flush=True
        )
        if result.schedule:
            failed = True
            print(result.schedule)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
