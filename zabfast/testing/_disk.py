"""A disk with a page cache. A kill spares the cache; a power cut keeps any part of it."""

import errno
import math
import os
from collections.abc import Callable, Mapping
from random import Random

from zabfast.errors import OutOfDescriptors

_SECTOR = 512
BLOCK = 4096


class Inode:
    def __init__(self) -> None:
        self.cached = bytearray()
        self.durable = bytearray()
        self.dirty: list[tuple[int, bytes]] = []
        self.last_synced: list[tuple[int, bytearray, bytes]] = []
        """Each write of the latest sync that had any: where, what was there, and what it wrote."""

    def flush(self) -> None:
        if self.dirty:
            self.last_synced = [
                (offset, self.durable[offset : offset + len(data)], data)
                for offset, data in self.dirty
            ]
        for offset, data in self.dirty:
            _put(self.durable, offset, data)
        self.dirty.clear()

    def evict(self) -> None:
        self.cached = self.durable.copy()
        for offset, data in self.dirty:
            _put(self.cached, offset, data)

    def tear(self, random: Random, survival: float) -> None:
        """Let each sector of each unsynced write reach the disk, or not."""
        for offset, data in self.dirty:
            for sector in range(offset - offset % _SECTOR, offset + len(data), _SECTOR):
                if random.random() < survival:
                    start = max(sector, offset)
                    _put(self.durable, start, data[start - offset : sector + _SECTOR - offset])
        self.dirty.clear()


class Disk:
    """One node's data directory. It outlives the processes that open it."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self.durable_entries: dict[str, Inode] = {}
        self._dirty_entries: list[dict[str, Inode | None]] = []  # each change is atomic
        self._trap: tuple[int, Callable[[], None]] | None = None
        self.entries: dict[str, Inode] = {}
        self.capacity: float = math.inf
        self.is_deleted = False
        self.clock_error = 0.0  # of the machine that it is in, which also outlives a process
        self.good_reads = math.inf  # before one fails
        self.stalled_until = 0.0

    @property
    def used(self) -> int:
        return sum(len(inode.cached) for inode in self.entries.values())

    def set_trap(self, steps: int, spring: Callable[[], None] | None) -> None:
        """Call `spring` just before a later write, sync or rename: `steps` of them go first."""
        self._trap = (steps, spring) if spring else None

    def step(self) -> None:
        if self._trap:
            steps, spring = self._trap
            self.set_trap(steps - 1, spring if steps else None)
            if not steps:
                spring()

    def refuses_direct(self) -> bool:
        return self._random.random() < 0.2

    def change_entries(self, change: dict[str, Inode | None]) -> None:
        _update(self.entries, change)
        self._dirty_entries.append(change)

    def flush_entries(self) -> None:
        self.durable_entries = self.entries.copy()
        self._dirty_entries.clear()

    def lose_power(self) -> None:
        survival = self._random.choice((0, 0.5, 0.9, 1))
        for change in self._dirty_entries:
            if self._random.random() < 0.5:
                _update(self.durable_entries, change)
        self.entries = self.durable_entries
        self.flush_entries()
        for inode in self.entries.values():
            inode.tear(self._random, survival)
            inode.evict()

    def fail_sync(self, inode: Inode) -> None:
        """As Linux does: the pages are marked clean, and still read back, written or not."""
        inode.tear(self._random, 0.5)


class SimulatedDirectory:
    """One process's handle on a disk."""

    def __init__(self, disk: Disk, path: str) -> None:
        self.disk, self.path = disk, path
        self.has_descriptors = True
        self._open = True

    def step(self) -> None:
        if self._open:
            self.disk.step()
        if not self._open:
            raise OSError(errno.EBADF, "the process has died")

    def names(self) -> list[str]:
        self._take_descriptor()
        return sorted(self.disk.entries)

    def open(self, name: str, *, create: bool = False) -> "SimulatedFile":
        self._take_descriptor()
        if create and name not in self.disk.entries:
            self.step()
            self.disk.change_entries({name: Inode()})
        return SimulatedFile(self, f"{self.path}/{name}", self._find(name))

    def open_direct(self, name: str) -> "SimulatedFile | None":
        return self.open(name) if self.has_descriptors else None

    def write_direct(self, name: str, parts: Mapping[int, bytes]) -> bool:
        for offset, data in parts.items():
            if not self.has_descriptors or self.disk.refuses_direct():
                return False
            file = self.open(name)
            file.write(offset, data + bytes(-len(data) % BLOCK))
            file.sync()
        return True

    def await_direct(self, name: str) -> None:
        pass

    def rename(self, old: str, new: str) -> None:
        self.step()
        self.disk.change_entries({old: None, new: self._find(old)})

    def remove(self, name: str) -> None:
        self.step()
        self._find(name)
        self.disk.change_entries({name: None})

    def sync(self) -> None:
        self.step()
        self.disk.flush_entries()

    def room(self) -> int:
        return int(min(max(self.disk.capacity - self.disk.used, 0), 1 << 62))

    def descriptors(self) -> list[int]:
        return []

    def close(self) -> None:
        self._open = False

    def _take_descriptor(self) -> None:
        if self.disk.is_deleted:
            raise OSError(errno.ESTALE, "the data directory has been deleted", self.path)
        if not self.has_descriptors:
            raise OutOfDescriptors(errno.EMFILE, os.strerror(errno.EMFILE), self.path)

    def _find(self, name: str) -> Inode:
        if name not in self.disk.entries:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
        return self.disk.entries[name]


class SimulatedFile:
    def __init__(self, directory: SimulatedDirectory, path: str, inode: Inode) -> None:
        self._directory, self.path, self._inode = directory, path, inode

    def fileno(self) -> int:
        return -1

    def size(self) -> int:
        return len(self._inode.cached)

    def read_into(self, offset: int, buffer: bytearray | memoryview) -> int:
        disk = self._directory.disk
        disk.good_reads -= 1
        if disk.good_reads < 0:
            disk.good_reads = math.inf
            raise OSError(errno.EIO, os.strerror(errno.EIO), self.path)
        data = self._inode.cached[offset : offset + len(buffer)]
        buffer[: len(data)] = data
        return len(data)

    def write(self, offset: int, data: bytes | memoryview) -> None:
        self._directory.step()
        growth = offset + len(data) - self.size()
        if growth > 0 and growth > self._directory.room():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self.path)
        self._inode.dirty.append((offset, bytes(data)))
        _put(self._inode.cached, offset, data)

    def truncate(self, size: int) -> None:
        self._directory.step()
        self._inode.flush()
        del self._inode.cached[size:], self._inode.durable[size:]

    def is_deleted(self) -> bool:
        return self._directory.disk.is_deleted

    def sync(self) -> None:
        try:
            self._directory.step()
        except OSError as error:
            if error.errno == errno.EIO:
                self._directory.disk.fail_sync(self._inode)
            raise
        self._inode.flush()

    def evict(self, before: int = 0) -> None:
        self._inode.evict()

    def close(self) -> None:
        pass


def _put(content: bytearray, offset: int, data: bytes | memoryview) -> None:
    content += bytes(max(offset - len(content), 0))
    content[offset : offset + len(data)] = data


def _update(entries: dict[str, Inode], change: dict[str, Inode | None]) -> None:
    for name, inode in change.items():
        if inode is None:
            entries.pop(name, None)
        else:
            entries[name] = inode
