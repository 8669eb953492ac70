"""Noticing what is wrong with a disk before any write fails, or when none ever will."""

import errno
from collections.abc import Sequence

from zabfast._identity import Disk
from zabfast._native.disk.worker import Worker
from zabfast._storage import initialize, reserve, state
from zabfast._storage.files import Directory


class DiskWatch:
    """It looks at the directory on `inspector`, and at how the `urgent` workers get on.

    `patience` is in ticks. A `reserve_bytes` of 0 keeps no reserve.
    """

    def __init__(
        self,
        directory: Directory,
        inspector: Worker,
        urgent: Sequence[Worker],
        patience: int,
        reserve_bytes: int,
    ) -> None:
        self._directory, self._inspector = directory, inspector
        self._patience, self._reserve_bytes = patience, reserve_bytes
        self._progress = dict.fromkeys(urgent, (0, 0))  # what each had done, and at which tick
        self._ticks, self._urgent = 0, urgent
        self._inspecting = False
        self.is_full = False
        self.initialized: int | None = None
        """The directory id that `zabfast init` has vouched for."""
        self._inspect()

    @property
    def condition(self) -> Disk:
        for worker, (_, tick) in self._progress.items():
            if self._ticks - tick > self._patience:
                return Disk.STARVED if worker.starved else Disk.STALLED
        return Disk.FULL if self.is_full else Disk.SOUND

    def on_tick(self, is_blank: bool) -> None:
        self._ticks += 1
        for worker, (reaped, _) in self._progress.items():
            if worker.idle or worker.reaped != reaped:
                self._progress[worker] = worker.reaped, self._ticks
        # In the first two cases, the node is waiting for something to change.
        if (is_blank or self.is_full or self._ticks % self._patience == 0) and not self._inspecting:
            self._inspecting = True
            self._inspector.run(self._inspect, lambda: setattr(self, "_inspecting", False))

    def _inspect(self) -> None:
        directory = self._directory
        try:
            directory.open(state.NAME).close()
        except FileNotFoundError:
            raise OSError(errno.ESTALE, "the state file has been deleted", directory.path) from None
        self.initialized = initialize.read(directory)
        if self._reserve_bytes:
            self.is_full = not reserve.replenish(directory, self._reserve_bytes)
            for worker in self._urgent:
                worker.appender.is_frugal = self.is_full
