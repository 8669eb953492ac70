"""The state file: who this node is, what it has promised, and which other files count.

Writing it is what commits a new segment, a truncation or a snapshot. It holds two copies, written
one after the other, so that neither a torn write nor rot in one of them loses anything.
"""

from contextlib import closing

from zabfast._storage.blocks import Versioned, open_required, read_header, write_header
from zabfast._storage.files import Directory
from zabfast._summary import Id, Membership
from zabfast.errors import DataDamaged

NAME = "state"
NEW_NAME = "state.new"
_COPY_BYTES = 1 << 15


class State(Versioned, frozen=True, kw_only=True):
    node: int
    cluster: int = 0
    founders: Membership | None = None
    accepted_epoch: int = 0
    current_epoch: int = 0
    trusted: bool = False
    """This disk holds every promise and ack that this id ever gave, so its votes count."""
    damaged: bool = False
    """A history was lost to damage, and no leader has replaced it yet."""
    snapshot: str | None = None
    oldest_segment: int = 1
    newest_segment: int = 0
    logged: int = 0
    """The log was durable at least this far."""
    voters: tuple[Id, ...] = ()
    """A copy of the log's, to tell whether a damaged log can be recovered from a peer."""


def read_state(directory: Directory) -> State:
    with closing(open_required(directory, NAME)) as file:
        try:
            return read_header(file, 0, State)[0]
        except DataDamaged:
            return read_header(file, _COPY_BYTES, State)[0]


def create_state(directory: Directory, state: State) -> None:
    """Put a new file in place atomically, whatever condition an old one is in."""
    with closing(directory.open(NEW_NAME, create=True)) as file:
        file.write(0, bytes(2 * _COPY_BYTES))
        for offset in (0, _COPY_BYTES):
            write_header(file, offset, state)
        file.sync()
    directory.rename(NEW_NAME, NAME)
    directory.sync()


def update_state(directory: Directory, state: State) -> None:
    with closing(directory.open(NAME)) as file:
        for offset in (0, _COPY_BYTES):
            write_header(file, offset, state)
            file.sync()
