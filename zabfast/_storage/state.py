"""The state file: who this node is, what it has promised, and which other files count.

Writing it is what commits a new segment, a truncation or a snapshot. It holds two copies, written
one after the other, so that neither a torn write nor rot in one of them loses anything.
"""

from contextlib import closing

from zabfast._identity import Fault, Identity
from zabfast._membership import NO_DIRECTORY, Epoch, Id, Membership, Natural
from zabfast._storage.blocks import Versioned, header_block, open_required, read_header
from zabfast._storage.files import Directory, File
from zabfast.errors import ConfigError, DataDamaged

NAME = "state"
NEW_NAME = "state.new"
_COPY_BYTES = 1 << 15


class _Files(Versioned, frozen=True, kw_only=True):
    snapshot: str | None = None
    oldest_segment: int = 1
    newest_segment: int = 0
    logged: int = 0
    """The log was durable at least this far."""
    voters: tuple[Id, ...] = ()
    """A copy of the log's, to tell whether a damaged log can be recovered from a peer."""


class State(_Files, frozen=True, kw_only=True):
    identity: Identity
    lineage: Natural
    """The id that the directory had when its log began. Every segment names it."""
    format_1_segments: int = 0
    """Segments up to this number name nothing."""


class _Format1(_Files, frozen=True, kw_only=True):
    node: Id
    cluster: Natural
    founders: Membership | None
    accepted_epoch: Epoch
    current_epoch: Epoch
    trusted: bool
    damaged: bool

    def migrate(self) -> State:
        """The next start gives it a directory id."""
        identity = Identity(
            node=self.node,
            directory=NO_DIRECTORY,
            cluster=self.cluster,
            founders=self.founders,
            accepted_epoch=self.accepted_epoch,
            current_epoch=self.current_epoch,
            fault=Fault.DAMAGED if self.damaged else None,
            format_1_voter=self.trusted and self.cluster != 0,
        )
        files = {name: getattr(self, name) for name in _Files.__struct_fields__ if name != "format"}
        return State(identity=identity, lineage=0, format_1_segments=self.newest_segment, **files)


def read_state(directory: Directory) -> State:
    with closing(open_required(directory, NAME)) as file:
        try:
            return _read_copy(file, 0)
        except DataDamaged:
            return _read_copy(file, _COPY_BYTES)


def _read_copy(file: File, offset: int) -> State:
    if read_header(file, offset, Versioned)[0].format == 1:
        return read_header(file, offset, _Format1)[0].migrate()
    return read_header(file, offset, State)[0]


def create_state(directory: Directory, state: State) -> None:
    """Put a new file in place atomically, whatever condition an old one is in."""
    with closing(directory.open(NEW_NAME, create=True)) as file:
        file.write(0, bytes(2 * _COPY_BYTES))
        for offset in (0, _COPY_BYTES):
            file.write(offset, _copy(directory, offset, state))
        file.sync()
    directory.rename(NEW_NAME, NAME)
    directory.sync()


def update_state(directory: Directory, state: State) -> None:
    """Both copies must be sound, so that one still is if this write is torn."""
    _write_copies(directory, state, (0, _COPY_BYTES))


def mend_state(directory: Directory, state: State) -> None:
    """As `update_state`, when a crash may have torn either copy. The sound one is written last."""
    with closing(directory.open(NAME)) as file:
        # After a kill, a copy may be sound only in the cache.
        file.sync()
        file.evict()
        try:
            _read_copy(file, 0)
            order = _COPY_BYTES, 0
        except DataDamaged:
            order = 0, _COPY_BYTES
    _write_copies(directory, state, order)


def _write_copies(directory: Directory, state: State, offsets: tuple[int, int]) -> None:
    copies = {offset: _copy(directory, offset, state) for offset in offsets}
    if not directory.write_direct(NAME, copies):
        with closing(directory.open(NAME)) as file:
            for offset, block in copies.items():
                file.write(offset, block)
                file.sync()


def _copy(directory: Directory, offset: int, state: State) -> bytes:
    block = header_block(state, offset)
    if len(block) > _COPY_BYTES:  # it would spoil the other copy
        raise ConfigError(
            f"{directory.path}/{NAME} cannot hold {len(block):,} bytes: use shorter addresses"
        )
    return block
