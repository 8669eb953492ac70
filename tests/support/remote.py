"""An object in a process of its own, which does what its parent asks and ends when it does."""

import asyncio
import contextlib
import functools
import inspect
import itertools
import os
import pickle
import signal
import socket
import subprocess
import sys
from pathlib import Path

import uvloop
from support.waiting import until


class Died(Exception):
    """The process ended before it answered."""


def environment():
    """For a Python subprocess that imports from `support`."""
    path = [str(Path(__file__).parents[1]), *filter(None, [os.getenv("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(path), "OPENBLAS_NUM_THREADS": "1"}


class Remote:
    """Any method that is not defined here runs in the process, on its object or that one's `node`.

    The request leaves at once, and the result is a future. Requests start in the order sent.
    """

    def __init__(self, process, reader, writer):
        self.process, self._writer = process, writer
        self._numbers, self._answers = itertools.count(), {}
        self._listening = asyncio.create_task(self._listen(reader))

    @classmethod
    async def spawn(cls, make, wrapper=(), output=None):
        """`make()` gives the object. `wrapper` is a command to run the process under."""
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_connection(sock=ours)
        with theirs:
            process = subprocess.Popen(
                [*wrapper, sys.executable, "-P", "-m", "support.remote"],
                stdin=theirs,
                stdout=output,
                stderr=output,
                env=environment(),
            )
        _send(writer, make)
        return cls(process, reader, writer)

    def __getattr__(self, name):
        return functools.partial(self._ask, name)

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def memory(self, field="VmRSS"):
        """Bytes, by a field of /proc/PID/status."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) << 10

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    async def kill(self):
        self.process.kill()
        await self._listening
        await until(lambda: self.process.poll() is not None, "a process to end")

    def _ask(self, name, /, *args, **kwargs):
        answer = asyncio.get_running_loop().create_future()
        if self._listening.done():
            answer.set_exception(Died(name))
            return answer
        self._answers[number := next(self._numbers)] = answer
        if not self._writer.is_closing():
            _send(self._writer, (number, name, args, kwargs))
        return answer

    async def _listen(self, reader):
        async for number, result in _messages(reader):
            self._settle(self._answers.pop(number), result)
        self._writer.close()
        for answer in self._answers.values():
            self._settle(answer, Died())

    @staticmethod
    def _settle(answer, result):
        if not answer.done():
            (answer.set_exception if isinstance(result, Exception) else answer.set_result)(result)


def _send(writer, message):
    data = pickle.dumps(message)
    writer.write(len(data).to_bytes(4) + data)


async def _messages(reader):
    with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            size = int.from_bytes(await reader.readexactly(4))
            yield pickle.loads(await reader.readexactly(size))


async def _serve():
    reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=0))
    requests, tasks = _messages(reader), set()
    target = (await anext(requests))()

    async def answer(number, name, args, kwargs):
        try:
            owner = target if hasattr(target, name) else target.node
            result = getattr(owner, name)(*args, **kwargs)
            _send(writer, (number, await result if inspect.isawaitable(result) else result))
        except Exception as error:
            _send(writer, (number, error))

    async for request in requests:
        tasks.add(task := asyncio.create_task(answer(*request)))
        task.add_done_callback(tasks.remove)
        if request[1] == "start":
            await task  # so that later requests meet the node at the moment it has started
    os._exit(0)


if __name__ == "__main__":
    uvloop.run(_serve())
