"""The little that storage needs of a file system, and the real one."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from zabfast._native import platform
from zabfast.errors import ConfigError


class File(Protocol):
    path: str

    def fileno(self) -> int: ...
    def size(self) -> int: ...
    def read_into(self, offset: int, buffer: bytearray | memoryview) -> int:
        """Fills the buffer, unless the file ends first."""

    def write(self, offset: int, data: bytes | memoryview) -> None: ...
    def sync(self) -> None: ...
    def evict(self) -> None:
        """Drop the file's clean pages from the cache, so that reads show what the disk holds."""

    def close(self) -> None: ...


class Directory(Protocol):
    path: str

    def names(self) -> list[str]: ...
    def open(self, name: str, *, create: bool = False) -> File: ...
    def rename(self, old: str, new: str) -> None: ...
    def remove(self, name: str) -> None: ...
    def sync(self) -> None: ...
    def descriptors(self) -> list[int]: ...
    def close(self) -> None:
        """Close every file that is still open, and release the lock."""


class DiskFile:
    access = os.O_RDWR

    def __init__(self, path: str, create: bool, registry: set["DiskFile"]) -> None:
        self.path = path
        self._fd = os.open(path, self.access | (os.O_CREAT if create else 0), 0o600)
        self._registry = registry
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

    def sync(self) -> None:
        with self._explaining("in a sync"):
            platform.sync_file(self._fd)

    def evict(self) -> None:
        platform.evict(self._fd)

    def close(self) -> None:
        if self in self._registry:
            self._registry.remove(self)
            os.close(self._fd)
            self._fd = -1

    @contextmanager
    def _explaining(self, where: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(error.errno, f"{error.strerror} {where}", self.path) from None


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

    def _take_lock(self) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise ConfigError(
                f"{self.path} is in use by a running node: stop it, or use another data_dir"
            ) from None

    def names(self) -> list[str]:
        return sorted(os.listdir(self.path))

    def open(self, name: str, *, create: bool = False) -> File:
        return DiskFile(f"{self.path}/{name}", create, self._files)

    def rename(self, old: str, new: str) -> None:
        os.rename(f"{self.path}/{old}", f"{self.path}/{new}")

    def remove(self, name: str) -> None:
        os.unlink(f"{self.path}/{name}")

    def sync(self) -> None:
        platform.sync_all(self._lock)

    def descriptors(self) -> list[int]:
        return [self._lock, *(file.fileno() for file in list(self._files))]

    def close(self) -> None:
        for file in list(self._files):
            file.close()
        os.close(self._lock)


class UnlockedDirectory(DiskDirectory):
    """One that a running node may be using."""

    def _take_lock(self) -> None:
        pass


def sync_directory(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        platform.sync_all(fd)
    finally:
        os.close(fd)
