"""Reading the data directory of a stopped node. Nothing here can write to it."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from zabfast._admin import archive
from zabfast._admin.manifest import Manifest, describe
from zabfast._admin.meter import Meter, MeteredFile
from zabfast._membership import Membership
from zabfast._native.wire.frame import Frame
from zabfast._storage.files import DiskDirectory, File
from zabfast._storage.recovery import Contents, examine, holds_data, scan_log
from zabfast._storage.segment import segment_name
from zabfast._storage.snapshot import SnapshotReader
from zabfast._storage.state import read_state
from zabfast.errors import ConfigError


class StoppedNode(DiskDirectory):
    """Locked while it is open, so the node cannot start and change it meanwhile."""

    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise ConfigError(f"{path} is not a directory")
        super().__init__(path)
        self._meter = Meter()
        try:
            if not holds_data(self):
                raise ConfigError(f"{path} holds no zabfast data")
            self.state = read_state(self)
        except BaseException:
            self.close()
            raise

    def open(self, name: str, *, create: bool = False) -> File:
        return MeteredFile(f"{self.path}/{name}", self._meter, self._files)

    def verify(self, meter: Meter) -> Contents:
        """Make the checks that the node would make on starting. Raises `DataDamaged`."""
        state = self.state
        numbers = range(state.oldest_segment, state.newest_segment + 1)
        names = {state.snapshot, *map(segment_name, numbers)}
        with os.scandir(self.path) as entries:
            meter.expect(sum(each.stat().st_size for each in entries if each.name in names))
        self._meter = meter
        try:
            return examine(self, state, Membership({}, {}))
        finally:
            self._meter = Meter()

    def frames(self, after: int) -> Iterator[Frame]:
        """Those that end beyond `after`, committed or not, as far as they are sound."""
        return (each for each in scan_log(self, self.state, [], after) if each.last > after)

    def backup(self, path: Path, meter: Meter) -> Manifest:
        with archive.create(path, meter) as writer, ExitStack() as stack:
            contents, snapshot = self.verify(meter), None
            if contents.is_hollow:
                raise ConfigError(
                    f"the state of {self.path} is in its machine's own storage, which only the"
                    " running node can read: back that up by its address"
                )
            if self.state.snapshot:
                snapshot = stack.enter_context(closing(SnapshotReader(self, self.state.snapshot)))
            manifest = describe(
                self.state.identity,
                (contents.start, snapshot.header.stateless, snapshot.size) if snapshot else None,
                contents.tail.zxid,
                log_bytes=sum(each.end for each in contents.segments),
                now=time.time(),
                synced=False,
            )
            writer.begin(manifest)
            for frame in self.frames(manifest.start.zxid):
                writer.add(frame)
            for chunk in snapshot or ():
                writer.add(chunk)
        return manifest
