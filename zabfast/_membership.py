"""Who the members of a cluster are, and what all of them can run."""

from typing import Annotated

import msgspec

from zabfast.errors import ConfigError

FORMAT = 2  # of entries, files and messages: the newest that this release can run
MAX_MEMBERS = 64
MAX_ID = 2**31 - 1
NO_DIRECTORY = 0  # a pin that no directory matches

Id = Annotated[int, msgspec.Meta(ge=0, le=MAX_ID)]
Epoch = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
Natural = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


def check_id(id: object) -> None:
    if type(id) is not int or not 0 <= id <= MAX_ID:
        raise ConfigError(f"a node's id is an integer from 0 to {MAX_ID}, not {id!r}")


class Membership(msgspec.Struct, frozen=True):
    """The payload of a membership entry. Only such an entry, or the founding, makes a voter."""

    voters: dict[Id, str]
    observers: dict[Id, str]
    retired: tuple[Id, ...] = ()
    """Removed ids. One returns only if an operator adds it again."""
    pins: dict[Id, Natural] = {}
    """For each voter, the one directory whose votes, promises and acks count."""
    vacant: dict[Id, str] = {}
    """Seats that await a directory. They are outside every quorum."""
    dropped: tuple[Natural, ...] = ()
    """The latest directories to lose their pins. They are not pinned again."""
    format: Natural = 1
    """What every member can read. At format 1 there are no pins."""
    version: Natural = 0
    """The version of the state machine that is in force."""
    inherited: Natural = 0
    """The end of the history that this cluster took over from an earlier one."""

    @property
    def seats(self) -> dict[int, str]:
        return self.voters | self.vacant

    @property
    def members(self) -> dict[int, str]:
        return self.voters | self.vacant | self.observers

    @property
    def is_founded(self) -> bool:
        """False of a list that comes from a config or a seed, and has yet to be given pins."""
        return bool(self.pins) or self.format == 1
