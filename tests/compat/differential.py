"""Send the same seeded random operations to ZooKeeper and to zabfast, and compare every answer."""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

from compat import certificates, differences
from compat.pair import SETTINGS, Mismatch, Pair
from compat.workload import Round
from support.ensemble import SERVERS, Ensemble
from support.zkwire import OPS, Event, Reply, Stat

ROUND = 500  # operations on one tree, with one set of sessions
# A run that never met one of these has not tested what it claims to.
ERRORS = {-5, -6, -8, -101, -102, -103, -108, -110, -111, -114, -115, -121, -123, -125}
SUCCESSES = OPS.keys() - {"check", "reconfig", "unknown", "error"} | {"event"}


def alter_stats(change):
    def alter(message):
        if not isinstance(message, Reply):
            return message
        values = (change(v) if isinstance(v, Stat) else v for v in message.values)
        return message._replace(values=tuple(values))

    return lambda heard: [alter(message) for message in heard]


PLANTS = {
    "lost events": lambda heard: [m for m in heard if not (isinstance(m, Event) and m.type == 4)],
    "events after replies": lambda heard: sorted(heard, key=lambda m: isinstance(m, Event)),
    "a wrong cversion": alter_stats(lambda stat: stat._replace(cversion=stat.children)),
    "a stale pzxid": alter_stats(lambda stat: stat._replace(pzxid=stat.czxid)),
    "no owner": alter_stats(lambda stat: stat._replace(owner=0)),
}


def play(pair, seed, number):
    """One round. Returns its count of operations, and a report if the servers differed."""
    round = Round(pair, f"{seed}/{number}", f"/round{number}")
    try:
        round.run(ROUND)
        return round.count, None
    except Mismatch as mismatch:
        return round.count, [*pair.transcript, str(mismatch)]
    finally:
        pair.clear()


def compare(pair, options):
    total = failures = 0
    for number in itertools.count() if options.round is None else [options.round]:
        count, report = play(pair, options.seed, number)
        total += count
        if report:
            failures += 1
            print(f"--- replay with --seed {options.seed} --round {number}")
            print(*(report[-1:] if options.round is None else report), sep="\n", flush=True)
        if total >= options.operations or failures == 20:
            break
    events = sum(count for (op, _), count in pair.seen.items() if op == "event")
    print(f"{total} operations, {events} watch events, {failures} rounds differed")
    return failures


def gaps(seen):
    succeeded = {op for op, error in seen if error >= 0}
    return [*SUCCESSES - succeeded, *ERRORS - {error for _, error in seen}]


def missed_plants(pair, seed):
    missed = []
    for name, pair.plant in PLANTS.items():
        if not any(play(pair, seed, number)[1] for number in range(3)):
            missed.append(name)
    pair.plant = None
    print(f"{len(PLANTS) - len(missed)} of {len(PLANTS)} planted differences were caught", *missed)
    return missed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operations", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--round", type=int, help="play this round alone, and show all of it")
    parser.add_argument("--server", choices=SERVERS, default="zabfast")
    parser.add_argument("--size", type=int, default=3, help="servers that the sessions move among")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as root,
        Ensemble(Path(root, "oracle"), 1, "zookeeper", SETTINGS | {"forceSync": "no"}) as oracle,
        Ensemble(Path(root, "subject"), options.size, options.server, SETTINGS) as subject,
    ):
        pair = Pair(oracle, subject)
        failed = compare(pair, options)
        if failed or options.round is not None:
            return bool(failed)
        if unseen := gaps(pair.seen):
            print("the run was too short to meet:", *unseen)
        missed = missed_plants(pair, options.seed)
        untrue = options.server == "zabfast" and differences.untrue(oracle, subject)
        misnamed = options.server == "zabfast" and certificates.misnamed(Path(root))
        return bool(unseen or missed or untrue or misnamed)


if __name__ == "__main__":
    sys.exit(main())
