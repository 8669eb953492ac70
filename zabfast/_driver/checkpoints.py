"""Finding drift. At a checkpoint entry every replica digests its state and tells the leader.

The leader logs a verdict, and each replica compares its own digest with that. Being in the log, the
verdict also checks a replica that catches up, and one that replays after a crash. A quiet cluster
logs nothing: each replica digests again by itself, and asks for a checkpoint if the result differs.
"""

from collections.abc import Callable
from functools import partial

from zabfast._driver import judge
from zabfast._driver.hosted import Cancel, Hosted
from zabfast._driver.repair import Repair
from zabfast._log import log
from zabfast._native.wire.frame import CHECKPOINT, VERDICT, Frame
from zabfast._native.wire.zxid import show
from zabfast._protocol.messages import Digested, Message, WantCheckpoint
from zabfast._storage.store import Store
from zabfast._summary import Basis, Digests, Verdict, decode_entry

QUIET_SECONDS = 10.0
_ASK_SECONDS = 1.0
_CAUSES = (
    "Look for a command that is not deterministic, a change made outside a command, or code that"
    " differs between nodes or was changed with no new version"
)


class Checkpoints:
    """`tell_leader` sends a message to the leader if there is one, who may be this node."""

    def __init__(
        self,
        id: int,
        machine: Hosted,
        store: Store,
        repair: Repair,
        clock: Callable[[], float],
        tell_leader: Callable[[Message], None],
    ) -> None:
        self._id, self._machine, self._store, self._repair = id, machine, store, repair
        self._clock, self._tell_leader = clock, tell_leader
        self._replay_end = store.tail.zxid
        self._mine: dict[int, Digests] = {}  # by checkpoint, until its verdict
        self._verdicts: dict[int, Verdict] = {}  # likewise, until its digests
        self._digesting: int | None = None  # the checkpoint, or 0 for a look of its own
        self._cancel: Cancel | None = None
        self._seen: tuple[int, Digests] | None = None  # after which change, the latest digests
        self._looked = self._asked = clock()
        self._wants_checkpoint = True
        self._unreadable: str | None = None
        self._undecided: str | None = None
        self._lasting: str | None = None  # until a restart, as no repair can undo its cause
        self.suspicion: str | None = None
        """Why this replica knows that its state is wrong."""
        self.agreed_at = 0
        """The latest checkpoint at which its state was found right."""
        self.cost = 0.0
        self.drifts = 0

    @property
    def problem(self) -> str | None:
        return self.suspicion or self._unreadable or self._undecided or self._lasting

    def is_sound(self) -> bool:
        """Whether others may copy its state: none is known to be better, nor may soon be."""
        is_checking_replay = 0 < (self._digesting or 0) <= self._replay_end
        has_replayed = self._store.applied.zxid >= self._replay_end and not is_checking_replay
        return has_replayed and not self.suspicion

    def is_disputed(self) -> bool:
        return bool(self.suspicion or self._undecided)

    def on_entry(self, frame: Frame) -> None:
        tail = self._store.tail
        if frame.kind == CHECKPOINT and frame.last in (tail.checkpoint, tail.judged):
            if self._digesting == 0:
                self.stop()
            if self._digesting is None and self._machine.covered < frame.last:
                self._wants_checkpoint &= frame.last <= self._replay_end
                self._digest(frame.last)
            else:
                self._wants_checkpoint = True
        elif frame.kind == VERDICT:
            verdict = decode_entry(frame, Verdict)
            if verdict.checkpoint in self._mine:
                self._compare(self._mine.pop(verdict.checkpoint), verdict)
            elif verdict.checkpoint == self._digesting:
                self._verdicts[verdict.checkpoint] = verdict

    def on_tick(self) -> None:
        now = self._clock()
        if self._wants_checkpoint and now >= self._asked + _ASK_SECONDS:
            self._asked = now
            self._tell_leader(WantCheckpoint())
        is_quiet = self._seen and self._seen[0] == self._machine.changed_at
        rest = max(QUIET_SECONDS, judge.REST_FACTOR * self.cost)
        if is_quiet and self._digesting is None and now >= self._looked + rest:
            self._digest(0)

    def on_replaced(self) -> None:
        """The state is now a peer's, so what was known of the old one is void."""
        self.stop()
        self._mine.clear()
        self._repair.on_replaced()
        self._seen = self.suspicion = None
        self._wants_checkpoint = True

    def stop(self) -> None:
        if self._digesting is not None and self._cancel:
            self._cancel()
        self._digesting = None
        self._verdicts.clear()

    def _digest(self, checkpoint: int) -> None:
        self._digesting = checkpoint
        then = partial(self._on_digests, checkpoint, self._machine.changed_at)
        self._cancel = self._machine.digest(then)

    def _on_digests(
        self, checkpoint: int, changed_at: int, digests: Digests | Exception, cost: float
    ) -> None:
        verdict = self._verdicts.pop(checkpoint, None)
        self._digesting, self._looked, self.cost = None, self._clock(), cost
        before = self._seen[1] if self._seen and self._seen[0] == changed_at else {}
        if isinstance(digests, Exception):
            problem = f"the state cannot be checked for drift, or snapshotted: {digests!r}"
            if problem != self._unreadable:
                log.error("node %d: %s", self._id, problem)
            self._unreadable, self._seen = problem, (changed_at, before)
            return
        self._unreadable, self._seen = None, (changed_at, digests)
        if changed := judge.differing(before, digests):
            self._suspect(f"{self._names(changed)} changed with no entry, outside any command")
            self._wants_checkpoint = not checkpoint
        if verdict:
            self._compare(digests, verdict)
        elif checkpoint:
            self._mine = {at: it for at, it in self._mine.items() if at == self._store.tail.judged}
            self._mine[checkpoint] = digests
        if checkpoint:
            self._tell_leader(Digested(checkpoint, digests, self.suspicion is not None))

    def _compare(self, mine: Digests, verdict: Verdict) -> None:
        changed, at = judge.differing(mine, verdict.digests), show(verdict.checkpoint)
        self._undecided = None
        if verdict.basis is Basis.UNDECIDED:
            what = self._names(changed) if changed else "the state"
            self._undecided = f"{what} differs between replicas at {at}, and too few voters are up"
            log.error("node %d: %s", self._id, self._undecided)
            return
        if verdict.basis is Basis.LEADER and verdict.checkpoint > self._replay_end:
            self._lasting = (
                f"no majority of the replicas agreed at {at}, so all took the leader's state."
                f" {_CAUSES}"
            )
        if not changed:
            if self.suspicion and self._id in verdict.holders:
                self._lasting = f"{self.suspicion}. No replica had a better state"
            self.suspicion, self.agreed_at = None, verdict.checkpoint
            self._repair.on_agreement()
        elif verdict.basis is not Basis.UNCHALLENGED or self.suspicion:
            replayed = verdict.checkpoint <= self._replay_end
            what = "the state that was agreed before this start" if replayed else "other replicas'"
            self._suspect(f"{self._names(changed)} differs from {what} at {at}. {_CAUSES}")
            self._repair.mend_from([id for id in verdict.holders if id != self._id])

    def _suspect(self, reason: str) -> None:
        if not self.suspicion:
            self.drifts += 1
            self.suspicion = f"this replica has drifted: {reason}"
            log.error("node %d: %s", self._id, self.suspicion)

    def _names(self, parts: list[str]) -> str:
        return f"{', '.join(map(repr, parts))} of {self._machine.versions.name}"
