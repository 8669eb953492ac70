"""The three kinds of state machine, behind one face for the rest of the driver."""

import math
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from itertools import groupby, islice
from typing import Any, BinaryIO, NamedTuple

import msgspec
from xxhash import xxh3_128_digest

from zabfast._driver.child import Outcome, run_here
from zabfast._driver.machines import Versioned, applies_batches
from zabfast._log import log
from zabfast._native.callers.calls import ApplyLoop, Calls
from zabfast._native.cpython_internals.signals import is_from_signal
from zabfast._native.wire.batch import Batch
from zabfast._native.wire.draft import Draft
from zabfast._native.wire.frame import ALARM, DATA, ROLL, Frame
from zabfast._native.wire.parts import Part
from zabfast._native.wire.zxid import show
from zabfast._replicated.faults import TooLarge, reworded
from zabfast._summary import Digests, LogSummary, sessions_ended_by
from zabfast.errors import OutcomeUnknown, Refused, Stopped
from zabfast.machine import DurableMachine, StateMachine
from zabfast.replicated import Replicated, keeper_of

INLINE_BYTES = 128 << 10  # of encoded state, which takes a few milliseconds at most

Cancel = Callable[[], None]
OnSnapshot = Callable[[Iterator[bytes] | Exception], None]
OnDigests = Callable[[Digests | Exception, float], None]  # with the seconds that they cost


class Means(NamedTuple):
    """What a machine needs of its node."""

    clock: Callable[[], float]
    pulse: Callable[[], None]
    """Keeps up the heartbeat during long work."""
    run_apart: Callable[[Callable[[], bytes], Callable[[Outcome, float], None]], Cancel]
    skipped: Collection[int]


def part_of(frame: Frame, first: int, last: int) -> Frame:
    """A frame of only these entries."""
    whole = Batch(frame, False)
    draft = Draft().extend(whole[zxid - frame.first] for zxid in range(first, last + 1))
    part = draft.seal(DATA, frame.origin, frame.session, frame.sequence)
    return part.stamp(first, first - 1, min(frame.leader_commit, first - 1), frame.time)


def _nothing() -> None:
    pass


class Hosted:
    """A plain `StateMachine`."""

    snapshots_at_close = False

    def __init__(self, machine: StateMachine, means: Means) -> None:
        self._machine, self._means, self._skipped = machine, means, frozenset(means.skipped)
        self._loop = None
        if not applies_batches(machine):
            self._loop = ApplyLoop(machine.apply, self._is_fatal, means.pulse)
        self.versions = Versioned(machine)
        self.changed_at = 0  # the last zxid that may have changed its state
        self.covered = 0  # it holds the entries up to here already
        self.has_skipped = False

    # Changing the state

    def begin(self, founding: LogSummary) -> None:
        """Before any entry, a machine is at the version that its cluster was founded with."""
        if founding.membership.is_founded or founding.membership.inherited:  # or it is a seed's
            self._follow_summary(founding)
            self.versions.begin_at(founding.membership.version)

    def follow(self, applied: LogSummary, frame: Frame) -> None:
        """An entry of the engine's own has been applied."""
        self._follow_summary(applied)
        if applied.membership.version > self.versions.active:
            self._machine.time, self.changed_at = applied.time / 1e6, applied.zxid
            if applied.zxid > self.covered:
                self.versions.advance_to(applied.membership.version, applied.zxid)
            else:
                self.versions.begin_at(applied.membership.version)

    def resume(self, summary: LogSummary) -> None:
        """Its state is, or is about to be, the one at `summary`."""
        self._follow_summary(summary)
        self._machine.time, self.changed_at = summary.time / 1e6, summary.zxid
        self.versions.begin_at(summary.membership.version, restoring=True)

    def restore(self, summary: LogSummary, source: BinaryIO) -> None:
        self.resume(summary)
        try:
            self._restore(source)
        except Exception as error:
            raise Stopped(f"restore() raised {error!r}") from error

    def run(self, frame: Frame, calls: Calls | None) -> None:
        self._machine.time, self.changed_at = frame.time / 1e6, frame.last
        if frame.first <= self.covered or (self._skipped and self._skips_any(frame)):
            self._run_some(frame, calls)
        elif not self._loop:
            self._run_batch(frame, calls)
        else:
            try:
                self._loop.run(frame, calls)
            except Exception as error:
                zxid = self._loop.failed_at
                raise _halt(f"entry {show(zxid)}", f"[{zxid:#x}]", error) from error

    def run_parts(self, frame: Frame, parts: list[Part]) -> list[list[Any]] | None:
        """Gives the results of each part's calls, or None if some entries were passed over."""
        if frame.first <= self.covered or (self._skipped and self._skips_any(frame)):
            self.run(frame, None)
            return None
        self._machine.time, self.changed_at = frame.time / 1e6, frame.last
        if not self._loop:
            results = iter(self._run_batch(frame, None))
            shares = [(part, list(islice(results, part.count))) for part in parts]
            return [[None] if part.bulk or not share else share for part, share in shares]
        try:
            return self._loop.run_parts(frame, parts)
        except Exception as error:
            zxid = self._loop.failed_at
            raise _halt(f"entry {show(zxid)}", f"[{zxid:#x}]", error) from error

    def _run_batch(self, frame: Frame, calls: Calls | None) -> Iterable[Any]:
        try:
            results = self._machine.apply_batch(Batch(frame, calls is not None))
            if results is not None and len(results) != frame.count:
                count = len(results)
                raise ValueError(f"apply_batch gave {count} results for {frame.count} entries")
            if calls is not None:
                calls.answer(frame, results)
            return () if results is None else results
        except Exception as error:
            where = f"entries {show(frame.first)} to {show(frame.last)}"
            raise _halt(where, f"range({frame.first:#x}, {frame.last + 1:#x})", error) from error

    def _skips_any(self, frame: Frame) -> bool:
        return not self._skipped.isdisjoint(range(frame.first, frame.last + 1))

    def _run_some(self, frame: Frame, calls: Calls | None) -> None:
        zxids = range(max(frame.first, self.covered + 1), frame.last + 1)
        for skipped, group in groupby(zxids, self._skipped.__contains__):
            run = list(group)
            if skipped:
                log.warning("skipping entries %s to %s", show(run[0]), show(run[-1]))
                self.has_skipped = True
            else:
                self.run(part_of(frame, run[0], run[-1]), None)
        self.changed_at = frame.last
        if calls is not None:
            calls.expire(math.inf, OutcomeUnknown, "skip_entries names an entry of its batch")

    def _is_fatal(self, error: BaseException) -> bool:
        """Whether the error might not repeat on other replicas, which would then differ."""
        if (isinstance(error, OSError) and error.errno is not None) or is_from_signal(error):
            return True
        return isinstance(error, (MemoryError, RecursionError, ImportError, *self._machine.fatal))

    def _restore(self, source: BinaryIO) -> None:
        self._machine.restore(source)

    def _follow_summary(self, applied: LogSummary) -> None:
        pass

    # Looking at the state. Each `then` may run at once.

    def can_snapshot(self, applied: LogSummary) -> bool:
        return applied.zxid >= self.covered

    def snapshot(self, then: OnSnapshot) -> Cancel:
        state: object
        try:
            state = self._machine.snapshot()
        except Exception as error:
            state = error
        if isinstance(state, bytes | bytearray | memoryview):
            state = iter([state])
        elif not isinstance(state, Iterator | Exception):
            kind = type(state).__name__
            state = TypeError(f"snapshot() must return bytes or an iterator of bytes, not {kind}")
        then(state)
        return _nothing

    @property
    def has_digest(self) -> bool:
        return type(self._machine).state_digest is not StateMachine.state_digest

    def digest(self, then: OnDigests) -> Cancel:
        began = self._means.clock()
        digests: Digests | Exception
        try:
            found = self._machine.state_digest()
            parts = found if isinstance(found, Mapping) else {"the state": found}
            digests = {str(name): _hash(it) for name, it in parts.items() if it is not None}
        except Exception as error:
            digests = error
        then(digests, self._means.clock() - began)
        return _nothing


def _hash(digest: bytes | str | int) -> bytes:
    """So that a long one takes little of the log."""
    return xxh3_128_digest(str(digest).encode() if isinstance(digest, str | int) else digest)


def _halt(where: str, zxids: str, error: Exception) -> Stopped:
    return Stopped(
        f"applying {where} raised {error!r}. If it halts every replica and the code cannot be"
        f" mended, start each with skip_entries={zxids}"
    )


class HostedReplicated(Hosted):
    """A small state is encoded on the loop, and a large one in a child process."""

    snapshots_at_close = True
    has_digest = True

    def __init__(self, machine: Replicated, means: Means) -> None:
        super().__init__(machine, means)
        self.keeper = keeper_of(machine)
        self.keeper.pulse = means.pulse
        self.on_replaced: Callable[[], None] = _nothing
        """Anything may have changed, with no command to say what."""

    def follow(self, applied: LogSummary, frame: Frame) -> None:
        version = self.keeper.version
        super().follow(applied, frame)
        if self.keeper.version != version:
            self.on_replaced()
        elif frame.kind in (ALARM, ROLL):
            self._run_deferred(frame)

    def resume(self, summary: LogSummary) -> None:
        super().resume(summary)
        self.on_replaced()

    def _is_fatal(self, error: BaseException) -> bool:
        # What the codec takes for a bad value may be this host's trouble, such as with a file.
        if any(map(super()._is_fatal, reworded(error))):
            return True
        return type(error) is not Refused and super()._is_fatal(error)

    def _run_deferred(self, frame: Frame) -> None:
        zxid, keeper = frame.last, self.keeper
        for call in keeper.deferred(frame, sessions_ended_by(frame)):
            self.changed_at = zxid
            if zxid in self._skipped:
                log.warning("skipping a call that was due at entry %s", show(zxid))
                self.has_skipped = True
                continue
            try:
                keeper.run_deferred(self._machine, call)
            except Exception as error:
                if self._is_fatal(error):
                    raise _halt(f"entry {show(zxid)}", f"[{zxid:#x}]", error) from error
                # No caller is there to be told.
                log.exception("a call that was due at entry %s raised an error", show(zxid))
            self._means.pulse()

    def can_snapshot(self, applied: LogSummary) -> bool:
        return applied.membership.format > 1  # or it might be sent to a node that cannot read it

    def snapshot(self, then: OnSnapshot) -> Cancel:
        if type(self._machine).snapshot is not Replicated.snapshot:
            return super().snapshot(then)

        def on_encoded(outcome: Outcome, cost: float) -> None:
            then(outcome if isinstance(outcome, Exception) else iter(outcome))

        return self._encode(self.keeper.snapshot, on_encoded)

    def digest(self, then: OnDigests) -> Cancel:
        def on_encoded(outcome: Outcome, cost: float) -> None:
            if isinstance(outcome, Exception):
                then(outcome, cost)
            else:
                then(msgspec.msgpack.decode(b"".join(outcome)), cost)

        keeper = self.keeper
        return self._encode(
            lambda budget: msgspec.msgpack.encode(keeper.digest(budget)), on_encoded
        )

    def _encode(
        self, encode: Callable[[int], bytes], then: Callable[[Outcome, float], None]
    ) -> Cancel:
        outcome, cost = run_here(partial(encode, INLINE_BYTES), self._means.clock)
        if isinstance(outcome, TooLarge):
            return self._means.run_apart(partial(encode, sys.maxsize), then)
        then(outcome, cost)
        return _nothing

    def _follow_summary(self, applied: LogSummary) -> None:
        self.keeper.format_1 = applied.membership.format == 1
        self.keeper.open_sessions = applied.clients.leases


class HostedDurable(Hosted):
    """Its own storage takes the place of the node's snapshots."""

    snapshots_at_close = True

    def __init__(self, machine: DurableMachine, means: Means) -> None:
        super().__init__(machine, means)
        self._durable = machine
        self.covered = machine.last_applied()

    def flush(self) -> int:
        """Gives the zxid that the machine must report, or exceed, at each later start."""
        try:
            self._durable.flush()
            return self._durable.last_applied()
        except Exception as error:  # after a failed sync, a later one may succeed and mean nothing
            raise Stopped(f"flush() raised {error!r}") from error

    def _restore(self, source: BinaryIO) -> None:
        super()._restore(source)
        self.covered = self.flush()


def host_machine(machine: StateMachine, means: Means, keeps_machines: bool) -> Hosted:
    if isinstance(machine, Replicated):
        return HostedReplicated(machine, means)
    if isinstance(machine, DurableMachine) and keeps_machines:
        return HostedDurable(machine, means)
    return Hosted(machine, means)
