"""The kernel's side of direct writes, which it may refuse or cut short."""

import errno
from collections.abc import Callable
from random import Random

from zabfast._storage.files import File
from zabfast.testing._disk import BLOCK

_REFUSALS = (errno.EAGAIN, errno.EAGAIN, errno.EINTR, errno.EINVAL)


class SimulatedUring:
    """The write happens at `step`, so it takes whatever its buffer holds by then."""

    def __init__(self, random: Random, on_submit: Callable[[], None]) -> None:
        self._random, self._on_submit = random, on_submit
        self._trouble = random.choice((0, 0.02, 0.2))
        self._request: tuple[File, int, memoryview] | None = None
        self._outcome: int | None = None

    def write(self, file: File, offset: int, data: memoryview) -> bool:
        if self._request or self._outcome is not None or offset % BLOCK or len(data) % BLOCK:
            raise ValueError("direct writes must be of whole blocks, and come one at a time")
        if self._random.random() < self._trouble / 3:
            return False
        self._request = file, offset, data
        self._on_submit()
        return True

    def outcome(self) -> int | None:
        outcome, self._outcome = self._outcome, None
        return outcome

    def close(self) -> None:
        pass

    def step(self) -> None:
        if self._request:
            request, self._request = self._request, None
            try:
                self._outcome = self._perform(*request)
            except OSError as error:
                self._outcome = -(error.errno or errno.EIO)

    def _perform(self, file: File, offset: int, data: memoryview) -> int:
        if self._random.random() < self._trouble:
            if self._random.random() < 0.5:
                return -self._random.choice(_REFUSALS)
            data = data[: self._random.randrange(0, len(data), 512)]
        file.write(offset, data)
        file.sync()
        return len(data)
