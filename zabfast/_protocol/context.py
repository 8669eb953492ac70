"""What every role of a node shares: what it knows, and how it speaks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from zabfast._identity import Sighting
from zabfast._membership import FORMAT, Membership
from zabfast._native.wire.frame import Frame
from zabfast._protocol import willingness
from zabfast._protocol.clearance import Clearance
from zabfast._protocol.clock import Clock
from zabfast._protocol.history import History
from zabfast._protocol.messages import Notification, Role
from zabfast._protocol.ports import TICKS_PER_TIMEOUT, Driver, Links, Log, Store
from zabfast._protocol.witness import Witness


@dataclass(frozen=True)
class Settings:
    id: int
    listed: Membership  # as the config has it
    version: int  # the newest that the state machine can run
    vet: Callable[[Frame, int], Frame] = lambda frame, version: frame
    """Gives a client's frame with refusals in place of the calls that this version cannot run."""


class Claim(NamedTuple):
    """The first fields of a `Notification`, which are for the role to set."""

    role: Role
    vote: int | None = None
    drained: bool = False
    successor: int | None = None
    epoch: int = 0
    established: bool = False


class Context:
    def __init__(
        self, settings: Settings, store: Store, committed: int, links: Links, driver: Driver
    ) -> None:
        self.id, self.settings = settings.id, settings
        self.links, self.driver = links, driver
        self.log: Log = store
        self.history = History(store, committed)
        self.witness = Witness(store, self.history)
        self.clearance = Clearance(store)
        self.clock = Clock(self.id, store, driver)
        self.linked: set[int] = set()  # whose testimony we have had, so that we may speak to them
        self.heard: dict[int, Notification] = {}  # the latest on each live link
        self.weighed: set[int] = set()
        """Whose notification has been acted on since the last change to any, ours included."""
        self.patience = TICKS_PER_TIMEOUT  # how long a candidacy of ours may make no progress
        self._claim = Claim(Role.LOOKING)
        self._in_step = False
        self._announced: Notification | None = None

    @property
    def hears_two_clusters(self) -> bool:
        """A blank node then cannot tell which is its own. A node with a fault speaks for none."""
        return len({each.cluster for each in self.heard.values() if not each.fault} - {0}) > 1

    @property
    def rank(self) -> tuple[int, int]:
        return self.log.identity.current_epoch, self.log.tail.zxid

    def hear(self, id: int, timed: Notification, *, is_leader: bool) -> None:
        self.clock.hear(id, timed, is_leader=is_leader)
        news = replace(timed, wall=0, time=0)
        if news != self.heard.get(id):
            self.heard[id] = news
            self.weighed.clear()

    def forget(self, id: int) -> None:
        self.clock.forget(id)
        self.heard.pop(id, None)
        self.weighed.clear()

    def claim(self, claim: Claim, *, in_step: bool = False) -> None:
        self._claim, self._in_step = claim, in_step or claim.established
        self.announce()

    def announce(self, *, even_if_unchanged: bool = False) -> None:
        notification = self.notification()
        if notification != self._announced:
            self._announced = notification
            self.weighed.clear()
        elif not even_if_unchanged:
            return
        self.notify(self.linked, notification)

    def notify(self, ids: Iterable[int], notification: Notification) -> None:
        """The times are added last, or every notification would count as a change."""
        timed = replace(notification, wall=self.driver.wall_microseconds(), time=self.clock.now())
        for id in ids:
            self.links.send(id, timed)

    def notification(self) -> Notification:
        log = self.log
        identity, durable = log.identity, log.durable_identity
        return Notification(
            *self._claim,
            identity.cluster,
            identity.accepted_epoch,
            identity.current_epoch,
            log.tail.zxid,
            log.tail.membership,
            self.sighting(),
            # A new directory id and a clean record take effect together, once both are durable.
            identity.fault or durable.fault,
            self.clearance.cleared,
            willingness.to_found(log, self.heard.values()),
            FORMAT,
            self.settings.version,
            self.id in self.settings.listed.voters,
            self._in_step,
            log.disk,
            self.witness.committed,
            identity.abandoned,
            identity.knows_of_history,
        )

    def sighting(self) -> Sighting:
        log, durable = self.log, self.log.durable_identity
        held = min(log.applied.zxid, log.durable)  # which neither a crash nor a TRUNC can undo
        return Sighting(
            durable.directory,
            durable.starts[-1],
            durable.accepted_epoch,
            held,
            durable.current_epoch,
            log.durable,
            durable.format_1_voter,
            durable.truncations,
        )
