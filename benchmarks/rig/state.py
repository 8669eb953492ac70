"""Measurements of machines whose state is large."""

from functools import partial

from rig import jobs, large
from rig.cluster import Cluster
from rig.figures import Bench, Figures, require
from rig.machines import Setup


def longest_write(bench: Bench, records: int) -> Figures:
    settings = {"snapshot_bytes": 8 << 20}
    with bench.scratch() as root, Cluster(root, Setup(large.Records), settings=settings) as cluster:
        cluster.run(cluster.roles()[0], large.grow, records=records)
        cluster.settle()
        cluster.run(leader := cluster.roles()[0], large.grow, records=0)
        waits = cluster.run(leader, large.write_through_both)
        drifts = [cluster.run(id, jobs.stats).drifts for id in cluster.ids]
        require(not any(drifts), "a replica reported drift")
    return {"pause_ms": max(waits) * 1e3}


def sqlite_restart(bench: Bench, megabytes: int, transfers: int = 50_000) -> Figures:
    """From opening the database after a SIGKILL until the node is up to date."""
    with bench.scratch() as root:
        large.ledger(root / "sqlite", megabytes).db.close()
        with Cluster(root, Setup(partial(large.ledger, root / "sqlite")), voters=1) as cluster:
            cluster.run(1, large.pay, times=transfers)
            cluster.kill(1)
            seconds = cluster.start(1)
            balance, opening = cluster.run(1, large.pay, times=0)
    require(balance == transfers, f"{balance} transfers are left of {transfers}")
    return {"restart_s": opening + seconds}
