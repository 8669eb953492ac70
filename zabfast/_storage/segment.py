"""One file of the log: a header, then records."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import closing

from zabfast._membership import Natural
from zabfast._native.disk.appender import Appender
from zabfast._native.disk.record import FIRST_RECORD, PREFIX_BYTES, RecordReader
from zabfast._native.wire.frame import Frame
from zabfast._native.wire.zxid import show
from zabfast._storage.blocks import Versioned, damage, header_block, open_required, read_header
from zabfast._storage.files import Directory
from zabfast._storage.state import State
from zabfast.errors import DataDamaged

NAME_PATTERN = re.compile(r"log-(\d{10,})")
_INITIAL_BYTES = 1 << 12
_INDEX_STEP = 1 << 16


def segment_name(number: int) -> str:
    return f"log-{number:010}"


class _Header(Versioned, frozen=True, kw_only=True):
    number: int
    base: Natural
    salt: Natural
    cluster: Natural = 0
    lineage: Natural = 0


class Segment:
    """Holds the frames in (base, last]. The next segment's base overrules any beyond that."""

    def __init__(self, directory: Directory, number: int, base: int, salt: int) -> None:
        self._directory = directory
        self._salt = salt
        self._index = [(base, FIRST_RECORD)]  # sparse: (previous zxid, offset) of a record
        self._has_spare = False
        self.number = number
        self.name = segment_name(number)
        self.base = self.last = base
        self.end = FIRST_RECORD

    @classmethod
    def load(cls, directory: Directory, number: int, owner: State | None) -> "Segment":
        """With an `owner`, refuse a segment that another directory wrote."""
        with closing(open_required(directory, segment_name(number))) as file:
            header, _ = read_header(file, 0, _Header)
            if header.number != number:
                raise damage(file, 0, f"it is a copy of segment {header.number}")
            is_named = owner and number > owner.format_1_segments
            if owner and header.lineage != (owner.lineage if is_named else 0):
                whose = "node" if header.cluster == owner.identity.cluster else "cluster"
                raise damage(file, 0, f"it is from another {whose}")
        return cls(directory, number, header.base, header.salt)

    def create(self, owner: State, spare: str | None, appender: Appender) -> None:
        """Make the file durable, from a spare one if given, and have `appender` write to it."""
        if spare and not self._has_spare:  # this may be a second try, after the open failed
            self._directory.rename(spare, self.name)
            self._has_spare = True
        file = self._directory.open(self.name, create=True)
        if file.size() < _INITIAL_BYTES:
            file.write(0, bytes(_INITIAL_BYTES))
        header = _Header(
            number=self.number,
            base=self.base,
            salt=self._salt,
            cluster=owner.identity.cluster,
            lineage=owner.lineage,
        )
        head = header_block(header, 0).ljust(FIRST_RECORD, b"\0")
        file.write(0, head)
        file.sync()
        self._directory.sync()
        appender.switch(file, self._salt, head, self._directory.open_direct(self.name))

    def note(self, frame: Frame) -> None:
        if self.end - self._index[-1][1] >= _INDEX_STEP:
            self._index.append((self.last, self.end))
        self.end += PREFIX_BYTES + frame.size
        self.last = frame.last

    def cut(self, zxid: int) -> None:
        self.base, self.last = min(self.base, zxid), min(self.last, zxid)

    def has_records(self) -> bool:
        with closing(self._directory.open(self.name)) as file:
            return next(RecordReader(file, self._salt, FIRST_RECORD), None) is not None

    def scan(
        self, through: int, covered: int, forgive: Callable[[DataDamaged], None], *, newest: bool
    ) -> Iterator[Frame]:
        """Check and index the frames, which must reach `through`. The newest may go further.

        Damage that spares every frame after `covered` goes to `forgive`, and raises the base.
        """
        with closing(self._directory.open(self.name)) as file:
            if newest:
                # Bytes in the cache may not be on the disk: after a kill they are still dirty,
                # and after a failed sync they are marked clean all the same.
                file.sync()
                file.evict()
            elif through <= covered:
                covered = 0  # it can go whole, and the frame after the damage may be truncated
            reader = RecordReader(file, self._salt, FIRST_RECORD)
            while newest or self.last < through:
                frame = next(reader, None)
                if not frame and self.last < covered and (frame := _resume(reader, covered)):
                    forgive(damage(file, self.end, "a record fails its checksum"))
                    self.base = self.last = frame.previous
                    self.end = reader.offset - PREFIX_BYTES - frame.size
                    self._index = [(self.last, self.end)]
                if not frame:
                    break
                if not frame.continues(self.last):
                    raise damage(file, self.end, f"the frame does not follow {show(self.last)}")
                self.note(frame)
                yield frame
            if self.last < through or (self.last > through and not newest):
                raise damage(file, self.end, f"entries up to {show(through)} were written here")
            if newest and reader.was_synced():
                raise damage(file, self.end, "a record that was synced fails its checksum")
            if newest and file.size() < max(_INITIAL_BYTES, reader.extent()):
                raise damage(file, file.size(), "the file has been cut short")

    def read(self, after: int, through: int, budget: int) -> list[Frame]:
        """The frames that end in (after, through], which must be durable, up to `budget` bytes."""
        entry = bisect_right(self._index, after, key=lambda entry: entry[0]) - 1
        last, offset = self._index[max(entry, 0)]
        frames = []
        with closing(open_required(self._directory, self.name)) as file:
            reader = RecordReader(file, self._salt, offset)
            while last < through and budget > 0:
                frame = next(reader, None)
                offset = reader.offset
                if not frame and last < after and (frame := _resume(reader, after)):
                    last = frame.previous
                if frame is None or frame.previous != last:
                    raise damage(file, offset, "a record fails its checksum")
                last = frame.last
                if after < last <= through:
                    frames.append(frame)
                    budget -= frame.size
        return frames


def _resume(reader: RecordReader, zxid: int) -> Frame | None:
    """The next sound frame, if the damage before it has taken nothing beyond `zxid`."""
    frame = reader.skip_damage()
    return frame if frame and frame.previous <= zxid else None
