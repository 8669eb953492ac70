"""Measurements of the engine. Each starts a cluster of its own."""

import math
import os
import secrets
import shutil
import statistics
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import zabfast
from rig import arrays, disk, jobs, processes
from rig.cluster import Cluster
from rig.figures import Bench, Figures, NotInstalled, percentiles, require
from rig.machines import Checked, Setup, unencrypted_node

BATCHES = Setup(arrays.EachBatch)
LEADER, FOLLOWER = 0, 1  # places in `Cluster.roles()`
DISTURBANCES = 3


def rate(bench: Bench, load: Callable[..., Any], on: int = LEADER, **options: Any) -> Figures:
    """A load at full speed. `options` are those of `Cluster`."""
    with bench.scratch() as root, Cluster(root, **options) as cluster:
        return cluster.sustain(cluster.roles()[on], load, bench.seconds)


def bandwidth(bench: Bench, size: float, **options: Any) -> Figures:
    """`rate`, for entries whose mean size is `size`."""
    figures = rate(bench, **options)
    return {"mb_per_s": figures["per_s"] * size / 1e6, **figures}


def rate_with_tls(bench: Bench, load: Callable[..., Any], **options: Any) -> Figures:
    import trustme

    with bench.scratch() as root:
        authority, own, ca = trustme.CA(), root / "own.pem", root / "ca.pem"
        authority.cert_pem.write_to_path(ca)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
        return rate(bench, load, settings={"tls": zabfast.Tls(own, own, ca)}, **options)


def rate_with_secret(
    bench: Bench, load: Callable[..., Any], encrypted: bool, setup: Setup | None = None
) -> Figures:
    """Between network namespaces, where a secret turns TLS on."""
    if os.geteuid() or not shutil.which("ip"):
        raise NotInstalled("network namespaces need root and iproute2")
    setup = replace(setup or Setup(), node=zabfast.Node if encrypted else unencrypted_node)
    return rate(bench, load, setup=setup, apart=True, settings={"secret": secrets.token_hex()})


def rate_with_laggard(bench: Bench, seconds_an_entry: float) -> Figures:
    """Bulk writes, counted without the one follower that cannot keep up."""
    with bench.scratch() as root, Cluster(root, Setup(arrays.Hindered)) as cluster:
        *quick, slow = cluster.roles()
        cluster.run(slow, arrays.hinder, seconds=seconds_an_entry)
        figures = cluster.sustain(quick[LEADER], arrays.bulk, bench.seconds, counted=quick)
        cluster.run(slow, arrays.hinder, seconds=0)
        cluster.settle()
        return figures


def rate_with_slow_leader(bench: Bench, load: Callable[..., Any], sync_seconds: float) -> Figures:
    with (
        disk.slow(bench, sync_seconds) as folder,
        bench.scratch() as root,
        Cluster(root, folders={3: folder}) as cluster,
    ):
        cluster.run(3, jobs.transfer, to=3)
        figures = cluster.sustain(3, load, bench.seconds)
        require(cluster.roles()[LEADER] == 3, "the replica with the slow disk lost the lead")
        return figures


def open_loop(bench: Bench, share: float) -> Figures:
    """Steady arrivals, at a share of what the same cluster has just done when pipelined."""
    with bench.scratch() as root, Cluster(root, Setup(Checked)) as cluster:
        leader = cluster.roles()[LEADER]
        per_s = share * cluster.sustain(leader, jobs.pipeline, bench.seconds / 4)["per_s"]
        load = partial(jobs.arrivals, per_s=per_s)
        return cluster.complete(leader, load, laps=round(per_s * bench.seconds))


def fill(cluster: Cluster, entries: int) -> None:
    """Write at least that many entries."""
    cluster.complete(cluster.roles()[LEADER], arrays.bulk, math.ceil(entries / arrays.WINDOW))


def subscribe(bench: Bench, entries: int) -> Figures:
    """A follower reads a plain log from its start. A restart first empties the node's memory."""
    with bench.scratch() as root, Cluster(root, Setup(machine=None)) as cluster:
        fill(cluster, entries)
        reader = cluster.roles()[FOLLOWER]
        cluster.kill(reader)
        cluster.start(reader)
        count, seconds = cluster.run(reader, arrays.subscribe, entries=entries)
        return {"per_s": count / seconds}


def rejoin(bench: Bench, entries: int, missed: bool, **options: Any) -> Figures:
    """A killed follower applies `entries`: from its log, or the leader's if it `missed` them."""
    with bench.scratch() as root, Cluster(root, BATCHES, **options) as cluster:
        follower = cluster.roles()[FOLLOWER]
        if missed:
            cluster.kill(follower)
        fill(cluster, entries)
        if not missed:
            cluster.kill(follower)
        seconds = cluster.start(follower)
        count = cluster.settle()
        require(count >= entries, "entries are missing")
        restored = cluster.run(follower, jobs.stats).snapshots_restored
        require(not restored, "a snapshot stood in for the entries")
        return {"per_s": count / seconds}


def large_snapshot(bench: Bench, megabytes: int) -> Figures:
    """Single writes while the nodes take a snapshot, and then a follower that needs it."""
    setup = Setup(partial(arrays.Heavy, megabytes))
    with bench.scratch() as root, Cluster(root, setup) as cluster:
        leader, _, absent = cluster.roles()
        cluster.kill(absent)
        # Only the second snapshot is sure to drop the log that the absent follower needs.
        least, latencies = zabfast.Config.snapshot_bytes, []
        for count, interval in enumerate([least, max(least, megabytes * 10**6)], 1):
            fill(cluster, interval // len(jobs.ENTRY) + 1)
            latencies += cluster.run(leader, jobs.write_until_snapshots, count=count)
        require(latencies, "the snapshot was over before the first write")
        seconds = cluster.start(absent)
        cluster.settle()
        require(cluster.run(absent, jobs.stats).snapshots_restored, "no snapshot was sent")
        return {
            "mb_per_s": megabytes / seconds,
            "pause_ms": max(latencies) * 1e3,
            **percentiles(latencies),
        }


def pauses(bench: Bench, disturb: Callable[[Cluster, int, int], float]) -> Figures:
    """The median wait of a writer on a follower. The writer's node changes each time."""
    with bench.scratch() as root, Cluster(root, BATCHES) as cluster:
        waits = []
        for turn in range(DISTURBANCES):
            leader, *followers = cluster.roles()
            waits.append(disturb(cluster, leader, followers[turn % 2]))
            cluster.settle()
        return {"pause_ms": statistics.median(waits) * 1e3, **percentiles(waits)}


def kill_leader(cluster: Cluster, leader: int, writer: int) -> float:
    wait = cluster.run(writer, jobs.pause, disturb=partial(jobs.kill, pid=cluster.pid(leader)))
    cluster.reap(leader)
    cluster.start(leader)
    return wait


def transfer(cluster: Cluster, leader: int, writer: int) -> float:
    (heir,) = set(cluster.ids) - {leader, writer}
    return cluster.run(writer, jobs.pause, disturb=partial(jobs.transfer, to=heir))


def roll_over(cluster: Cluster, leader: int, writer: int) -> float:
    return cluster.run(writer, jobs.pause, disturb=arrays.exhaust_counter)


def idle(bench: Bench) -> Figures:
    with bench.scratch() as root, Cluster(root) as cluster:
        return processes.footprint([cluster.pid(id) for id in cluster.ids], bench.seconds)
