"""Who a data directory is, what it has promised, and what it remembers of the others."""

import enum
from dataclasses import dataclass, field

import msgspec

from zabfast._membership import Epoch, Id, Membership, Natural


class Fault(enum.StrEnum):
    """Why a directory may not vote."""

    DAMAGED = "damaged"
    """It has set its history aside, and no leader has replaced that yet."""
    OUTDATED = "outdated"
    """It is an old copy, or a clone, and may have forgotten what it promised."""
    REMOVED = "removed"
    USURPER = "usurper"
    """It founded a cluster alone, but it is the wiped member of another."""


class Disk(enum.StrEnum):
    """Whether a running node can write to its directory."""

    SOUND = "sound"
    FULL = "full"
    """A plain log has little more room left than a trim needs."""
    STALLED = "stalled"
    STARVED = "starved"
    """It cannot open a file, because its process has no descriptor left."""


class Start(msgspec.Struct, array_like=True, frozen=True, order=True):
    """One run of a node. Copies of a directory count on alike, but draw different tokens."""

    count: Natural
    token: Natural


class Sighting(msgspec.Struct, array_like=True, frozen=True):
    """What a directory held durably at some time. It can never rightly show less."""

    directory: Natural
    start: Start
    accepted_epoch: Epoch
    applied: Natural
    current_epoch: Epoch = 0
    logged: Natural = 0
    format_1_voter: bool = False
    truncations: Natural = 0

    @property
    def history(self) -> tuple[int, int, int]:
        """Of two copies of a directory, the later has the greater."""
        return self.current_epoch, self.logged, self.accepted_epoch


@dataclass(frozen=True, kw_only=True)
class Identity:
    node: Id | None
    """None in a directory that `zabfast init` has made, until its first start."""
    directory: Natural
    """Random. A directory that has lost its vote draws a new one, and so is a new replica."""
    cluster: Natural = 0
    """A directory joins one cluster at most."""
    founders: Membership | None = None
    accepted_epoch: Epoch = 0
    current_epoch: Epoch = 0
    fault: Fault | None = None
    starts: tuple[Start, ...] = ()
    """The latest few, oldest first."""
    truncations: Natural = 0
    """Between two of them, its log only grows."""
    longest: Natural = 0
    """The furthest that its log has reached before a truncation."""
    sightings: dict[Id, Sighting] = field(default_factory=dict)
    """For each other id that has voted, of the last directory to do so."""
    introduced: dict[Id, Sighting] = field(default_factory=dict)
    """For each other id, the latest history with which any process has asked for a link."""
    committed: Natural = 0
    """A peer has said that this entry is committed."""
    reached_by: tuple[Natural, ...] = ()
    """The latest few clusters with a history that it met while blank."""
    abandoned: tuple[Natural, ...] = ()
    """Its latest few ids in foundings that failed. It never had a history under them."""
    founded_alone: bool = False
    format_1_voter: bool = False
    """It voted under format 1, and counts as pinned until its cluster has real pins."""

    @property
    def knows_of_history(self) -> bool:
        """Unlike a seed, or a founder whose founding may yet fail."""
        joined_one = self.cluster and self.cluster in self.reached_by
        return bool(self.current_epoch or self.fault or joined_one)


class Introduction(msgspec.Struct, array_like=True, frozen=True):
    """What a node says of itself, and of the peer that it expects, when a link opens."""

    cluster: Natural
    durable: Sighting
    to: Id
    is_member: bool
    """The sender's membership names `to`."""
    sighting: Sighting | None
    """What the sender remembers of `to`."""
    fault: Fault | None = None
    knows_of_history: bool = False

    @property
    def directory(self) -> int:
        return self.durable.directory
