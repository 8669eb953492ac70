import asyncio
import threading

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from support.waiting import until

import zabfast
from zabfast.metrics import NodeCollector


def scrape(registry):
    families = text_string_to_metric_families(generate_latest(registry).decode())
    samples = (sample for family in families for sample in family.samples)
    return {" ".join([each.name, *each.labels.values()]): each.value for each in samples}


def registry_for(node):
    registry = CollectorRegistry(auto_describe=True)
    registry.register(NodeCollector(node))
    return registry


async def test_the_figures_follow_the_node(cluster):
    await cluster.found(1, 2, 3)
    node = cluster[1].node
    registry = registry_for(node)
    await node.transfer_leadership(1)
    zxids = await node.propose_many([b"a"] * 100)
    await until(lambda: node.status().peers[2].lag == 0 and node.status().tolerance)
    seen = scrape(registry)
    expected = {
        "zabfast_has_quorum": 1,
        "zabfast_ready": 1,
        "zabfast_tolerance": 1,
        "zabfast_problem": 0,
        "zabfast_disk sound": 1,
        "zabfast_disk stalled": 0,
        "zabfast_peer_ready 2": 1,
        "zabfast_peer_disk_sound 2": 1,
        "zabfast_clock_skew_seconds": node.status().clock_skew,
        "zabfast_role leading": 1,
        "zabfast_role following": 0,
        "zabfast_position_epoch applied": zxids[-1] >> 32,
        "zabfast_position_counter committed": 101,
        "zabfast_peer_lag_entries 2": 0,
        "zabfast_batch_entries_bucket 64.0": 0,
        "zabfast_batch_entries_bucket 128.0": 1,
        "zabfast_batch_entries_sum": 100,
        "zabfast_commit_seconds_count": 1,
        "zabfast_fsync_seconds_count": 2,  # the first was of the entry that opened its session
        "zabfast_elections_total": node.stats().elections,
    }
    assert {name: seen[name] for name in expected} == expected

    for id in (2, 3):
        await cluster[id].close()
    await until(lambda: not any(peer.connected for peer in node.status().peers.values()))
    seen = scrape(registry)
    assert seen["zabfast_has_quorum"] == seen["zabfast_peer_connected 2"] == 0
    assert (seen["zabfast_ready"], seen["zabfast_problem"]) == (0, 1)


async def test_a_scrape_from_another_thread_reads_the_node_on_its_loop(cluster):
    threads = []

    class Watched(zabfast.Node):
        def status(self):
            threads.append(threading.current_thread())
            return super().status()

    node = Watched(zabfast.Config(1, cluster.root / "1", cluster.addresses([1])))
    registry = registry_for(node)  # before it starts
    async with node:
        assert (await asyncio.to_thread(scrape, registry))["zabfast_voters"] == 1
    assert threads == [threading.current_thread()]


def test_a_blocking_node_needs_no_loop(tmp_path):
    with zabfast.BlockingNode(zabfast.Config(1, tmp_path, {1: "127.0.0.1:0"})) as node:
        node.propose(b"a")
        assert scrape(registry_for(node))["zabfast_position_counter applied"] == 2
