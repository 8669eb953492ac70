"""Whatever goes wrong in saying what a node does, it does the same."""

import asyncio
import errno
import logging

import pytest
from support.embedding import Journal, configs, leader_of, running
from support.schedules import scenario
from support.waiting import until

from zabfast import Node, Stopped
from zabfast._log import log


@pytest.fixture
def broken_logging(caplog):
    """As with a `FileHandler` that opens its file late, in a process that is out of descriptors."""

    def fail(record):
        raise OSError(errno.EMFILE, "the log cannot be opened")

    caplog.set_level(logging.DEBUG, "zabfast")
    with caplog.filtering(fail):
        yield


class Unspeakable(BaseException):
    def __str__(self):
        raise MemoryError


class Stumbling(Journal):
    error = None

    def apply(self, zxid, data):
        error, self.error = self.error, None
        if error:
            raise error
        return super().apply(zxid, data)


@pytest.mark.parametrize("error", [MemoryError, Unspeakable])
async def test_a_halt_that_cannot_be_reported_is_still_a_halt(tmp_path, broken_logging, error):
    async with running(configs(tmp_path), Stumbling) as nodes:
        leader = await leader_of(nodes)
        follower = next(node for node in nodes if node is not leader)
        await leader.propose(b"first")
        await follower.sync()
        follower.machine.error = error()
        await leader.propose(b"second")
        await until(lambda: not follower.machine.error, "the follower to stumble")
        await leader.propose(b"third")
        with pytest.raises(Stopped, match=f"has halted.*{error.__name__}"):
            await follower.sync()
        assert follower.machine.entries == [b"first"]


async def test_a_node_starts_serves_and_closes(tmp_path, broken_logging, capsys):
    async with Node(*configs(tmp_path, 1), Journal()) as node:
        await node.propose(b"entry")
    assert node.machine.entries == [b"entry"]
    await asyncio.sleep(0)  # for the lines that it had put off
    assert "the log cannot be opened" in capsys.readouterr().err


@pytest.mark.usefixtures("broken_logging")
@scenario()
async def test_a_node_that_cannot_report_a_blocked_loop_keeps_its_heartbeat(c):
    c.pause(2, 0.8)
    await asyncio.sleep(5)
    elections = c[2].stats().elections
    await asyncio.sleep(30)
    assert c[2].stats().elections == elections


def test_a_line_names_the_code_that_logged_it(caplog):
    log.warning("a %s", "line")
    [record] = caplog.records
    assert (record.name, record.pathname, record.getMessage()) == ("zabfast", __file__, "a line")
