"""One application through three versions, on real processes that make calls all the while."""

import contextlib
import subprocess
import sys

from support.child import Child, environment, free_ports, print_log_tails
from support.waiting import wait_for

PROGRAM = """
import asyncio, signal, sys
import zabfast
from support import shop

id, version, *ports = map(int, sys.argv[1:])
Shop = getattr(shop, f"ShopV{version}")
add = Shop.add if version == 1 else Shop.stock_up
voters = {id: f"127.0.0.1:{port}" for id, port in enumerate(ports, 1)}
config = zabfast.Config(id, str(id), voters, snapshot_bytes=8192, timeout=3, call_timeout=90)

async def main():
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    async with zabfast.Node(config, Shop()) as node:
        await node.sync()
        while not stopping.is_set():
            calls = [node.call(add, f"item {id}", 1) for _ in range(5)]
            *_, total = await asyncio.gather(*calls)
            assert await node.read(Shop.count, f"item {id}") == total
            print(version, node.status().version, total, node.stats().drifts, flush=True)
            await asyncio.sleep(0.01)

asyncio.run(main())
"""


class Deployment:
    def __init__(self, directory):
        self.directory, self.ports, self.processes = directory, free_ports(3), {}

    def start(self, id, version):
        command = [sys.executable, "-P", "-c", PROGRAM, *map(str, (id, version, *self.ports))]
        log = self.directory / f"{id}.log"
        self.processes[id] = Child(command, log, cwd=self.directory, env=environment())

    def stop(self, id):
        """A failed call would have ended it with another code."""
        with self.processes.pop(id) as process:
            process.terminate()
        assert process.returncode == 0

    def rounds(self, id):
        """The version of its code, the one in force, its total and its drifts, after each round."""
        lines = (self.directory / f"{id}.log").read_text().split("\n")[:-1]
        return [tuple(map(int, line.split())) for line in lines if line[:1].isdigit()]

    def await_rounds(self, id, code, in_force):
        before = len(self.rounds(id))

        def has_worked():
            assert all(process.poll() is None for process in self.processes.values())
            return sum(each[:2] == (code, in_force) for each in self.rounds(id)[before:]) >= 10

        wait_for(has_worked, f"node {id} to run version {in_force}")

    def replace(self, id, code, in_force):
        self.stop(id)
        self.start(id, code)
        self.await_rounds(id, code, in_force)


def test_three_versions_with_a_way_back_and_no_failed_call(tmp_path):
    deployment = Deployment(tmp_path)
    try:
        for id in 1, 2, 3:
            deployment.start(id, 1)
        deployment.await_rounds(1, 1, 1)
        for step in (1, 2, 1), (2, 2, 1), (1, 1, 1), (3, 2, 1), (1, 2, 2):
            deployment.replace(*step)
        for step in (2, 3, 2), (3, 3, 2), (1, 3, 3):
            deployment.replace(*step)
        for id in 1, 2, 3:
            deployment.await_rounds(id, 3, 3)
        deployment.stop(1)
        for id in 1, 2, 3:
            rounds = deployment.rounds(id)
            assert [each[2] for each in rounds] == [*range(5, 5 * len(rounds) + 1, 5)]
            assert not any(each[3] for each in rounds)
        deployment.start(1, 2)  # there is no way back after an activation
        with deployment.processes.pop(1) as process:
            assert process.wait() == 1
        assert "upgrade it" in (tmp_path / "1.log").read_text()
    finally:
        print_log_tails(tmp_path)
        for process in deployment.processes.values():
            with contextlib.suppress(subprocess.SubprocessError), process:
                process.kill()
