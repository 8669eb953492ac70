"""Calls that a command puts off: until a time, or until a session ends."""

import asyncio
import io
import math
from dataclasses import dataclass
from random import Random
from types import SimpleNamespace
from unittest.mock import patch
from uuid import UUID

import pytest
from support.recipes import now, on_nodes_and_clients, party, simulated, started
from support.replicated import call, entry, running

import zabfast
from zabfast import command, query
from zabfast._client_sessions import ClientSessions
from zabfast._driver.leases import Leases
from zabfast._native.wire.frame import ALARM
from zabfast._protocol.messages import Renewed
from zabfast._replicated import agenda, pages
from zabfast._replicated.calls import under_session
from zabfast.replicated import keeper_of
from zabfast.testing import Cluster, Divergence


@dataclass
class Note:
    text: str


class Diary(zabfast.Replicated):
    rung: list[tuple[str, float]] = []  # with how late each was
    ids: list[UUID] = []
    sessions: list[int | None] = []

    @command
    def remind(self, seconds: float, text: str) -> int:
        return self.after(seconds, Diary.ring, Note(text), due=self.time + seconds)

    @command
    def remind_at_end(self, text: str) -> int:
        self.sessions.append(self.session)
        return self.on_session_end(Diary.ring, Note(text), self.time)

    @command
    def ring(self, note: Note, due: float) -> None:
        self.rung.append((note.text, self.time - due))
        self.ids.append(self.uuid())
        self.sessions.append(self.session)
        if note.text == "bad":
            raise KeyError("a bad timer")
        if note.text == "fatal":
            raise MemoryError
        if note.text.startswith("again"):
            self.remind(0, note.text[5:])

    @command
    def forget(self, handle: int) -> bool:
        return self.cancel(handle)

    @command
    def remind_wrongly(self) -> None:
        self.after(1, Diary.ring, "no note", 0)

    @query
    def texts(self, least: int = 0) -> list[str]:
        return [text for text, _ in self.rung] if len(self.rung) >= least else []

    @query
    def meddle(self) -> None:
        self.after(1, Diary.forget, 1)


@on_nodes_and_clients(Diary)
async def test_timers_fire_on_time_and_in_order_unless_cancelled(cluster, a, b):
    delays = {"d": 90, "b": 0.013, "gone": 1, "c": 0.013, "a": 0}
    handles = await asyncio.gather(*(a.call(Diary.remind, it, text) for text, it in delays.items()))
    assert [await a.call(Diary.forget, handles[2]) for _ in range(2)] == [True, False]
    assert await b.wait_until(Diary.texts, 4) == ["a", "b", "c", "d"]
    assert not await a.call(Diary.forget, handles[0])
    assert all(0 <= late < 0.02 for _, late in cluster[1].machine.rung)
    assert sum(frame.kind == ALARM for frame in cluster._history.values()) <= 3


@simulated(Diary)
async def test_a_timer_outlives_snapshots_and_a_power_cut_of_every_node(cluster):
    await cluster[1].call(Diary.remind, 50, "late")
    for index in range(200):
        await cluster[1].call(Diary.forget, await cluster[1].call(Diary.remind, 20, str(index)))
    assert cluster[1].stats().snapshots_taken
    for id in cluster.running:
        cluster.cut_power(id)
    await asyncio.sleep(10)
    await cluster.settle()
    assert await cluster[2].read(Diary.texts) == []
    await asyncio.sleep(100)
    assert await cluster[2].read(Diary.texts) == ["late"]
    assert 0 <= cluster[2].machine.rung[0][1] < 0.02


@simulated(Diary, snapshot_bytes=1 << 20)
async def test_timers_that_are_due_together_share_entries_but_not_random_numbers(cluster):
    count = agenda.CALLS_PER_ALARM + 200
    await asyncio.gather(*(cluster[1].call(Diary.remind, 5, str(n)) for n in range(count)))
    for id in cluster.running:
        cluster.pause(id, 6)
    assert await cluster[1].wait_until(Diary.texts, count) == [str(n) for n in range(count)]
    assert len(set(cluster[1].machine.ids)) == count
    assert sum(frame.kind == ALARM for frame in cluster._history.values()) == 2


def test_an_error_is_logged_and_a_timer_s_timer_waits_for_another_entry(caplog):
    @simulated(Diary)
    async def play(cluster):
        await asyncio.gather(*(cluster[1].call(Diary.remind, 1, it) for it in ("bad", "againx")))
        assert await cluster[1].wait_until(Diary.texts, 3) == ["bad", "againx", "x"]
        assert sum(frame.kind == ALARM for frame in cluster._history.values()) == 2

    play()
    assert "a bad timer" in caplog.text


def test_a_fatal_error_halts_and_names_the_entry_to_skip():
    async def play(cluster):
        await cluster[1].call(Diary.remind, 1, "fatal")
        await cluster[1].wait_stopped()

    with pytest.raises(zabfast.Stopped, match="skip_entries") as halt:
        Cluster(Diary, voters=1).run(play)
    zxid = int(str(halt.value).rpartition("[")[2].rstrip("]"), 16)

    async def replay(cluster):
        await cluster[1].call(Diary.remind, 1, "fatal")
        await cluster[1].call(Diary.remind, 5, "next")
        assert await cluster[1].wait_until(Diary.texts) == ["next"]

    # The audit, which skips nothing, must not look at the state.
    Cluster(Diary, voters=1, skip_entries=[zxid + 1], state=lambda _: None).run(replay)


@simulated(Diary)
async def test_misuse_is_the_caller_s_error(cluster):
    for arguments, cause in (
        ((Diary.remind, math.nan, ""), "at most 100 years"),
        ((Diary.remind, math.inf, ""), "at most 100 years"),
        ((Diary.remind_wrongly,), "note"),
        ((Diary.remind_at_end, ""), "has no open session"),
    ):
        with pytest.raises(zabfast.ApplyError, match=cause):
            await cluster[1].call(*arguments)
    with pytest.raises(RuntimeError, match="for commands only"):
        await cluster[1].read(Diary.meddle)
    for ttl in (0.5, math.nan, 4000, "10"):
        with pytest.raises(ValueError, match="ttl must be from 1 to 3600"):
            await cluster[1].open_session(ttl)


def test_timers_are_part_of_the_digest_and_of_the_audit():
    one, other = running(Diary), running(Diary)
    call(one, Diary.remind, 1, "x")
    call(other, Diary.remind, 2, "x")
    assert one.state_digest() != other.state_digest()
    other.restore(io.BytesIO(one.snapshot()))
    assert one.state_digest() == other.state_digest()

    class Fickle(Diary):
        @command
        def remind_some_time(self) -> None:
            self.remind(1000 + id(self) % 99991, "x")

    with pytest.raises(Divergence, match="the timers"):
        Cluster(Fickle, voters=1).run(lambda cluster: cluster[1].call(Fickle.remind_some_time))


def test_replicas_keep_the_same_agenda_while_only_some_have_the_next_version():
    class Raised(Diary):
        machine_version = 1

    class Migrated(Raised):
        @zabfast.migration
        def take_over(self, old: Diary) -> None:
            pass

    def agenda_of(cls, version):
        machine = running(cls, version=version)
        keeper_of(machine).open_sessions = (9,)
        call(machine, Diary.remind, 1, "x")
        machine.apply(8, under_session(9, entry(machine, Diary.remind_at_end, "y")))
        return keeper_of(machine).agenda.save()

    assert agenda_of(Diary, 0) == agenda_of(Raised, 0) == agenda_of(Migrated, 0)
    assert agenda_of(Migrated, 1) == agenda_of(Raised, 1)  # as when the old class is deleted


def test_cancelled_timers_leave_nothing_behind():
    machine = running(Diary)
    call(machine, Diary.remind, 1, "first")
    for _ in range(1000):
        call(machine, Diary.forget, call(machine, Diary.remind, 2, "x"))
    assert len(keeper_of(machine).agenda._heap) < 100


def test_a_snapshot_has_exactly_the_calls_that_are_pending(monkeypatch):
    monkeypatch.setattr(pages, "PAGE_RECORDS", 8)
    machine, random, pending = running(Diary), Random(0), {}
    for step in range(1500):
        kept = keeper_of(machine).agenda
        if pending and random.random() < (0.3 if step < 1000 else 0.8):
            del pending[handle := random.choice([*pending])]
            assert kept.cancel(handle)
        else:
            data = random.randbytes(random.choice((1, 40, 600)))
            pending[kept.add(data, session=7)] = data
        if step % 50 == 49:
            copy, machine, snapshot = running(Diary), running(Diary), machine.snapshot()
            for each in (copy, machine):
                each.restore(io.BytesIO(snapshot))
            assert [*keeper_of(copy).agenda.take_ended(7)] == [*pending.values()]
            assert keeper_of(copy).agenda.save() == (kept.last, {}, [])


def test_many_timers_take_little_of_a_snapshot():
    machine = running(Diary)
    for number in range(10 * pages.PAGE_RECORDS):
        call(machine, Diary.remind, number, f"order {number}")
    assert len(machine.snapshot()) < 25 * 10 * pages.PAGE_RECORDS


@on_nodes_and_clients(Diary)
async def test_a_session_lasts_through_failovers_and_its_commands_run_at_its_end(cluster, a, b):
    session = await a.open_session(3)
    handles = [await session.call(Diary.remind_at_end, text) for text in ("1", "gone", "2")]
    assert await b.call(Diary.forget, handles[1])
    for _ in range(3):
        await asyncio.sleep(10)
        cluster.kill(leader := await cluster.leader())
        await asyncio.sleep(1)
        await (await cluster.start(leader)).transfer_leadership(leader)
    assert not session.lost and await b.read(Diary.texts) == []
    await session.close()
    assert session.lost and await b.read(Diary.texts) == ["1", "2"]
    await cluster.settle()
    assert cluster[1].machine.sessions == [session.id] * 5
    with pytest.raises(zabfast.NotCommitted, match="session is lost or closed"):
        session.call(Diary.remind, 1, "")


@on_nodes_and_clients(Diary)
async def test_a_session_is_lost_before_it_ends_and_its_late_call_is_refused(cluster, a, b):
    session = await a.open_session(3)
    await session.call(Diary.remind_at_end, "end")
    cluster.partition([party(a)])
    began, late = now(), session.call(Diary.remind_at_end, "late", timeout=math.inf)
    await session.wait_lost()
    assert await b.read(Diary.texts) == []
    await b.wait_until(Diary.texts)
    assert now() - began < 3 + 1
    with pytest.raises(zabfast.NotCommitted, match="no session was opened"):
        await a.open_session(timeout=1)
    cluster.heal()
    with pytest.raises(zabfast.NotCommitted, match="after the end of its session"):
        await late


@on_nodes_and_clients(Diary)
async def test_closing_a_caller_ends_its_sessions_at_once(cluster, a, b):
    session = await a.open_session(600)
    await session.call(Diary.remind_at_end, "end")
    await a.close()
    assert session.lost and await b.read(Diary.texts) == ["end"]


@on_nodes_and_clients(Diary)
async def test_a_session_that_was_slow_to_open_has_its_lease(cluster, a, b):
    cluster.partition([party(a)])
    opening = asyncio.create_task(a.open_session(1, math.inf))
    await asyncio.sleep(5)
    cluster.heal()
    assert (await opening).remaining > 0.5


@simulated(Diary)
async def test_a_late_roll_of_an_earlier_try_does_not_open_a_session(cluster):
    """The test plays the leader, for a member that lags and has sent its request twice."""
    sent, sessions = asyncio.Queue(), ClientSessions()
    applied = SimpleNamespace(clients=sessions, membership=SimpleNamespace(format=2))
    replica = cluster[1]._replica
    leases = Leases(replica.scheduler, sent.put_nowait, lambda: applied)

    def apply(zxid, request):
        sessions.record_roll(zxid, request.roll)
        leases.on_roll(zxid, request.roll)

    with patch.object(replica, "leases", leases):
        opening = await started(cluster[1].open_session(3, math.inf))
        leases.on_afresh()
        first, duplicate = await sent.get(), await sent.get()
        await asyncio.sleep(5)
        apply(1, first)
        leases.on_renewed(Renewed((await sent.get()).number, (1,)))
        second = await sent.get()
        apply(2, duplicate)
        apply(3, second)
        assert (await opening).id == 3


@simulated(Diary)
async def test_only_its_token_renews_or_ends_a_session(cluster):
    session, stranger = await cluster[1].open_session(), await cluster.client(Diary)
    await session.call(Diary.remind_at_end, "end")
    assert await stranger._agent.leases.renew(session.id, 1) is False
    await stranger._agent.leases.end(session.id, 1)
    assert await stranger.read(Diary.texts) == []


@simulated(Diary)
async def test_a_subscriber_can_decode_a_session_s_call(cluster):
    session = await cluster[1].open_session()
    await session.call(Diary.forget, 3)
    [entry] = await anext(cluster[1].subscribe())
    assert zabfast.decode_call(Diary, entry) == ("forget", {"handle": 3})
