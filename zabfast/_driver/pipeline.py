"""What follows from each event: the disk's next write, a change of role, and applying."""

from collections.abc import Callable
from typing import NamedTuple

from zabfast._driver.applier import Applier
from zabfast._driver.barriers import Barriers
from zabfast._driver.events import Events
from zabfast._driver.scheduler import Scheduler
from zabfast._driver.waiting import Signal
from zabfast._membership import Membership
from zabfast._native.disk.worker import Worker
from zabfast._native.wire.frame import Frame
from zabfast._protocol.history import History
from zabfast._protocol.messages import Request
from zabfast._protocol.peer import Peer
from zabfast._protocol.role import RoleState
from zabfast._storage.store import Store
from zabfast.errors import OutOfDescriptors


class View(NamedTuple):
    """What the node's calls and links depend on."""

    role: RoleState | None = None
    serving: bool = False
    logged: Membership | None = None
    applied: Membership | None = None


class Pipeline:
    """`on_view` is given the view before. With `waits_for_disk`, only durable entries apply."""

    def __init__(
        self,
        events: Events,
        scheduler: Scheduler,
        store: Store,
        history: History,
        peer: Peer,
        applier: Applier,
        barriers: Barriers,
        progress: Signal,
        on_view: Callable[[View], None],
        *,
        waits_for_disk: bool,
    ) -> None:
        self._events, self._scheduler, self._store = events, scheduler, store
        self._history, self._peer, self._applier = history, peer, applier
        self._barriers, self._progress, self._on_view = barriers, progress, on_view
        self._waits_for_disk, self._resuming = waits_for_disk, False
        self.view = View()

    def submit(self, request: Frame | Request) -> None:
        """Unlike an event, this applies nothing: the caller may be the machine itself."""
        # To a role that has just ended, nothing is sent. `on_view` will send it to the next.
        role = self._peer.role
        if role is self.view.role and role.next is None:
            self._events.guard(self._submit, request)

    def _submit(self, request: Frame | Request) -> None:
        if isinstance(request, Frame):
            self._peer.role.stream.submit_frame(request)
        else:
            self._peer.role.submit(request)
        self._store.flush()

    def reap(self, worker: Worker) -> None:
        worker.reap()
        self._report_durable()

    def follow_up(self) -> None:
        store, peer = self._store, self._peer
        if peer.role.next is not None:
            peer.change_role()
        store.flush()
        through = self._history.committed
        if self._waits_for_disk:
            through = min(through, store.durable)
        applied = store.applied.zxid
        if applied < through:
            self._apply(applied, through)
            store.flush()
        role = peer.role
        view = role, role.serving, store.tail.membership, store.applied.membership
        if view != self.view:
            before, self.view = self.view, View(*view)
            self._on_view(before)
            store.flush()

    def _report_durable(self) -> None:
        applied = self._store.applied.zxid
        # A machine too slow for the ring holds back our acks, or the log would grow for ever.
        if applied >= self._history.committed or applied >= self._store.ring.base:
            self._peer.role.stream.on_durable()

    def _apply(self, applied: int, through: int) -> None:
        store = self._store
        # A machine that is behind gets one slice in each turn of the loop. If it got one after
        # each event, the timers would never run, and neither would the heartbeat.
        if self._resuming and applied >= store.snapshot_zxid:
            return
        was_swamped = applied < store.ring.base
        try:
            applied = self._applier.run(applied, through)
        except OutOfDescriptors:  # for a snapshot, which the next event will try again
            return
        self._barriers.on_applied()
        self._progress.notify()
        if (was_swamped or applied < through) and not self._resuming and not self._applier.reading:
            self._resuming = True
            self._scheduler.call_soon(self._events.handle, self._resume)

    def _resume(self) -> None:
        self._resuming = False
        self._report_durable()
