"""Checkpoints with default settings, on virtual time: each kind of drift is found and mended."""

import asyncio
import itertools
import logging

import pytest
from support.checked import CheckedCluster

import zabfast
from zabfast import command
from zabfast._driver import hosted
from zabfast._driver.judge import decide
from zabfast._driver.repair import Repair
from zabfast._protocol.messages import Digested
from zabfast._summary import Basis

CLOCK = itertools.count()


class Stock(zabfast.Replicated):
    shelves: dict[str, int] = {}
    stamp: int = 0
    factor: zabfast.Local[int] = 1  # stands for the code that a node runs

    @command
    def add(self, item: str) -> None:
        self.shelves[item] = self.shelves.get(item, 0) + self.factor

    @command
    def read_clock(self) -> None:
        self.stamp = next(CLOCK)

    @command
    def spoil(self, spoilt: bool) -> None:
        self.stamp = print if spoilt else 0


@pytest.fixture(params=["small", "large"], autouse=True)
def size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(hosted, "INLINE_BYTES", 0)


class Unaudited(CheckedCluster):
    def _audit(self):
        """These machines are faulty on purpose."""


def play(scenario, snapshot_bytes=64 << 20, **options):
    for seed in range(3):
        Unaudited(Stock, seed=seed, snapshot_bytes=snapshot_bytes, **options).run(scenario)


def problems(cluster):
    return {id: cluster[id].status().problem for id in cluster.running}


def each(cluster, look):
    return [look(cluster[id]) for id in cluster.running]


def agree(cluster):
    first, *others = each(cluster, lambda node: node.machine.state_digest())
    return all(other == first for other in others)


async def filled(cluster):
    await cluster[1].call(Stock.add, "nut")
    await asyncio.sleep(20)


@pytest.mark.parametrize("victim", ["leader", "follower", "observer"])
def test_a_change_from_outside_is_undone_and_the_old_state_is_kept(victim, caplog):
    async def scenario(cluster):
        await filled(cluster)
        leader = await cluster.leader()
        id = {"leader": leader, "follower": leader % 3 + 1, "observer": 4}[victim]
        cluster[id].machine.shelves.clear()
        await cluster.until(lambda: agree(cluster) and not any(problems(cluster).values()))
        assert each(cluster, lambda node: node.machine.shelves) == [{"nut": 1}] * 4
        counts = each(cluster, lambda node: (node.stats().drifts, node.stats().repairs))
        assert counts == [(1, 1) if other == id else (0, 0) for other in cluster.running]
        await asyncio.sleep(1)
        assert sum(name.startswith("drifted-") for name in cluster.directory(id).names()) == 1
        cluster.cut_power(id)
        assert (await cluster.start(id)).machine.shelves == {"nut": 1}

    play(scenario, observers=1)
    errors = [record.message for record in caplog.records if record.levelno == logging.ERROR]
    assert errors
    assert all("'shelves' of Stock" in error for error in errors)


def test_a_repair_waits_for_a_descriptor():
    async def scenario(cluster):
        await filled(cluster)
        directory = cluster.process(2).directory
        cluster.before(Repair, "_on_whole", lambda *_: setattr(directory, "has_descriptors", False))
        cluster[2].machine.shelves.clear()
        await cluster.until(lambda: not directory.has_descriptors)
        await asyncio.sleep(2)
        assert cluster[2].stats().repairs == 0
        directory.has_descriptors = True
        await cluster.until(lambda: agree(cluster))

    play(scenario)


def test_after_a_command_that_reads_the_clock_all_take_the_leader_s_state_and_say_so():
    async def scenario(cluster):
        await cluster[1].call(Stock.read_clock)
        leader = await cluster.leader()
        await cluster.settle()
        stamp = cluster[leader].machine.stamp
        await cluster.until(lambda: agree(cluster))
        await asyncio.sleep(60)
        assert each(cluster, lambda node: node.machine.stamp) == [stamp] * 3
        assert all("no majority" in problem for problem in problems(cluster).values())

    play(scenario)


def test_a_node_with_other_code_is_mended_under_load_and_no_call_fails():
    async def scenario(cluster):
        cluster[2].machine.factor = 2
        calls = 0
        while cluster[2].stats().repairs < 3:
            await cluster[2].call(Stock.add, "nut")
            calls += 1
            await asyncio.sleep(0.02)
        await cluster.settle()
        await cluster.until(lambda: agree(cluster))
        assert each(cluster, lambda node: node.machine.shelves) == [{"nut": calls}] * 3

    play(scenario, snapshot_bytes=4096)


def test_two_replicas_that_differ_wait_for_the_third():
    async def scenario(cluster):
        await filled(cluster)
        leader = await cluster.leader()
        cluster.kill(absent := leader % 3 + 1)
        cluster[leader].machine.shelves.clear()
        await cluster[leader].call(Stock.add, "bolt")
        await cluster.until(lambda: all(problems(cluster).values()))
        await asyncio.sleep(60)
        assert each(cluster, lambda node: node.stats().repairs) == [0, 0]
        await cluster.start(absent)
        await cluster.until(lambda: agree(cluster) and not any(problems(cluster).values()))
        assert cluster[leader].machine.shelves == {"nut": 1, "bolt": 1}

    play(scenario)


@pytest.mark.parametrize("is_found_first", [True, False])
def test_the_third_replica_decides_from_the_log_however_long_it_was_away(is_found_first):
    async def scenario(cluster):
        await filled(cluster)
        leader = await cluster.leader()
        cluster.kill(absent := leader % 3 + 1)
        cluster[leader].machine.shelves.clear()
        await cluster[leader].call(Stock.add, "bolt")
        while is_found_first and not all("differs" in str(it) for it in problems(cluster).values()):
            await asyncio.sleep(0.1)
        for _ in range(200):
            await cluster[leader].call(Stock.add, "bolt")
        await cluster.start(absent)
        await cluster.until(lambda: agree(cluster) and not any(problems(cluster).values()))
        assert cluster[leader].machine.shelves == {"nut": 1, "bolt": 201}

    play(scenario, snapshot_bytes=4096)


def test_the_log_is_still_compacted_while_a_voter_is_away():
    async def scenario(cluster):
        await filled(cluster)
        leader = await cluster.leader()
        cluster.kill(leader % 3 + 1)
        before = cluster[leader].stats().snapshots_taken
        for _ in range(1000):
            await cluster[leader].call(Stock.add, "bolt")
            await asyncio.sleep(0.01)
        assert cluster[leader].stats().snapshots_taken >= before + 3

    play(scenario, snapshot_bytes=4096)


@pytest.mark.parametrize("changed", [(1, 2), (1, 2, 3)])
def test_a_replay_by_changed_code_is_caught_and_cannot_outvote_a_sound_replica(changed):
    async def scenario(cluster):
        await filled(cluster)
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setitem(cluster[1].machine._zabfast.own.defaults, "factor", 2)
            for id in changed:
                cluster.kill(id)
            for id in changed:
                await cluster.start(id)
        await asyncio.sleep(30)
        if len(changed) == 2:
            assert each(cluster, lambda node: node.machine.shelves) == [{"nut": 1}] * 3
        else:
            assert all("agreed before this start" in each for each in problems(cluster).values())
            for id in changed:
                await cluster[id].close()
            await cluster.settle()  # which starts them with the old code
            await asyncio.sleep(30)
            assert each(cluster, lambda node: node.machine.shelves) == [{"nut": 1}] * 3

    play(scenario)


def test_after_a_clean_stop_changed_code_runs_no_old_entry():
    async def scenario(cluster):
        await cluster[1].call(Stock.add, "nut")
        await cluster[1].close()
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setitem(cluster[1].machine._zabfast.own.defaults, "factor", 2)
            await cluster.start(1)
        await cluster[1].sync()
        assert cluster[1].machine.shelves == {"nut": 1}

    play(scenario, voters=1)


def test_a_quiet_cluster_logs_nothing_and_reports_nothing():
    async def scenario(cluster):
        await filled(cluster)
        logged = cluster[1].status().logged
        await asyncio.sleep(200)
        assert cluster[1].status().logged == logged
        assert not any(problems(cluster).values())

    play(scenario)


def test_state_that_cannot_be_snapshotted_is_a_problem_until_a_call_mends_it():
    async def scenario(cluster):
        await cluster[1].call(Stock.spoil, True)
        await cluster.until(lambda: all(problems(cluster).values()))
        for _ in range(200):
            await cluster[1].call(Stock.add, "nut")
        assert all("Stock.stamp is a builtin_function" in it for it in problems(cluster).values())
        assert each(cluster, lambda node: node.stats().snapshots_taken) == [0] * 3
        cluster.cut_power(2)
        await cluster.start(2)
        await cluster[2].call(Stock.spoil, False)
        assert cluster[2].machine.shelves == {"nut": 200}
        await cluster.until(lambda: all(each(cluster, lambda node: node.stats().snapshots_taken)))
        await cluster.until(lambda: not any(problems(cluster).values()))

    play(scenario, snapshot_bytes=4096)


@pytest.mark.parametrize(
    ("states", "final", "expected"),
    [
        # Node 1 leads. A capital knows that it is wrong, and a dash has not reported.
        ("baa", False, (Basis.MAJORITY, (2, 3))),
        ("-aa", False, (Basis.MAJORITY, (2, 3))),
        ("ab-", False, None),
        ("ab-", True, (Basis.UNDECIDED, (1,))),
        ("a--", True, None),
        ("abc", False, (Basis.LEADER, (1,))),
        ("abbcc", False, (Basis.LEADER, (1,))),
        ("Abc", False, (Basis.LEADER, (2,))),
        ("AAb", False, (Basis.UNCHALLENGED, (3,))),
        ("Ab-", True, (Basis.UNCHALLENGED, (2,))),
        ("AA-", True, None),
        ("A", False, (Basis.MAJORITY, (1,))),
    ],
)
def test_the_verdict(states, final, expected):
    reports = {
        id: Digested(9, {"x": state.lower().encode()}, state.isupper())
        for id, state in enumerate(states, 1)
        if state != "-"
    }
    verdict = decide(reports, range(1, len(states) + 1), 1, final=final)
    assert (verdict and (verdict.basis, verdict.holders)) == expected
