"""The leader's side of a session with one follower or observer: what has been sent, and acked."""

from collections import deque
from collections.abc import Iterator
from itertools import chain

from zabfast._native.wire.frame import Frame
from zabfast._protocol import messages as m
from zabfast._protocol.ports import Driver, SnapshotReader, Store
from zabfast.errors import ProtocolError

WINDOW_BYTES = 8 << 20
_FRAME_OVERHEAD = 1 << 10  # so that the window also bounds the number of tiny frames
_CHUNK_WINDOW = 4


class Learner:
    """One cursor, `sent`, serves both synchronisation and live traffic, so there is no seam."""

    def __init__(self, id: int, info: m.FollowerInfo, store: Store, driver: Driver) -> None:
        self._store, self._driver = store, driver
        self.id = id
        self.info = info
        self.informed = False  # it has been sent LEADERINFO
        self.promise: m.AckEpoch | None = None
        self.started = False  # its synchronisation has begun
        self.synced = False  # it has sent ACK-NEWLEADER
        self.sent = self.acked = self.told = 0
        self.awaited = 0  # the end of its latest frame, whose callers wait for the commit
        self._sync_end: int | None = None
        self._unacked: deque[tuple[int, int]] = deque()
        self._unacked_bytes = 0
        self._snapshot: SnapshotReader | None = None
        self._chunks: Iterator[bytes | bytearray] = iter(())
        self._unacked_chunks = 0

    @property
    def is_live(self) -> bool:
        """Whether it has been sent NEWLEADER."""
        return self.started and self._sync_end is None

    def send(self, message: m.Message) -> None:
        self._driver.send(self.id, message)

    def close(self) -> None:
        self._store.pins.discard(self)
        if self._snapshot:
            self._snapshot.close()

    def synchronise(self, logged: int, end: int) -> None:
        """Begin to bring a log that ends at `logged` level with ours, at least through `end`."""
        self.started, self._sync_end = True, end
        self._store.pins.add(self)
        if logged >= self._store.base:
            self.sent = self._store.floor(logged)
            self.send(m.Diff(logged) if self.sent == logged else m.Trunc(self.sent))
            return
        self._snapshot = self._store.open_snapshot()
        header = self._snapshot.header
        self.sent, self._chunks = header.ledger.zxid, chain(self._snapshot, [b""])
        self.send(m.Snap(header.ledger, header.stateless))
        for _ in range(_CHUNK_WINDOW):
            self._send_chunk()

    def on_ack_chunk(self) -> None:
        if self._snapshot is None:
            raise ProtocolError("it acked a chunk that was never sent")
        self._unacked_chunks -= 1
        self._send_chunk()
        if not self._unacked_chunks:
            self._snapshot.close()
            self._snapshot = None

    def on_ack(self, zxid: int) -> None:
        if zxid > self.sent:
            raise ProtocolError("it acked a proposal that was never sent")
        if zxid > self.acked:
            self.acked = zxid
        unacked = self._unacked
        while unacked and unacked[0][0] <= zxid:
            self._unacked_bytes -= unacked.popleft()[1]

    def offer(self, frame: Frame) -> None:
        """Send a new proposal at once if it is next and there is room. Else `feed` will."""
        live = self.started and self._sync_end is None
        if live and self.sent == frame.previous and self._unacked_bytes < WINDOW_BYTES:
            self._send_frame(frame)

    def feed(self, through: int) -> None:
        """Send what it lacks of the log, as far as its window allows."""
        while self.started and not self._snapshot:
            if self._sync_end is not None and self.sent >= self._sync_end:
                self._sync_end = None
                self.send(m.NewLeader(self.sent))
            if self.sent >= through or self._unacked_bytes >= WINDOW_BYTES:
                return
            if self.sent < self._store.base:
                self._driver.disconnect(self.id, "it fell behind the log, and needs a snapshot")
                return
            for frame in self._store.read(self.sent, through):
                self._send_frame(frame)

    def tell(self, committed: int) -> None:
        """Send the commit point, unless a frame has carried it already."""
        zxid = min(committed, self.sent)
        if zxid > self.told and not self._snapshot:
            self.told = zxid
            self.send(m.Commit(zxid))

    def _send_frame(self, frame: Frame) -> None:
        self._driver.send_frame(self.id, frame)
        self.sent, cost = frame.last, frame.size + _FRAME_OVERHEAD
        self._unacked.append((self.sent, cost))
        self._unacked_bytes += cost
        if frame.leader_commit > self.told:
            self.told = frame.leader_commit

    def _send_chunk(self) -> None:
        chunk = next(self._chunks, None)
        if chunk is not None:
            self._unacked_chunks += 1
            self.send(m.SnapChunk(bytes(chunk)))
