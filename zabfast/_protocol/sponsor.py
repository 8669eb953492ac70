"""What an established leader does for clients: it logs their calls, and times their sessions.

A client's request may come through any member, and again through another. So one that is out of
turn is dropped without a word: the client sends it again whenever its member or the leader changes.
"""

from collections.abc import Callable

from zabfast._client_sessions import Roll
from zabfast._native.wire.frame import ROLL, Frame
from zabfast._native.wire.parts import gather, parts_of
from zabfast._protocol import messages as m
from zabfast._protocol.broadcast import Broadcast
from zabfast._protocol.context import Context
from zabfast._protocol.ports import Callback
from zabfast._summary import encode_entry
from zabfast.errors import ProtocolError

# A frame costs every replica far more than a call does. So while one is on its way to the disks,
# calls gather for the next, until they take this many bytes. An entry counts for one more.
_WORTH_A_FRAME = 8192


class Sponsor:
    def __init__(
        self, context: Context, broadcast: Broadcast, unless_ended: Callable[[Callback], Callback]
    ) -> None:
        self._log, self._driver = context.log, context.driver
        self._vet, self._broadcast = context.settings.vet, broadcast
        self._after_commit = unless_ended(self._on_committed)
        self._uncommitted = 0  # frames
        self._gathered: list[Frame] = []
        self._gathered_bytes = 0
        self._sequences: dict[int, int] = {}  # of the sessions that have gathered frames
        # Every lease that an earlier leader confirmed began before this epoch did.
        self._began = self._driver.monotonic()
        self._heard: dict[int, float] = {}

    def on_frame(self, frame: Frame) -> None:
        """Take a session's next part, and drop any other."""
        parts, tail = parts_of(frame), self._log.tail
        if len(parts) != 1:
            raise ProtocolError("it forwarded a frame that no client made")
        session, sequence = parts[0].session, parts[0].sequence
        if (self._sequences.get(session) or tail.clients.sequences.get(session)) != sequence - 1:
            return
        size = frame.size + frame.count
        if size >= _WORTH_A_FRAME:
            self._flush()  # so that it is not copied
        self._gathered.append(frame)
        self._gathered_bytes += size
        self._sequences[session] = sequence
        if not self._uncommitted or self._gathered_bytes >= _WORTH_A_FRAME:
            self._flush()

    def on_request(self, origin: int, request: m.ChangeRoll | m.Renew) -> None:
        leases, now = self._log.tail.clients.leases, self._driver.monotonic()
        if isinstance(request, m.Renew):
            # Judged by the whole log, so a session that is renewed has no end on its way.
            self._heard.update((each, now) for each in request.sessions if each in leases)
            ended = tuple(each for each in request.sessions if each not in leases)
            self._broadcast.confirm(origin, m.Renewed(request.number, ended))
        elif request.roll.opened or any(each in leases for each in request.roll.ended):
            self._log_roll(request.roll)

    def on_tick(self) -> None:
        now, heard, began = self._driver.monotonic(), self._heard, self._began
        leases = self._log.tail.clients.leases
        if due := [id for id, it in leases.items() if (now - heard.get(id, began)) * 1e3 > it.ttl]:
            self._driver.trace("session expiry", due)
            self._log_roll(Roll(ended=tuple(due)))

    def _log_roll(self, roll: Roll) -> None:
        if self._log.tail.membership.format == 1 or self._broadcast.closed:
            return
        self._flush()  # no part may follow the end of its session
        self._broadcast.propose(encode_entry(ROLL, roll))
        for session in roll.ended:
            self._heard.pop(session, None)
        if (zxid := self._log.tail.zxid) in self._log.tail.clients.leases:
            self._heard[zxid] = self._driver.monotonic()

    def _flush(self) -> None:
        if self._gathered:
            # Vetted only now, as another version may have been activated while they waited.
            frames = [self._vet(each, self._log.tail.membership.version) for each in self._gathered]
            self._gathered, self._gathered_bytes, self._sequences = [], 0, {}
            self._driver.trace("gathered", frames)
            self._broadcast.propose(frames[0] if len(frames) == 1 else gather(frames))
            self._uncommitted += 1
            if not self._broadcast.closed:
                self._broadcast.when_committed(self._after_commit)

    def _on_committed(self) -> None:
        self._uncommitted -= 1
        self._flush()
