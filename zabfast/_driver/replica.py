"""A running node: events go to the protocol, and what it commits goes to the machine."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from zabfast._driver import report
from zabfast._driver.applier import Applier
from zabfast._driver.backlog import Backlog
from zabfast._driver.barriers import Barriers
from zabfast._driver.changes import Changes
from zabfast._driver.host import Host
from zabfast._driver.waiting import Signal
from zabfast._native.disk.worker import Worker
from zabfast._native.wire.frame import Frame
from zabfast._native.wire.inbox import pack
from zabfast._net.link import Link
from zabfast._net.mesh import Mesh
from zabfast._protocol import messages
from zabfast._protocol.conduct import TICKS_PER_TIMEOUT
from zabfast._protocol.messages import Changed, Message, Passed
from zabfast._protocol.peer import Peer
from zabfast._storage.files import Directory
from zabfast._storage.recovery import recover
from zabfast._storage.store import Store
from zabfast.config import Config
from zabfast.errors import ProtocolError, Stopped
from zabfast.machine import StateMachine

log = logging.getLogger("zabfast")


class Replica:
    """Every event goes through `handle`, so that any failure stops the node, and none is missed."""

    def __init__(
        self,
        config: Config,
        machine: StateMachine | None,
        host: Host,
        directory: Directory,
        serve_admin: Callable[[Link], Awaitable[None]],
    ) -> None:
        self.config, self.host, self.directory = config, host, directory
        self.incarnation = self.random_id()  # not a counter, which would repeat after a wipe
        self.mesh = Mesh(config, self.incarnation, host.loop, host.random, self, serve_admin)
        self.progress = Signal()  # something was applied, or the backlog may have room
        self.change = Signal()  # of role, leader, members or links
        self.stopped: Stopped | None = None
        self.halted = False
        self._loop = host.loop
        self._tick_seconds = config.timeout / TICKS_PER_TIMEOUT
        self._ticker: asyncio.TimerHandle | None = None
        self._ticked = self._pulsed = host.monotonic()
        self._view: tuple[Any, ...] = (None, False, None, None)
        self._resuming = False

        contents = recover(directory, config.id, config.membership)
        self.journal = host.start_worker(self._on_disk)
        bulk = host.start_worker(self._on_disk)
        self.store = store = Store(
            directory, contents, self.journal, bulk, host.random, config.snapshot_bytes
        )
        self.peer = Peer(config.id, config.join, contents.committed, store, self)
        timeout, diagnose = config.call_timeout, partial(report.diagnose, self)
        self.backlog = Backlog(
            host.scheduler, config.id, self.incarnation, config.backlog_bytes, timeout, diagnose
        )
        self.barriers = Barriers(host.scheduler, timeout, lambda: store.applied.zxid, diagnose)
        self.changes = Changes()
        self.applier = Applier(machine, store, self.backlog, host, self._pulse)

    async def start(self) -> None:
        """Bring the machine up to what is known to be committed, then look for a leader."""
        if self.store.state.snapshot:
            self.applier.restore()
        while self.store.applied.zxid < self.peer.committed and not self.stopped:
            self.applier.run(self.peer.committed)
            await asyncio.sleep(0)
        await self.mesh.bind()
        self._ticked = self.host.monotonic()
        self._schedule_tick()
        self.handle(self.peer.start)
        self.check_running()

    def check_running(self) -> None:
        if self.stopped:
            raise Stopped(*self.stopped.args) from self.stopped.__cause__

    def stop(self, reason: str, cause: BaseException | None = None) -> None:
        """Fall silent and answer every waiting call. The workers and files are closed later."""
        if self.stopped:
            return
        self.stopped = Stopped(reason)
        self.stopped.__cause__ = cause
        if self._ticker:
            self._ticker.cancel()
        self.mesh.close()
        self.backlog.stop(self.stopped)
        self.barriers.stop(self.stopped)
        self.changes.stop(reason)
        self.progress.notify()
        self.change.notify()
        self.applier.snapshotter.abandon()

    def halt(self, error: BaseException) -> None:
        if not self.stopped:
            explained = isinstance(error, Stopped)
            reason = str(error) if explained else f"{type(error).__name__}: {error}"
            cause = error.__cause__ if explained else error
            level = logging.ERROR if cause else logging.WARNING
            log.log(level, "node %d has halted: %s", self.config.id, reason, exc_info=cause)
            self.halted = True
            self.stop(f"node {self.config.id} has halted: {reason}", cause)

    # Events

    def handle(self, event: Callable[..., object], *args: Any) -> None:
        if self.stopped:
            return
        try:
            event(*args)
            self._settle()
        except BaseException as error:
            self.halt(error)
            if isinstance(error, KeyboardInterrupt | SystemExit):
                raise

    def on_link_up(self, peer: int) -> None:
        self.handle(self.peer.on_link_up, peer)
        self.change.notify()

    def on_link_down(self, peer: int) -> None:
        self.handle(self.peer.on_link_down, peer)
        self.change.notify()

    def on_data(self, peer: int, link: Link) -> None:
        self.handle(self._read, peer, link)

    def _read(self, sender: int, link: Link) -> None:
        peer, take = self.peer, link.inbox.take
        try:
            while (packet := take()) is not None:
                if isinstance(packet, bytes):
                    peer.on_message(sender, messages.decode(packet))
                else:
                    peer.conduct.on_frame(sender, packet)
        except ProtocolError as error:
            log.warning("node %d drops its link to node %d: %s", peer.id, sender, error)
            link.close(str(error))

    def _on_disk(self, worker: Worker) -> None:
        self.handle(self._reap, worker)

    def _reap(self, worker: Worker) -> None:
        worker.reap()
        self.peer.on_durable()

    def _schedule_tick(self) -> None:
        self._ticker = self._loop.call_later(self._tick_seconds, self.handle, self._tick)

    def _tick(self) -> None:
        now = self.host.monotonic()
        late, self._ticked, self._pulsed = now - self._ticked - self._tick_seconds, now, now
        if late > self.config.timeout / 2:
            log.warning(
                "node %d: the event loop was blocked for %.2f s; at timeout=%g s, that risks"
                " an election",
                self.config.id,
                late,
                self.config.timeout,
            )
        self._schedule_tick()
        self.peer.on_tick()
        self.store.on_tick()
        self.barriers.forget_abandoned()
        self.progress.notify()  # expired calls make room too
        self.mesh.close_silent(TICKS_PER_TIMEOUT)

    def _pulse(self) -> None:
        """Keep up the heartbeat from inside a long apply or restore."""
        now = self.host.monotonic()
        if now - self._pulsed > self._tick_seconds:
            self._pulsed = now
            self.peer.announce(even_if_unchanged=True)

    # Consequences

    def _settle(self) -> None:
        if self.stopped:
            return
        store, peer = self.store, self.peer
        through = min(peer.committed, store.durable)
        # A machine that is behind gets one slice a turn. One an event would starve the timers.
        may_apply = not self._resuming or store.applied.zxid < store.snapshot_zxid
        if store.applied.zxid < through and may_apply:
            was_swamped = store.applied.zxid < store.cached_after
            self.applier.run(through)
            self.barriers.on_applied()
            self.progress.notify()
            if not self._resuming and (was_swamped or store.applied.zxid < through):
                self._resuming = True
                self._loop.call_soon(self.handle, self._resume)
        conduct = peer.conduct
        view = conduct, conduct.serving, store.tail.membership, store.applied.membership
        if view != self._view:
            self._on_view(view)

    def _resume(self) -> None:
        self._resuming = False
        self._settle()
        self.peer.on_durable()  # which holds back acks while the machine is far behind

    def _on_view(self, view: tuple[Any, ...]) -> None:
        session_changed, self._view = view[:2] != self._view[:2], view
        me, conduct, membership = self.config.id, self.peer.conduct, self.store.tail.membership
        if me in membership.retired and me in self.store.applied.membership.retired:
            raise Stopped("it was removed from the cluster")
        addresses = membership.members | {id: at for id, at in self.config.addresses.items() if at}
        self.mesh.reach(
            {id: at for id, at in addresses.items() if at and id not in (me, *membership.retired)}
        )
        if session_changed:
            if conduct.serving:
                epoch, role = self.store.state.current_epoch, self.peer.role
                log.info("node %d is %s: epoch %d, leader %s", me, role, epoch, conduct.vote)
            for calls in (self.backlog, self.barriers, self.changes):
                calls.connect(self._submit if conduct.serving else None)
        self.change.notify()

    def _submit(self, request: Frame | messages.Barrier | messages.Change) -> None:
        """Unlike `handle`, this applies nothing: the caller may be the machine itself."""
        # To a session that has just ended, nothing is sent. `_on_view` will send it again.
        if self.peer.conduct is self._view[0]:
            try:
                self.peer.conduct.submit(request)
            except BaseException as error:
                self.halt(error)
                if not isinstance(error, Exception):
                    raise

    # The protocol's Driver

    def send(self, to: int, message: Message) -> None:
        if link := self.mesh.links.get(to):
            link.write(pack(messages.encode(message)))

    def send_frame(self, to: int, frame: Frame) -> None:
        if link := self.mesh.links.get(to):
            link.write(frame.wire)

    def disconnect(self, peer: int, reason: str) -> None:
        self._loop.call_soon(self.mesh.links[peer].close, reason)

    def reply(self, reply: Passed | Changed) -> None:
        if isinstance(reply, Passed):
            self.barriers.on_reply(reply)
        else:
            self.changes.on_reply(reply)

    def call_later(self, seconds: float, callback: Callable[[], None]) -> None:
        self._loop.call_later(seconds, self.handle, callback)

    def when_idle(self, callback: Callable[[], None]) -> None:
        # One turn for the callers to wake, and one for the backlog to flush.
        soon = self._loop.call_soon
        soon(soon, soon, self.handle, callback)

    def wall_microseconds(self) -> int:
        return int(self.host.wall() * 1e6)

    def random_id(self) -> int:
        return self.host.random.randrange(1, 2**63)
