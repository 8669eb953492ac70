"""Run the simulator over many seeds: python tests/long/simulate.py [--seeds 20000] [--first 0]

To look into one failure, run it alone: --first SEED --seeds 1.
Seeds from 1,000,000 add clients, and those from 2,000,000 add the recipes.
"""

import argparse
import multiprocessing
import sys
import time
import traceback
from collections import Counter

from support.nemesis.run import CLIENT_SEEDS, RARE_PATHS, VERY_RARE_PATHS, simulate


def attempt(seed):
    try:
        return seed, simulate(seed).reached, None
    except Exception:
        return seed, Counter(), traceback.format_exc()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, help="processes (default: one a core)")
    options = parser.parse_args()
    reached, failed, began = Counter(), 0, time.monotonic()
    seeds = range(options.first, options.first + options.seeds)
    with multiprocessing.Pool(options.jobs) as pool:
        for seed, paths, failure in pool.imap_unordered(attempt, seeds, 10):
            reached += paths
            if failure:
                failed += 1
                summary = failure if len(seeds) == 1 else failure.splitlines()[-2]
                print(f"seed {seed}: {summary}", flush=True)
    for path, count in reached.most_common():
        if not path.startswith("rot on"):
            print(f"{count:>10,} {path}")
    # Histories with clients draw on fewer kinds of machine.
    expected = (*RARE_PATHS, *VERY_RARE_PATHS) if len(seeds) > 1 and seeds[0] < CLIENT_SEEDS else ()
    missed = [path for path in expected if not reached[path]]
    if missed:
        print("never reached:", ", ".join(missed))
    print(f"{time.monotonic() - began:.0f} s")
    print(f"{len(seeds) - failed} passed, {failed} failed")
    return bool(failed or missed)


if __name__ == "__main__":
    sys.exit(main())
