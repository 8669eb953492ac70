"""One stopped ZooKeeper's directories, and how recent a history they hold."""

import contextlib
import os
import re
import stat
from pathlib import Path
from typing import NamedTuple

from zabfast import ConfigError, DataDamaged
from zabfast.zookeeper.migration.files import opened
from zabfast.zookeeper.migration.logs import read_log


class File(NamedTuple):
    zxid: int  # from its name: a log's first transaction, or the last before a snapshot began
    path: Path


class Source:
    """`log_dir` is its dataLogDir, if it had one."""

    def __init__(self, data_dir: Path, log_dir: Path | None = None) -> None:
        self.data_dir = data_dir
        self._folder, log_folder = _folder(data_dir), _folder(log_dir or data_dir)
        self.snapshots = _files(self._folder, r"snapshot\.([0-9a-f]+)(\.gz|\.snappy)?")
        self.logs = _files(log_folder, r"log\.([0-9a-f]+)")
        # A snapshot with no log can look whole, and lack every write since it was taken.
        if not self.logs and not (log_dir and self.snapshots):
            raise ConfigError(
                f"{log_folder} holds no log. If ZooKeeper had a dataLogDir, name it with"
                " --data-log-dir. If a snapshot is all there is, name the dataDir there"
            )
        logged = self._last_logged()
        zxid = max([logged, *(snapshot.zxid for snapshot in self.snapshots)])
        epoch = max(self._epoch("currentEpoch"), zxid >> 32)
        self.rank = epoch, zxid, logged  # as in ZooKeeper's elections, and then the longer log
        self.highest_epoch = max(self._epoch("acceptedEpoch"), epoch)
        self.is_standalone = not (self._folder / "currentEpoch").exists()

    def logs_after(self, zxid: int) -> list[File]:
        """The logs that can hold later transactions."""
        earlier = sum(log.zxid <= zxid for log in self.logs)
        return self.logs[max(earlier - 1, 0) :]

    def _last_logged(self) -> int:
        for log in reversed(self.logs):
            with opened(log.path, lambda size: None) as window:
                if highest := read_log(window, None)[0]:
                    return highest
        return 0

    def _epoch(self, name: str) -> int:
        path = self._folder / name
        text = path.read_bytes().strip() if path.exists() else b"0"
        if not re.fullmatch(rb"\d{1,10}", text) or int(text) >= 2**31:
            raise DataDamaged(f"{path} is damaged at offset 0: it holds no epoch")
        return int(text)


def require_stopped(log_dir: Path) -> None:
    """Look for a process that writes a log there. ZooKeeper takes no lock that would tell."""
    logs = str(_folder(log_dir).resolve() / "log.")
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # it has ended, or is another user's
            for link in (process / "fd").iterdir():
                with contextlib.suppress(FileNotFoundError):
                    if os.readlink(link).startswith(logs) and link.lstat().st_mode & stat.S_IWUSR:
                        raise ConfigError(
                            f"process {process.name} is writing in {log_dir}: stop ZooKeeper first"
                        )


def _folder(directory: Path) -> Path:
    folder = directory if directory.name == "version-2" else directory / "version-2"
    if not folder.is_dir():
        raise ConfigError(f"{directory} is no directory of ZooKeeper's: it lacks version-2")
    return folder


def _files(folder: Path, pattern: str) -> list[File]:
    matches = {path: re.fullmatch(pattern, path.name) for path in folder.iterdir()}
    files = sorted(File(int(match[1], 16), path) for path, match in matches.items() if match)
    if files and files[-1].zxid >= 2**63:
        raise DataDamaged(f"the name of {files[-1].path} holds no zxid")
    return files
