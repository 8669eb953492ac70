"""The leader's side of its exchange with one follower or observer: what was sent, and acked."""

import enum
from collections import deque

from zabfast._native.wire.frame import Frame
from zabfast._native.wire.mark import ACK, COMMIT, DURABLE, Mark
from zabfast._protocol import messages as m
from zabfast._protocol.context import Context
from zabfast._protocol.electorate import is_pinned
from zabfast._summary import LogSummary
from zabfast.errors import ProtocolError

WINDOW_BYTES = 8 << 20
_FRAME_OVERHEAD = 1 << 10  # so that the window also bounds the number of tiny frames
_CHUNK_WINDOW = 4


class Phase(enum.IntEnum):
    CONNECTED = enum.auto()
    """It has sent FOLLOWERINFO."""
    INFORMED = enum.auto()
    """It has been sent LEADERINFO."""
    PROMISED = enum.auto()
    LOCATING = enum.auto()
    """The disk is being asked where its log and ours part, or for a snapshot."""
    SNAPSHOT = enum.auto()
    CATCHING_UP = enum.auto()
    NEWLEADER_SENT = enum.auto()
    SYNCED = enum.auto()
    """It has sent ACK-NEWLEADER."""


# An enum's members are slow to look up.
_CATCHING_UP, _NEWLEADER_SENT, _SYNCED = Phase.CATCHING_UP, Phase.NEWLEADER_SENT, Phase.SYNCED


class LearnerHandler:
    """One cursor, `sent`, serves both synchronisation and live traffic, so there is no seam."""

    def __init__(self, context: Context, id: int, info: m.FollowerInfo) -> None:
        self._log, self._history, self._links = context.log, context.history, context.links
        self._heard, self._trace = context.heard, context.driver.trace
        self.id, self.info = id, info
        self.phase = Phase.CONNECTED
        self.promise: m.AckEpoch | None = None
        self.is_voter = False
        """Only voters see uncommitted frames, so a node learns of its removal once it is final."""
        self.counts = False
        """It is a synced and sound voter, so its acks make a quorum."""
        self.sent = self.acked = self.told = self._told_durable = 0
        self.awaited = 0
        """The end of its latest frame, whose callers wait for the commit."""
        self._sync_end = 0
        self._unacked: deque[tuple[int, int]] = deque()
        self._unacked_bytes = self._unacked_chunks = 0
        self._reader = context.log.reader(lambda: self.sent)
        self._reading = self._snapshot_ended = False

    @property
    def synced(self) -> bool:
        return self.phase is _SYNCED

    def review_vote(self) -> bool:
        """Set `is_voter` and `counts` by the latest membership. Returns whether either changed."""
        news, before = self._heard[self.id], (self.is_voter, self.counts)
        self.is_voter = is_pinned(self._log.tail.membership, self.id, news) and not news.fault
        self.counts = self.is_voter and self.synced and news.sound
        return before != (self.is_voter, self.counts)

    def send(self, message: m.Message) -> None:
        self._links.send(self.id, message)

    def close(self) -> None:
        self._reader.close()

    # Synchronisation

    def synchronise(self) -> None:
        """Begin to bring its log level with ours, by DIFF, TRUNC or SNAP."""
        assert self.promise is not None
        log, logged = self._log, self.promise.logged
        self.phase, self._sync_end = Phase.LOCATING, self._horizon()
        self.sent = min(logged, log.tail.zxid)
        # A blank node takes the snapshot even if the log is whole. Its code may be unable to run
        # the oldest entries: they may have been skipped, or be of a version that is gone.
        if logged < log.base or (not logged and log.snapshot_zxid):
            self.sent = log.snapshot_zxid
            self._reader.open_snapshot(self._begin_snapshot)
        elif logged >= log.cached_after:
            self._meet_at(log.floor(logged))
        else:
            self._reader.frames(logged, log.tail.zxid, self._on_located, 1)

    def on_ack_chunk(self) -> None:
        if not self._unacked_chunks:
            raise ProtocolError("it acked a chunk that was never sent")
        self._unacked_chunks -= 1
        if self._snapshot_ended and not self._unacked_chunks:
            self.phase = Phase.CATCHING_UP
        else:
            self._read_chunk()

    def _on_located(self, beyond: list[Frame]) -> None:
        if beyond:
            self._meet_at(beyond[0].previous)
        else:  # the log was compacted meanwhile
            self.synchronise()

    def _meet_at(self, shared: int) -> None:
        assert self.promise is not None
        self.phase, self.sent = Phase.CATCHING_UP, shared
        self.send(m.Diff(shared) if shared == self.promise.logged else m.Trunc(shared))
        self.feed()

    def _begin_snapshot(self, summary: LogSummary, stateless: bool) -> None:
        self.phase, self.sent = Phase.SNAPSHOT, summary.zxid
        self.send(m.Snap(summary, stateless))
        self._read_chunk()

    def _read_chunk(self) -> None:
        if self._unacked_chunks < _CHUNK_WINDOW and not (self._reading or self._snapshot_ended):
            self._reading = True
            self._reader.next_block(self._send_chunk)

    def _send_chunk(self, chunk: bytes) -> None:
        self._reading, self._snapshot_ended = False, not chunk
        self._unacked_chunks += 1
        self.send(m.SnapChunk(chunk))
        self._read_chunk()

    # Frames

    def offer(self, frame: Frame) -> None:
        """Send a new proposal at once if it is next and there is room. Else `feed` will."""
        room = self._unacked_bytes < WINDOW_BYTES
        if room and self.sent == frame.previous and self.phase >= _NEWLEADER_SENT:
            self._send_frame(frame)
        elif not room:
            self._trace("full window")

    def feed(self) -> None:
        """Send what it lacks of the log, as far as its window allows."""
        log, horizon = self._log, self._horizon()
        while self.phase >= _CATCHING_UP and not self._reading:
            if self.phase is _CATCHING_UP and self.sent >= self._sync_end:
                self.phase = _NEWLEADER_SENT
                self.send(m.NewLeader(self.sent))
            if self.sent >= horizon or self._unacked_bytes >= WINDOW_BYTES:
                return
            if self.sent >= log.cached_after:
                for frame in log.read(self.sent, horizon):
                    self._send_frame(frame)
            elif self.sent >= log.base:
                self._reading = True
                self._reader.frames(self.sent, horizon, self._on_read)
            else:
                self._links.disconnect(self.id, "it fell behind the log, and needs a snapshot")
                return

    def on_mark(self, mark: Mark) -> None:
        if mark.kind != ACK:
            raise ProtocolError("it sent a leader's mark")
        self.on_ack(mark.zxid)

    def on_ack(self, zxid: int) -> None:
        if zxid > self.sent:
            raise ProtocolError("it acked a proposal that was never sent")
        if zxid > self.acked:
            self.acked = zxid
        unacked = self._unacked
        while unacked and unacked[0][0] <= zxid:
            self._unacked_bytes -= unacked.popleft()[1]

    def tell(self, committed: int) -> None:
        """Send the commit point, unless a frame has carried it already."""
        zxid = min(committed, self.sent)
        if zxid > self.told and self.phase >= _CATCHING_UP:
            self.told = zxid
            self._links.send_mark(self.id, COMMIT, zxid)

    def tell_durable(self, durable: int) -> int:
        """Let it commit as far as its own disk has come too. Gives the most that it may."""
        zxid = min(durable, self.sent)
        if zxid > max(self.told, self._told_durable):
            self._told_durable = zxid
            self._links.send_mark(self.id, DURABLE, zxid)
        return zxid

    def _horizon(self) -> int:
        return self._log.tail.zxid if self.is_voter else self._history.committed

    def _on_read(self, frames: list[Frame]) -> None:
        self._reading = False
        for frame in frames:
            if frame.last <= self._horizon():  # it may have lost its vote meanwhile
                self._send_frame(frame)
        self.feed()
        self.tell(self._history.committed)

    def _send_frame(self, frame: Frame) -> None:
        self._links.send_frame(self.id, frame)
        self.sent, cost = frame.last, frame.size + _FRAME_OVERHEAD
        self._unacked.append((self.sent, cost))
        self._unacked_bytes += cost
        if frame.leader_commit > self.told:
            self.told = frame.leader_commit
