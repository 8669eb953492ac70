"""Twenty kazoo clients contend for one lock while servers are killed and paused.

No two may hold it at once, and fencing tokens must only grow. Then services are killed, and each
must leave the registry within its session timeout plus one tick.

    python tests/long/locks.py
"""

import argparse
import collections
import contextlib
import itertools
import logging
import multiprocessing
import random
import sys
import tempfile
import threading
import time

from kazoo.client import KazooClient, KazooState
from kazoo.exceptions import KazooException
from kazoo.handlers.threading import KazooTimeoutError
from support.ensemble import SERVERS, Ensemble
from support.waiting import wait_for

CONTENDERS = 20
TICK = 1.0
SESSION = 4.0
RETRY = {"max_tries": -1, "max_delay": 0.5}


@contextlib.contextmanager
def connected(hosts):
    client = KazooClient(hosts, SESSION, connection_retry=RETRY, command_retry=RETRY)
    try:
        client.start(60)
        yield client
    finally:
        client.stop()
        client.close()


class Referee:
    """Who believes that they hold the lock. A belief ends at release, or on news of trouble."""

    def __init__(self):
        self.mutex = threading.Lock()
        self.holder = None
        self.tokens = []
        self.violations = []
        self.interrupted = 0
        self.expired = 0
        self.lingering = False  # the holder keeps the lock for as long as it may
        self.finished = False

    def enter(self, contender, token):
        with self.mutex:
            if contender.troubled:
                return
            if self.holder:
                self.violations.append(f"{contender.name} and {self.holder.name} both hold it")
            if self.tokens and token <= self.tokens[-1]:
                self.violations.append(f"token {token:#x} follows {self.tokens[-1]:#x}")
            self.holder = contender
            self.tokens.append(token)

    def leave(self, contender):
        with self.mutex:
            if self.holder is contender:
                self.holder = None
                self.interrupted += contender.troubled


class Contender(threading.Thread):
    def __init__(self, referee, hosts):
        super().__init__(daemon=True)
        self.referee = referee
        self.hosts = hosts
        self.troubled = False

    def run(self):
        while not self.referee.finished:
            # After an error its place in the queue is unknown, so it starts a new session.
            with (
                contextlib.suppress(KazooException, KazooTimeoutError),
                connected(self.hosts) as zk,
            ):
                zk.add_listener(self.on_state)
                while not self.referee.finished:
                    self.take_a_turn(zk)

    def on_state(self, state):
        if state != KazooState.CONNECTED:
            self.troubled = True
            self.referee.leave(self)
            self.referee.expired += state == KazooState.LOST and not self.referee.finished

    def take_a_turn(self, client):
        lock = client.Lock("/lock")
        with lock:
            self.troubled = False
            # The node is gone if the session expired before the line above.
            if stat := client.exists(f"{lock.path}/{lock.node}"):
                self.referee.enter(self, stat.czxid)
                time.sleep(0.005)
                while self.referee.lingering and not self.troubled:
                    time.sleep(0.01)
                self.referee.leave(self)


def inflict(ensemble, referee, chance):
    """One fault, healed by the time that this returns. Gives its description."""
    leader = ensemble.leader()
    referee.lingering = chance.random() < 0.6
    holder = wait_for(lambda: referee.holder, "a holder")
    pinned = [id for id, port in ensemble.ports.items() if holder.hosts == f"127.0.0.1:{port}"]
    whom, victims = chance.choice(
        [
            *[("the leader", [leader])] * 3,
            *[("the holder's server", pinned) if pinned else ("the leader", [leader])] * 3,
            ("a follower", [chance.choice([id for id in ensemble.ids if id != leader])]),
            ("two servers", chance.sample(ensemble.ids, 2)),
            ("every server", ensemble.ids),
        ]
    )
    kind = chance.choice(("kill", "pause"))
    with contextlib.ExitStack() as heal:
        for id in victims:
            if kind == "pause":
                heal.enter_context(ensemble.paused(id))
            else:
                ensemble.stop(id)
                heal.callback(ensemble.start, id)
        time.sleep(chance.choice((0.3, SESSION / 2, SESSION + 3 * TICK)))
    referee.lingering = False
    return f"{kind} {whom}"


def contend(ensemble, faults, seed):
    referee, chance = Referee(), random.Random(seed)
    # A client that knows only one server loses its session when that server stays away.
    hosts = itertools.cycle([ensemble.hosts, *ensemble.hosts.split(",")])
    contenders = [Contender(referee, next(hosts)) for _ in range(CONTENDERS)]
    for contender in contenders:
        contender.start()
    done = collections.Counter()
    for _ in range(faults):
        done[inflict(ensemble, referee, chance)] += 1
        ensemble.leader()
        goal = len(referee.tokens) + 2 * CONTENDERS
        wait_for(lambda goal=goal: len(referee.tokens) >= goal, "the lock to change hands again")
    assert all(contender.is_alive() for contender in contenders)
    referee.finished = True
    for contender in contenders:
        contender.join(60)
    print(f"{faults} faults:", ", ".join(f"{what} x{n}" for what, n in sorted(done.items())))
    print(
        f"{len(referee.tokens)} holds, {referee.interrupted} cut short by news of trouble;"
        f" {referee.expired} sessions lost; {len(referee.violations)} violations",
        *referee.violations,
        sep="\n",
    )
    return not referee.violations


def service(hosts):
    with connected(hosts) as client:
        client.create("/service", ephemeral=True)
        # Heard from until the moment of its death, it has its whole timeout left to run.
        while client.exists("/service"):
            time.sleep(0.01)


def departure(ensemble, hosts, chance):
    """Seconds from a service's death until a watcher hears that it has gone."""
    process = multiprocessing.get_context("spawn").Process(
        target=service, args=[hosts], daemon=True
    )
    gone = threading.Event()
    with connected(ensemble.hosts) as watcher:
        process.start()
        wait_for(lambda: watcher.exists("/service"), "the service to register")
        assert watcher.exists("/service", watch=lambda _: gone.set())
        assert not gone.wait(SESSION * (1.5 + chance.random())), "a live service was dropped"
        process.kill()
        died = time.monotonic()
        assert gone.wait(60), "a dead service stayed"
        return time.monotonic() - died


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--server", choices=SERVERS, default="zabfast")
    options = parser.parse_args()
    logging.getLogger("kazoo").setLevel(logging.CRITICAL)
    settings = {"tickTime": int(TICK * 1000)}
    with (
        tempfile.TemporaryDirectory() as root,
        Ensemble(root, 3, options.server, settings) as group,
    ):
        exclusive = contend(group, options.faults, options.seed)
        chance = random.Random(options.seed)
        delays = [departure(group, hosts, chance) for hosts in group.hosts.split(",")]
    print(
        "killed services left after", *(f"{d:.2f}" for d in delays), f"s (limit {SESSION + TICK})"
    )
    return not (exclusive and max(delays) <= SESSION + TICK)


if __name__ == "__main__":
    sys.exit(main())
