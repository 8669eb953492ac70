"""Encoding a large state in a child process, since only a fork freezes arbitrary Python objects."""

import asyncio
import gc
import os
import signal
import struct
import time
from collections.abc import Callable
from typing import NoReturn

from zabfast._native import platform

_HEADER = struct.Struct("?Q")  # whether the job failed, and the size of what follows
_READ_BYTES = 1 << 20

Outcome = list[bytes] | Exception
"""What a job returned, in pieces, or why it failed."""


class Child:
    """Runs `job` on the state as it is now. `then` gets its outcome and its seconds of CPU."""

    def __init__(
        self, job: Callable[[], bytes], then: Callable[[Outcome, float], None], deadline: int
    ) -> None:
        self._then: Callable[[Outcome, float], None] | None = then
        self._loop, self._deadline = asyncio.get_running_loop(), deadline
        self._pieces: list[bytes] = []
        began = time.thread_time()
        self._pipe, output = platform.wide_pipe()
        try:
            self._pid = platform.fork_unseen(deadline)
        except OSError:
            os.close(self._pipe)
            os.close(output)
            raise
        if not self._pid:
            _work(job, output)
        os.close(output)
        self._cost = time.thread_time() - began
        os.set_blocking(self._pipe, False)
        self._loop.add_reader(self._pipe, self._read)

    @property
    def is_running(self) -> bool:
        return bool(self._pid)

    def cancel(self) -> None:
        """It is reaped once its pipe closes, by which time its memory has been freed."""
        if self._pid and self._then:
            self._then = None
            os.kill(self._pid, signal.SIGKILL)

    def _read(self) -> None:
        try:
            piece = os.read(self._pipe, _READ_BYTES)
        except BlockingIOError:
            return
        if piece:
            self._pieces.append(piece)
            return
        self._loop.remove_reader(self._pipe)
        os.close(self._pipe)
        code, seconds = platform.reap_unseen(self._pid)
        pieces, self._pieces, self._pid = self._pieces, [], 0
        if self._then:
            self._then(self._outcome(code, pieces), self._cost + seconds)

    def _outcome(self, code: int | None, pieces: list[bytes]) -> Outcome:
        # The output itself says how the job ended: another waiter may have taken the exit code.
        if pieces and len(pieces[0]) >= _HEADER.size:
            failed, size = _HEADER.unpack_from(pieces[0])
            pieces[0] = pieces[0][_HEADER.size :]
            if size == sum(map(len, pieces)):
                return TypeError(b"".join(pieces).decode()) if failed else pieces
        if code == -signal.SIGALRM:
            return TimeoutError(f"the process that encodes it took over {self._deadline} s")
        return ChildProcessError(f"the process that encodes it ended with code {code}")


def run_here(job: Callable[[], bytes], clock: Callable[[], float]) -> tuple[Outcome, float]:
    began = clock()
    try:
        return [job()], clock() - began
    except Exception as error:
        return error, clock() - began


def _work(job: Callable[[], bytes], output: int) -> NoReturn:
    try:
        # The parent's sockets and locks must not outlive it here, and no finalizer may run twice.
        gc.disable()
        os.closerange(3, output)
        os.closerange(output + 1, os.sysconf("SC_OPEN_MAX"))
        os.nice(5)
        try:
            data, failed = job(), False
        except Exception as error:
            data, failed = (str(error) or repr(error)).encode(errors="replace"), True
        with open(output, "wb", closefd=False) as pipe:
            pipe.write(_HEADER.pack(failed, len(data)))
            pipe.write(data)
    finally:
        os._exit(0)
