"""Mending drift: one replica fetches a fresh snapshot, and another supplies it.

The snapshot is fresh because a replay of the entries that caused the drift would cause it again.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from zabfast._driver.snapshotter import Snapshotter
from zabfast._log import log
from zabfast._native.wire.zxid import show
from zabfast._protocol.messages import Message, StateBegin, StateChunk, StateNext, StateWanted
from zabfast._storage.reader import Reader
from zabfast._storage.snapshot import SnapshotReader, SnapshotWriter
from zabfast._storage.store import Store
from zabfast._summary import LogSummary
from zabfast.errors import OutOfDescriptors

PATIENCE_SECONDS = 120.0  # for the other side's next message, on a link that stays up
_LEAST_REST_SECONDS, _MOST_REST_SECONDS = 0.5, 16.0

Send = Callable[[int, Message], None]


@dataclass
class _Fetch:
    donor: int
    token: int
    began: float
    heard: float
    writer: SnapshotWriter | None = None
    is_whole: bool = False
    is_set_aside: bool = False


class Repair:
    """`install` gives the machine a fetched snapshot."""

    def __init__(
        self,
        id: int,
        store: Store,
        snapshotter: Snapshotter,
        clock: Callable[[], float],
        random_id: Callable[[], int],
        send: Send,
        install: Callable[[SnapshotWriter, SnapshotReader], None],
    ) -> None:
        self._id, self._store, self._snapshotter = id, store, snapshotter
        self._clock, self._random_id, self._send, self._install = clock, random_id, send, install
        self._donors: deque[int] = deque()
        self._fetch: _Fetch | None = None
        self._rest, self._not_before = _LEAST_REST_SECONDS, 0.0
        self.count = 0

    def mend_from(self, donors: list[int]) -> None:
        self._donors = deque(donors)

    def on_agreement(self) -> None:
        self.on_replaced()
        self._rest, self._not_before = _LEAST_REST_SECONDS, 0.0

    def on_replaced(self) -> None:
        self._donors.clear()
        self.stop()

    def stop(self) -> None:
        fetch, self._fetch = self._fetch, None
        self._snapshotter.holds_log = False
        if fetch and fetch.writer:
            fetch.writer.discard()

    def on_tick(self, linked: set[int]) -> None:
        fetch, now = self._fetch, self._clock()
        if fetch and fetch.is_whole:
            self._try_to_install(fetch)
        elif fetch and now > fetch.heard + PATIENCE_SECONDS:
            self.stop()
        elif not fetch and now >= self._not_before and not linked.isdisjoint(self._donors):
            self._donors.rotate()
            self._begin(next(id for id in self._donors if id in linked), now)

    def on_link_down(self, peer: int) -> None:
        if self._fetch and self._fetch.donor == peer and not self._fetch.is_whole:
            self.stop()

    def on_message(self, sender: int, message: StateBegin | StateChunk) -> None:
        fetch = self._fetch
        if not fetch or (sender, message.token) != (fetch.donor, fetch.token) or fetch.is_whole:
            return
        fetch.heard = self._clock()
        ask = partial(self._send, sender, StateNext(fetch.token))
        if isinstance(message, StateChunk) and fetch.writer:
            if message.data:
                fetch.writer.write(message.data, ask)
            else:
                fetch.writer.finish(partial(self._on_whole, fetch))
        elif isinstance(message, StateBegin) and message.summary and not fetch.writer:
            fetch.writer = self._store.begin_snapshot(message.summary, False)
            self._snapshotter.set_aside(partial(setattr, fetch, "is_set_aside", True))
            ask()
        else:
            self.stop()

    def _begin(self, donor: int, now: float) -> None:
        self._fetch = fetch = _Fetch(donor, self._random_id(), now, now)
        self._not_before = now + _LEAST_REST_SECONDS
        self._snapshotter.holds_log = True
        self._send(donor, StateWanted(fetch.token, self._store.applied.zxid))

    def _on_whole(self, fetch: _Fetch) -> None:
        fetch.is_whole = True
        if fetch is self._fetch:
            self._try_to_install(fetch)

    def _try_to_install(self, fetch: _Fetch) -> None:
        assert fetch.writer is not None
        store, zxid = self._store, fetch.writer.header.summary.zxid
        # Until this node has applied that far, the snapshot would stand for entries that its own
        # log may lack, and its callers would lose their results.
        if not fetch.is_set_aside or zxid > store.applied.zxid:
            return
        if zxid < store.snapshot_zxid:  # the log after it may have gone
            self.stop()
            return
        try:
            reader = store.open_snapshot(fetch.writer.name)
        except OutOfDescriptors:  # the next tick tries again
            return
        writer, fetch.writer = fetch.writer, None
        self._install(writer, reader)
        self.count += 1
        now = self._clock()
        # Code that drifts at every call must not keep the cluster copying its state.
        self._not_before = now + max(self._rest, 4 * (now - fetch.began))
        self._rest = min(2 * self._rest, _MOST_REST_SECONDS)
        log.warning(
            "node %d has taken the state of node %d at %s, and has set its own aside",
            *(self._id, fetch.donor, show(zxid)),
        )


@dataclass
class _Supply:
    token: int
    reader: Reader
    heard: float


class Donor:
    def __init__(
        self,
        store: Store,
        snapshotter: Snapshotter,
        clock: Callable[[], float],
        send: Send,
        is_sound: Callable[[], bool],
    ) -> None:
        self._store, self._snapshotter, self._clock = store, snapshotter, clock
        self._send, self._is_sound = send, is_sound
        self._supplies: dict[int, _Supply] = {}

    def on_message(self, sender: int, message: StateWanted | StateNext) -> None:
        if isinstance(message, StateWanted):
            self.on_link_down(sender)
            supply = _Supply(message.token, self._store.reader(), self._clock())
            self._supplies[sender] = supply
            if self._is_sound():
                self._snapshotter.request_whole(
                    message.at_least, partial(self._open, sender, supply)
                )
            else:
                self._begin(sender, supply, None, False)
        elif sender in self._supplies and (supply := self._supplies[sender]).token == message.token:
            supply.heard = self._clock()
            supply.reader.next_block(
                lambda data: self._send(sender, StateChunk(supply.token, data))
            )

    def on_link_down(self, peer: int) -> None:
        if supply := self._supplies.pop(peer, None):
            supply.reader.close()

    def on_tick(self) -> None:
        for peer, supply in list(self._supplies.items()):
            if self._clock() > supply.heard + PATIENCE_SECONDS:
                self.on_link_down(peer)

    def _open(self, peer: int, supply: _Supply) -> None:
        if self._supplies.get(peer) is supply:
            supply.reader.open_snapshot(partial(self._begin, peer, supply))

    def _begin(
        self, peer: int, supply: _Supply, summary: LogSummary | None, stateless: bool
    ) -> None:
        self._send(peer, StateBegin(supply.token, summary if self._is_sound() else None))
