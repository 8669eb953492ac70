"""A `Member` in a process of its own, which does what its parent asks and ends when it does."""

import asyncio
import contextlib
import ctypes
import functools
import io
import itertools
import logging
import os
import pickle
import socket
import sys
from pathlib import Path
from types import SimpleNamespace

import msgspec
import uvloop
from support.child import Child, environment
from support.member import Member
from support.waiting import until

_PR_SET_PTRACER = 0x59616D61


class Died(Exception):
    """The process ended before it answered."""


class NodeProcess:
    """Any method that is not defined here runs in the process, on its `Member`.

    The request leaves at once, and the result is a future. Requests start in the order sent.
    """

    def __init__(self, process, reader, writer):
        self.process, self._writer = process, writer
        self.pause, self.resume = process.pause, process.resume
        self.memory, self.descriptors = process.memory, process.descriptors
        self._numbers, self._answers = itertools.count(), {}
        self._listening = asyncio.create_task(self._listen(reader))

    @classmethod
    async def spawn(cls, settings, machine, log, wrapper=(), python=None):
        """`python` is an interpreter with any release of zabfast, and by default this one.

        `wrapper` is a command to run it under, which must keep its process id.
        """
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_connection(sock=ours)
        command = [*wrapper, python or sys.executable, "-P", "-m", "support.node_process"]
        with theirs:
            process = Child(command, log, stdin=theirs, env=environment())
        _send(writer, (settings, machine))
        return cls(process, reader, writer)

    def __getattr__(self, name):
        return functools.partial(self._ask, name)

    @contextlib.asynccontextmanager
    async def frozen_disk(self):
        """Every sync hangs, for strace holds up the thread that makes it."""
        pid, calls = self.process.pid, "fdatasync,fsync"
        options = [f"--attach={pid}", f"--trace={calls}", f"--inject={calls}:delay_enter=600s"]
        with Child(["strace", "--follow-forks", *options], os.devnull) as strace:
            try:
                status = Path(f"/proc/{pid}/status")
                await until(lambda: f"TracerPid:\t{strace.pid}" in status.read_text(), "strace")
                yield
            finally:
                strace.kill()

    def kill(self):
        """The signal leaves at once. Await the result to know that the process has gone."""
        self.process.kill()
        return self._ended()

    async def _ended(self):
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
            self._deliver(self._answers.pop(number), result)
        self._writer.close()
        for answer in self._answers.values():
            self._deliver(answer, Died())

    @staticmethod
    def _deliver(answer, result):
        if not answer.done():
            (answer.set_exception if isinstance(result, Exception) else answer.set_result)(result)


class _Pickler(pickle.Pickler):
    """Sends `Status` and its like by field name, since another release has other fields."""

    def reducer_override(self, value):
        if isinstance(value, msgspec.Struct) and type(value).__module__ == "zabfast.status":
            names = [name for name in dir(value) if not name.startswith("_")]
            return SimpleNamespace, (), {name: getattr(value, name) for name in names}
        return NotImplemented


def _send(writer, message):
    _Pickler(data := io.BytesIO()).dump(message)
    writer.write(data.tell().to_bytes(4) + data.getvalue())


async def _messages(reader):
    with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            size = int.from_bytes(await reader.readexactly(4))
            yield pickle.loads(await reader.readexactly(size))


async def _serve():
    reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=0))
    requests, tasks = _messages(reader), set()
    member = Member(*await anext(requests))

    async def answer(number, name, args, kwargs):
        try:
            _send(writer, (number, await getattr(member, name)(*args, **kwargs)))
        except Exception as error:
            _send(writer, (number, error))

    async for request in requests:
        tasks.add(task := asyncio.create_task(answer(*request)))
        task.add_done_callback(tasks.remove)
        if request[1] == "start":
            await task  # so that later requests meet the node at the moment it has started
    os._exit(0)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    ctypes.CDLL(None).prctl(_PR_SET_PTRACER, os.getppid(), 0, 0, 0)  # for the parent's strace
    uvloop.run(_serve())
