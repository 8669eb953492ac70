"""Steps that the scripted scenarios share."""

import asyncio
import functools
import inspect
from contextlib import contextmanager
from unittest.mock import patch

import msgspec
from support.checked import CheckedCluster

from zabfast import ZabError
from zabfast._driver.links import PeerLinks
from zabfast._protocol import follower, learner
from zabfast._protocol.admission import Admission
from zabfast._protocol.messages import NewLeader, Role


def scenario(test=None, *, leader=1, seeds=3, seconds=3600, **options):
    """Run `async def test(c)` on a checked cluster, in which `leader` leads and all are in step.

    Each node has a session, so that its next write takes no other entry.
    """
    if test is None:
        return functools.partial(scenario, leader=leader, seeds=seeds, seconds=seconds, **options)

    def run(**parameters):
        async def play(c):
            if leader:
                await c.settle()
                await c[leader].transfer_leadership(leader)
                for id in c.members:
                    await c.write(id)
                await c.settle()
                c.reached.clear()
                c.reached["call"] = len(c.writes)
            await test(c, **parameters)

        for seed in range(seeds):
            cluster = CheckedCluster(seed=seed, **{"snapshot_bytes": 1 << 20, **options})
            cluster.run(play, seconds=seconds)

    _, *parameters = inspect.signature(test).parameters.values()
    run.__signature__ = inspect.Signature(parameters)
    return run


def crash(c, *ids):
    """Kill nodes, and lose whatever they still had on the wire."""
    for id in ids:
        c.network.reset(id)
        c.kill(id)


def cut(c, one, *others):
    for other in others:
        c.block(one, other)
        c.block(other, one)


async def start(c, *ids):
    for id in ids:
        await c.start(id)


async def start_over(c, *ids):
    """Go back to before the cluster was founded, with only these nodes running."""
    assert not c.is_founded
    for id in c.members:
        c.wipe(id)
    await start(c, *ids)


async def grow(c, *ids):
    """Make voters of newcomers, through node 1."""
    for id in ids:
        await c[1].add_observer(id, await c.add(id))
        await c[1].promote(id)
        await c[id].sync()


async def attempt(call):
    """The result, or None if it fails."""
    try:
        return await call
    except ZabError:
        return None


async def log_alone(c, leader):
    """Have the leader log an entry that nobody else sees, and die. Gives the entry."""
    c.partition([leader])
    c.write(leader)
    store, before = c.store(leader), c[leader].status().logged
    await c.until(lambda: store.durable > before)
    crash(c, leader)
    c.heal()
    return c.writes[-1].entries[0]


def damage_last_write(c, id):
    entry = c.writes[-1].entries[0]
    [inode] = [each for each in c.disk(id).entries.values() if entry in each.durable]
    c.rot(id, inode, inode.durable.index(entry))


async def stays_leaderless(c, seconds=5):
    await asyncio.sleep(0.05)
    established = c.reached["leader"]
    await asyncio.sleep(seconds)
    return c.reached["leader"] == established and all(
        c[id].status().leader is None for id in c.running
    )


async def put_to_the_test(c, host):
    """It has time to serve a read and a write, which the cluster's own checks would judge."""
    return await asyncio.gather(attempt(c.read(host, 5)), attempt(c.write(host, timeout=5)))


async def require_exposed(c, host):
    await put_to_the_test(c, host)
    assert c.reached["old copy"]


async def require_held_back(c, host):
    """It knows of a commit that its log lacks, and so does not lead."""
    assert await put_to_the_test(c, host) == [None, None]
    assert c.context(host).witness.committed > c.store(host).tail.zxid


def beyond_loopback():
    """A context in which nodes start as if other machines could reach them."""
    start_admission = Admission.start
    return patch.object(Admission, "start", lambda self, _: start_admission(self, exposed=True))


@contextmanager
def undisturbed(c, *ids):
    """These nodes must have no election meanwhile."""
    before = [c[id].stats().elections for id in ids]
    yield
    assert [c[id].stats().elections for id in ids] == before


def record_messages(c):
    """A list that grows by (sender, receiver, message)."""
    sent = []
    c.before(PeerLinks, "send", lambda me, to, message: sent.append((me.id, to, message)))
    return sent


def dropping(kind, bound_for=None):
    """A context in which messages of one kind vanish."""
    send = PeerLinks.send

    def unless_dropped(me, to, message):
        if not (isinstance(message, kind) and bound_for in (None, to)):
            send(me, to, message)

    return patch.object(PeerLinks, "send", unless_dropped)


def delaying(c, kind, seconds):
    send = PeerLinks.send

    def late(me, to, message):
        if isinstance(message, kind):
            c.network.loop.call_later(seconds, send, me, to, message)
        else:
            send(me, to, message)

    return patch.object(PeerLinks, "send", late)


async def copy_2_in_mid_sync(c):
    """Gives a disk with an entry but not the currentEpoch that committed it, and that entry."""
    first = c.identity(3).current_epoch
    with dropping(NewLeader):
        c.partition([1])
        write = c.write(1)
        await c.until(lambda: c.identity(3).current_epoch > first)
        crash(c, 3)
    entry = c.store(1).durable
    with delaying(c, NewLeader, 0.05):
        c.heal()
        await c.until(lambda: c.store(2).durable >= entry)
        old = c.copy_disk(2)
        assert c.identity(2).current_epoch == first
        await write
    return old, entry


def stall_first_greeting(c, witness, id, host, seconds):
    """Pause `host` once the witness greets that id. Gives a list that is then no longer empty."""
    greeted = []

    def stall(me, to):
        if (me.id, to) == (witness, id) and not greeted:
            greeted.append(True)
            c.pause(host, seconds)

    c.before(PeerLinks, "introduce", stall)
    return greeted


def losing_frames(id, is_lost):
    """A context in which the leader's frames to that node vanish if `is_lost`, once it syncs."""

    class Lossy:
        def __init__(self, context, *args):
            self._is_it, self._learner = context.id == id, learner.Learner(context, *args)

        def __getattr__(self, name):
            return getattr(self._learner, name)

        def on_frame(self, sender, frame):
            if not (self._is_it and is_lost(frame)):
                self._learner.on_frame(sender, frame)

    return patch.object(follower, "Learner", Lossy)


class Puppet:
    """Speaks to one real node in the name of a dead one, to force an exact exchange."""

    def __init__(self, c, id, to):
        self.c, self.id, self.to = c, id, to

    def say(self, message):
        self.c.inject(self.to, "on_message", self.id, message)

    def vote_for_it(self, **fields):
        own = self.c.context(self.id).notification()
        vote = {"role": Role.LOOKING, "vote": self.to, "drained": True, **fields}
        self.say(msgspec.structs.replace(own, **vote))

    def leave(self):
        self.c.inject(self.to, "on_link_down", self.id)
