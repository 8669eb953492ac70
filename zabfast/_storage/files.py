"""The little that storage needs of a file system, and the real one."""

import errno
import fcntl
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Protocol, TypeVar

from zabfast._native import platform
from zabfast.errors import ConfigError, OutOfDescriptors

T = TypeVar("T")

_SPARE_DESCRIPTORS = 6  # the log, its successor or the state, two snapshots, and two readers
_DIRECT_SECONDS = 5


class File(Protocol):
    path: str

    def fileno(self) -> int: ...
    def size(self) -> int: ...
    def read_into(self, offset: int, buffer: bytearray | memoryview) -> int:
        """Fills the buffer, unless the file ends first."""

    def write(self, offset: int, data: bytes | memoryview) -> None: ...
    def truncate(self, size: int) -> None: ...
    def sync(self) -> None: ...
    def evict(self, before: int = 0) -> None:
        """Drop clean pages (by default all) from the cache, so reads show what the disk holds."""

    def close(self) -> None: ...


class Directory(Protocol):
    """`names` and `open` may raise `OutOfDescriptors`, and have then changed nothing."""

    path: str

    def names(self) -> list[str]: ...
    def open(self, name: str, *, create: bool = False) -> File: ...
    def open_direct(self, name: str) -> File | None:
        """The file again, for the kernel's direct writes, if it can be had."""

    def write_direct(self, name: str, parts: Mapping[int, bytes]) -> bool:
        """Make each part durable in turn, at its offset, padded with zeros to whole blocks.

        It is quicker than `open`, `write` and `sync`. If it gives False, it has torn no part, and
        the caller must use those.
        """

    def await_direct(self, name: str) -> None:
        """Wait for any direct write that a dead process has left under way."""

    def rename(self, old: str, new: str) -> None: ...
    def remove(self, name: str) -> None: ...
    def sync(self) -> None: ...
    def room(self) -> int:
        """The bytes that are free on its volume."""

    def descriptors(self) -> list[int]: ...
    def close(self) -> None:
        """Close every file that is still open, and release the lock."""


class DiskFile:
    access = os.O_RDWR

    def __init__(self, path: str, create: bool, registry: set["DiskFile"]) -> None:
        self.path = path
        self._fd = os.open(path, self.access | (os.O_CREAT if create else 0), 0o600)
        platform.read_ahead(self._fd)
        self._registry = registry
        self.on_close: Callable[[], None] = lambda: None
        registry.add(self)

    def fileno(self) -> int:
        return self._fd

    def size(self) -> int:
        return os.fstat(self._fd).st_size

    def read_into(self, offset: int, buffer: bytearray | memoryview) -> int:
        # A read also stops short before a bad sector, which must not pass for the end of the file.
        space, filled = memoryview(buffer), 0
        while filled < len(space):
            with self._explaining(f"at offset {offset + filled}"):
                count = os.preadv(self._fd, [space[filled:]], offset + filled)
            if not count:
                break
            filled += count
        return filled

    def write(self, offset: int, data: bytes | memoryview) -> None:
        written = 0
        while written < len(data):
            with self._explaining(f"at offset {offset + written}"):
                written += os.pwrite(self._fd, memoryview(data)[written:], offset + written)

    def truncate(self, size: int) -> None:
        os.ftruncate(self._fd, size)

    def sync(self) -> None:
        with self._explaining("in a sync"):
            platform.sync_file(self._fd)

    def evict(self, before: int = 0) -> None:
        platform.evict(self._fd, before)

    def close(self) -> None:
        if self in self._registry:
            self._registry.remove(self)
            os.close(self._fd)
            self._fd = -1
            self.on_close()

    @contextmanager
    def _explaining(self, where: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(error.errno, f"{error.strerror} {where}", self.path) from None


class _DirectFile(DiskFile):
    access = os.O_RDWR | platform.DIRECT


class _Spares:
    """Descriptors held back, so that a program at its limit can still open the node's files."""

    def __init__(self) -> None:
        self.held: list[int] = []

    def spend(self, open_one: Callable[[], T]) -> T:
        """Another thread may take the descriptor that is freed, so even this can fail."""
        while True:
            try:
                return open_one()
            except OSError as error:
                if error.errno not in (errno.EMFILE, errno.ENFILE):
                    raise
                try:
                    os.close(self.held.pop())
                except IndexError:
                    raise OutOfDescriptors(error.errno, error.strerror, error.filename) from None

    def refill(self) -> None:
        with suppress(OSError):
            while len(self.held) < _SPARE_DESCRIPTORS:
                self.held.append(os.open(os.devnull, os.O_RDONLY))


class DiskDirectory:
    """A data directory, made if need be, and locked for as long as it is open."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        absolute = Path(path).expanduser().absolute()
        missing = [each for each in (absolute, *absolute.parents) if not each.exists()]
        absolute.mkdir(0o700, parents=True, exist_ok=True)
        for made in missing:
            sync_directory(made.parent)
        self.path = str(absolute)
        self._files: set[DiskFile] = set()
        self._lock = os.open(absolute, os.O_RDONLY | os.O_DIRECTORY)
        self._take_lock()
        self._spares = _Spares()
        self._spares.refill()

    def _take_lock(self) -> None:
        if not _try_lock(self._lock, fcntl.LOCK_EX):
            os.close(self._lock)
            raise ConfigError(
                f"{self.path} is in use by a running node: stop it, or use another directory"
            )

    def names(self) -> list[str]:
        names = self._spares.spend(lambda: os.listdir(self._checked_path()))
        self._spares.refill()
        return sorted(names)

    def open(self, name: str, *, create: bool = False) -> File:
        path = f"{self._checked_path()}/{name}"
        file = self._spares.spend(lambda: DiskFile(path, create, self._files))
        file.on_close = self._spares.refill
        return file

    def open_direct(self, name: str) -> File | None:
        with suppress(OSError):  # the file system has no direct writes, or no descriptor is left
            file = _DirectFile(f"{self.path}/{name}", False, self._files)
            # A write keeps the file open, and so keeps this lock, beyond the end of its process.
            if _try_lock(file.fileno(), fcntl.LOCK_SH):
                return file
            file.close()
        return None

    def write_direct(self, name: str, parts: Mapping[int, bytes]) -> bool:
        return platform.write_direct(f"{self._checked_path()}/{name}", parts)

    def await_direct(self, name: str) -> None:
        deadline = time.monotonic() + _DIRECT_SECONDS
        with suppress(OSError), closing(self.open(name)) as file:
            while not _try_lock(file.fileno(), fcntl.LOCK_EX):
                if time.monotonic() > deadline:
                    raise ConfigError(
                        f"{file.path} has a write under way from an earlier run: its disk has"
                        " stalled. Start again once it answers"
                    )
                time.sleep(0.001)

    def rename(self, old: str, new: str) -> None:
        os.rename(f"{self._checked_path()}/{old}", f"{self.path}/{new}")

    def remove(self, name: str) -> None:
        os.unlink(f"{self._checked_path()}/{name}")

    def sync(self) -> None:
        platform.sync_all(self._lock)

    def room(self) -> int:
        volume = os.fstatvfs(self._lock)
        # Some file systems give no figures at all.
        return volume.f_bavail * volume.f_frsize if volume.f_blocks else 1 << 62

    def descriptors(self) -> list[int]:
        return [self._lock, *self._spares.held, *(file.fileno() for file in list(self._files))]

    def close(self) -> None:
        for file in list(self._files):
            file.close()
        for fd in (*self._spares.held, self._lock):
            os.close(fd)

    def _checked_path(self) -> str:
        """Whatever has taken its place is not locked, and may be another node's."""
        with suppress(FileNotFoundError):
            if os.path.samestat(os.stat(self.path), os.fstat(self._lock)):
                return self.path
        raise OSError(errno.ESTALE, "the data directory has been deleted or moved", self.path)


class UnlockedDirectory(DiskDirectory):
    """One that a running node may be using."""

    def _take_lock(self) -> None:
        pass


def _try_lock(fd: int, kind: int) -> bool:
    try:
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def sync_directory(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        platform.sync_all(fd)
    finally:
        os.close(fd)
