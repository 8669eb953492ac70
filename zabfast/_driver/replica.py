"""A running node: events go to the protocol, and what it commits goes to the machine.

Its public methods are all that the rest of zabfast may ask of a node.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from traceback import format_exception_only
from typing import NamedTuple

from zabfast._address import is_wildcard
from zabfast._client_sessions import ClientSessions
from zabfast._driver.applier import Applier
from zabfast._driver.backlog import Backlog
from zabfast._driver.barriers import Barriers
from zabfast._driver.changes import Changes
from zabfast._driver.client_work import ClientWork
from zabfast._driver.cursor import Cursor
from zabfast._driver.drift import DriftGuard
from zabfast._driver.events import Events
from zabfast._driver.health import Health
from zabfast._driver.host import Host
from zabfast._driver.hosted import HostedDurable, HostedReplicated, Means, host_machine
from zabfast._driver.leases import Leases
from zabfast._driver.links import PeerLinks
from zabfast._driver.pipeline import Pipeline, View
from zabfast._driver.report import Report, distribution
from zabfast._driver.session import OwnSession
from zabfast._driver.snapshotter import Snapshotter
from zabfast._driver.timekeeper import Timekeeper
from zabfast._driver.waiting import Signal
from zabfast._driver.watchers import Watchers
from zabfast._identity import Disk, Identity
from zabfast._log import log
from zabfast._membership import check_id
from zabfast._native.broadcast.quorum import majority
from zabfast._native.wire.frame import Frame
from zabfast._net.credentials import Purpose
from zabfast._net.link import Link
from zabfast._protocol.clock import SECOND
from zabfast._protocol.context import Context, Settings
from zabfast._protocol.leader import Leader
from zabfast._protocol.messages import Action, Changed, OpenSession, Passed, Reply, Request
from zabfast._protocol.peer import Peer
from zabfast._protocol.ports import TICKS_PER_TIMEOUT
from zabfast._protocol.reign import Reign
from zabfast._storage.files import Directory
from zabfast._storage.recovery import recover
from zabfast._storage.store import Store, Workers
from zabfast._summary import Opening
from zabfast.config import Config
from zabfast.errors import ConfigError, OutcomeUnknown, Stopped
from zabfast.machine import StateMachine
from zabfast.status import Stats, Status


class Extent(NamedTuple):
    identity: Identity
    applied: int
    logged: int
    log_bytes: int


class Replica:
    def __init__(
        self,
        config: Config,
        machine: StateMachine | None,
        host: Host,
        directory: Directory,
        serve: Callable[["Replica", Link, Purpose], Awaitable[None]],
    ) -> None:
        self.config, self.wall, self.scheduler = config, host.wall, host.scheduler
        self.stopped: Stopped | None = None
        self.halted = False
        self._directory = directory
        self._progress = Signal()  # something was applied or read, or the backlog may have room
        self._change = Signal()  # of role, leader, members or links
        self._is_ready = False
        self._events = events = Events(config, host, self.halt, self._reply)

        contents = recover(directory, config.id, config.membership, host.random)
        start = partial(host.start_worker, events.on_disk)
        self._workers = Workers(journal=start(logs=True), bulk=start(), reading=start())
        self._store = store = Store(
            directory,
            contents,
            self._workers,
            host.random,
            config.snapshot_bytes,
            patience=TICKS_PER_TIMEOUT,
            is_plain_log=machine is None,
        )
        if contents.was_damaged:
            events.trace("damage")
        self._first_commit = 0 if store.identity.current_epoch else None

        opening = Opening(config.id, store.identity.starts[-1].token)
        self._links = PeerLinks(
            config,
            opening.token,
            host,
            events,
            self._change.notify,
            partial(serve, self),
        )
        means = Means(
            self.scheduler.time,
            self._pulse,
            lambda job, then: host.run_apart(job, partial(events.handle, then)),
            config.skip_entries,
        )
        hosted = None if machine is None else host_machine(machine, means, host.keeps_machines)
        self._machine = hosted
        self.leases = Leases(self.scheduler, self.submit, lambda: store.applied)
        self.clients = ClientWork(machine, hosted, self.leases, self._pulse)
        version = hosted.versions.newest if hosted else 0
        settings = Settings(config.id, config.membership, version, self.clients.vet)
        self._context = Context(settings, store, contents.committed, self._links, events)
        self._history, self._peer = self._context.history, Peer(self._context)
        self._health = Health(self._context, self._peer)
        self._report = Report(
            config,
            self._context,
            self._peer,
            self._health,
            self._links.problems,
            host.problem,
            self._machine_problem,
        )

        timeout, diagnose = config.call_timeout, self._report.diagnose
        self._backlog = backlog = Backlog(
            self.scheduler,
            config.id,
            config.backlog_bytes,
            timeout,
            lambda: self._submit(OpenSession(opening)),
            diagnose,
            lambda: events.is_handling,
        )
        self._session = OwnSession(opening, backlog)
        self._barriers = Barriers(self.scheduler, timeout, lambda: store.applied.zxid, diagnose)
        self._changes = Changes()
        self._snapshotter = snapshotter = Snapshotter(
            config.id, hosted, store, self.scheduler.time, events.handle, self._progress.notify
        )
        self._applier = Applier(
            hosted, store, backlog, self._session, snapshotter, self.clients, events, self._pulse
        )
        self._pipeline = pipeline = Pipeline(
            events,
            self.scheduler,
            store,
            self._history,
            self._peer,
            self._applier,
            self._barriers,
            self._progress,
            self._on_view,
            # After a crash, such a machine's own data would be ahead of the log.
            waits_for_disk=isinstance(hosted, HostedDurable),
        )
        events.follow_up, events.reap = pipeline.follow_up, pipeline.reap
        self._submit = pipeline.submit
        self._drift = None
        if hosted and hosted.has_digest:
            self._drift = DriftGuard(
                hosted, store, self._context, self._peer, self._applier, snapshotter, means.clock
            )
        self.watchers, self._timekeeper = None, None
        if isinstance(hosted, HostedReplicated):
            self.watchers = Watchers(hosted, self.scheduler, self._progress.next, self.now)
            self._timekeeper = Timekeeper(
                hosted.keeper.agenda,
                self._context,
                events,
                self.scheduler,
                lambda: None if self.lacks_room else self.reign(),
            )

        self.random_id, self.diagnose = events.random_id, diagnose
        self.propose, self.propose_many = backlog.propose, backlog.propose_many
        self.trim, self.has_room, self.sync = backlog.trim, backlog.has_room, self._barriers.wait
        self.wake_readers, self.next_change = self._progress.notify, self._change.next

    # Starting and stopping

    async def start(self) -> None:
        """Bring the machine up to what is known to be committed, then look for a leader."""
        self._history.commit_to(self._applier.start())
        self._events.handle(lambda: None)
        await self.wait_applied(self._history.committed)
        await self._links.open(self._peer, self._drift)
        self._events.start_ticking(self._tick)
        self.check_running()

    def check_running(self) -> None:
        if self.stopped:
            raise Stopped(*self.stopped.args) from self.stopped.__cause__

    async def step_down(self) -> None:
        """If leading, hand over, and stay for the election so that nobody misses this node."""
        me = self.config.id
        if not self.reign():
            return
        while self._report.leader in (None, me) and not self.stopped:
            voters = self._store.tail.membership.voters
            if len(voters.keys() & self._context.heard.keys()) < majority(len(voters)):
                return  # they will have no quorum whoever leads
            if (reign := self.reign()) and (heir := reign.best_successor()) is not None:
                self._events.handle(reign.hand_over, heir)
            await self.next_change()

    async def leave_snapshot(self) -> None:
        """So that the next start, which may be of changed code, has no old entries to run."""
        machine = self._machine
        if self._drift:
            self._drift.is_closing = True
        # After drift, the log may be all that can bring the right state back.
        is_sound = not (self._drift and self._drift.checkpoints.problem)
        if machine and machine.snapshots_at_close and is_sound and self._store.disk is Disk.SOUND:
            if machine.changed_at > self._store.snapshot_zxid:
                self._events.handle(self._snapshotter.request_compaction)
            with suppress(Stopped):
                while self._snapshotter.is_writing:
                    await self.next_progress()

    async def flush(self) -> None:
        """Write down where the log ends, and what was last seen of the peers."""
        done = asyncio.Event()
        self._events.handle(self._context.witness.save)
        self._events.handle(self._store.note_end)
        self._events.handle(self._history.when_durable, done.set)
        self._events.handle(self._history.when_durable, self.wake_readers)
        with suppress(Stopped):
            while not done.is_set():
                await self.next_progress()

    def stop(self, reason: str, cause: BaseException | None = None) -> None:
        """Fall silent and answer every waiting call. `release` must follow."""
        if self.stopped:
            return
        self.stopped = Stopped(reason)
        self.stopped.__cause__ = cause
        self._events.stop()
        self._links.close()
        for calls in (self._backlog, self._barriers, self._changes, self.leases):
            calls.stop(self.stopped)
        if self.watchers and self._timekeeper:
            self.watchers.stop(self.stopped)
            self._timekeeper.stop()
        self._progress.notify()
        self._change.notify()
        self._snapshotter.abandon()
        if self._drift:
            self._drift.stop()

    def halt(self, error: BaseException) -> None:
        if not self.stopped:
            explained = isinstance(error, Stopped)
            reason = str(error) if explained else "".join(format_exception_only(error)).strip()
            cause = error.__cause__ if explained else error
            self.halted = True
            self.stop(f"node {self.config.id} has halted: {reason}", cause)
            level = logging.ERROR if cause else logging.WARNING
            log.log(level, "node %d has halted: %s", self.config.id, reason, exc_info=cause)

    async def release(self) -> None:
        """Wait until the port is free."""
        await self._links.wait_closed()

    def disown(self, error: Stopped) -> None:
        """In a forked child: refuse every call, and touch nothing that the parent owns."""
        self.stopped = error
        self._events.stopped = True
        self._backlog.disown(error)
        self._barriers.shut(error)
        if uring := self._workers.journal.uring:
            uring.close()  # or a write of the parent's could keep its log locked after its death

    def descriptors(self) -> list[int]:
        return [*self._links.descriptors(), *self._directory.descriptors()]

    # Looking

    @property
    def address(self) -> str:
        return self._links.address

    @property
    def applied(self) -> int:
        return self._store.applied.zxid

    @property
    def oldest(self) -> int:
        """The entries after this zxid can still be read."""
        return max(self._store.base, self._store.applied.trimmed)

    @property
    def has_synced(self) -> bool:
        """Whether the machine has ever been in step with a leader, on this directory."""
        return self._first_commit is not None and self.applied >= self._first_commit

    def now(self) -> float:
        """Replicated time. Until a leader has told it, this host's clock stands in."""
        clock = self._context.clock
        return clock.now() / SECOND if clock.is_set else max(clock.now() / SECOND, self.wall())

    def extent(self) -> Extent:
        store = self._store
        return Extent(store.identity, self.applied, store.tail.zxid, store.log_bytes)

    def reign(self) -> Reign | None:
        role = self._peer.role
        return role.reign if isinstance(role, Leader) and not self.stopped else None

    def proposed(self, frame: Frame) -> bool:
        """Whether this run of this node made the frame."""
        return frame.session in self._session.all

    def cursor(self, position: int, *, keep: bool = False) -> Cursor:
        return Cursor(self._store, position, keep, self.next_progress, self.wake_readers)

    def status(self) -> Status:
        return self._report.status(self._backlog.held, self.stopped)

    def stats(self) -> Stats:
        return Stats(
            elections=self._peer.elections,
            snapshots_taken=self._snapshotter.taken,
            snapshots_restored=self._applier.restored,
            batch_entries=distribution(self._applier.batch_entries),
            fsync_microseconds=distribution(self._workers.journal.appender.sync_microseconds),
            commit_microseconds=distribution(self._backlog.latency),
            drifts=self._drift.checkpoints.drifts if self._drift else 0,
            repairs=self._drift.repair.count if self._drift else 0,
            clients=self.clients.front.count if self.clients.front else 0,
            client_sessions=len(self.client_sessions.leases),
        )

    def _machine_problem(self) -> str | None:
        return (self._drift and self._drift.checkpoints.problem) or self._snapshotter.problem

    # For clients

    @property
    def client_sessions(self) -> ClientSessions:
        return self._store.applied.clients

    @property
    def takes_clients(self) -> bool:
        return self._store.applied.membership.format > 1

    @property
    def is_serving(self) -> bool:
        return self._pipeline.view.serving

    @property
    def lacks_room(self) -> bool:
        return self._health.lacks_room

    def submit(self, request: Frame | Request) -> None:
        """If it is lost, `Front.on_change` will say so."""
        if self._pipeline.view.serving and not self.stopped:
            self._submit(request)

    # Waiting

    def next_progress(self) -> Awaitable[None]:
        self.check_running()
        return self._progress.next()

    async def wait_applied(self, zxid: int) -> None:
        while self.applied < zxid:
            await self.next_progress()

    async def change(self, action: Action, id: int, address: str, timeout: float | None) -> None:
        """Have the leader change the membership or hand over, and wait until that shows here."""
        check_id(id)
        if action is Action.ADD_OBSERVER and is_wildcard(address):
            raise ConfigError(f"other nodes cannot reach a newcomer at {address}")
        self.check_running()
        try:
            async with asyncio.timeout(self.config.call_timeout if timeout is None else timeout):
                await self.wait_applied(await self._changes.request(action, id, address))
        except (TimeoutError, OutcomeUnknown, Stopped) as error:
            if action is Action.REMOVE and id in self._store.applied.membership.retired:
                return  # a node that removes itself stops before the answer comes
            if not isinstance(error, TimeoutError):
                raise
            problem = self._report.diagnose()
            raise OutcomeUnknown(f"timed out, and the change may yet happen; {problem}") from None

    # Events

    def _tick(self) -> None:
        self._store.on_tick()  # first, as the heartbeat tells what it finds
        self._peer.on_tick()
        self._health.on_tick()
        self._backlog.hold(self._health.lacks_room)
        self._review_health()
        self._snapshotter.on_tick()
        if self._drift:
            self._drift.on_tick()
        if self._timekeeper:
            self._timekeeper.review()
        if self.clients.front:
            self.clients.front.on_tick()
        self._report.on_tick()
        self._barriers.forget_abandoned()
        self._progress.notify()  # expired calls make room too
        self._links.on_tick()

    def _review_health(self) -> None:
        if self._health.is_ready != self._is_ready:
            self._is_ready = not self._is_ready
            self.clients.on_change(afresh=False)
            self._change.notify()
            if self._is_ready:
                self._store.on_whole()

    def _pulse(self) -> None:
        """Keep up the heartbeat from inside a long apply or restore."""
        if self._events.is_pulse_due():
            self._context.announce(even_if_unchanged=True)

    def _reply(self, reply: Reply) -> None:
        if isinstance(reply, Passed):
            self._barriers.on_reply(reply)
        elif isinstance(reply, Changed):
            self._changes.on_reply(reply)
        else:
            self.clients.on_renewed(reply)

    def _on_view(self, old: View) -> None:
        view = self._pipeline.view
        me, role, membership = self.config.id, self._peer.role, self._store.tail.membership
        if not self.applied:
            self._applier.follow_founders()
        afresh = (view.role, view.serving) != (old.role, old.serving)
        if afresh:  # first, as the writes that waited for a leader go out here
            if role.serving:
                self._health.on_step()
                self._backlog.hold(self._health.lacks_room)
                if self._first_commit is None:
                    self._first_commit = self._history.committed
            for calls in (self._backlog, self._barriers, self._changes):
                calls.connect(self._submit if role.serving else None)
            if role.serving:
                epoch = self._store.identity.current_epoch
                line = f"node {me} is {self._report.role}: epoch {epoch}, leader {role.leader}"
                self._events.log_later(partial(log.info, line))
        listed = self._context.settings.listed.members
        addresses = membership.members | {id: at for id, at in listed.items() if at}
        self._links.reach(
            {id: at for id, at in addresses.items() if at and id not in (me, *membership.retired)}
        )
        self._session.follow(self._store.applied)
        self.clients.on_change(afresh=afresh)
        if self._timekeeper:
            self._timekeeper.review()
        self._peer.review_place()
        self._review_health()
        self._change.notify()
