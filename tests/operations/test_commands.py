import asyncio
import base64
import json
import os
import pty
import signal
import subprocess
import sys

import pytest
from support.operations import command, fingerprint, launch
from support.waiting import until

import zabfast

HOSTILE = "\x1b[2J[bold]\n\u202e"


async def test_version():
    assert (await command("--version")).out == f"zabfast {zabfast.__version__}\n"


def test_serving_imports_no_large_library():
    script = """
import sys, zabfast._cli
sys.argv[1:] = ["serve", "/nonexistent/zoo.cfg"]
try:
    zabfast._cli.main()
except SystemExit:
    print(sorted({"rich", "numpy", "pydantic", "zabfast.zookeeper"} & set(sys.modules)))
"""
    ran = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, text=True)
    assert ran.stdout == "['zabfast.zookeeper']\n"


async def test_status_shows_the_cluster_and_exits_by_its_quorum(cluster):
    await cluster.found(1, 2, 3)
    await cluster[3].close()
    await cluster[1].entries()
    shown = (await command("status", cluster.at[1])).out
    rows = {line.split()[0]: line for line in shown.splitlines()}
    assert "leading" in rows[str(await cluster.leader(1, 2))]
    assert "down" in rows["3"] and "connection refused" in rows["3"]
    assert "Version" not in shown

    await cluster[2].close()
    await until(lambda: cluster[1].node.status().leader is None)
    status = (await command("status", cluster.at[1], "--json", exits=3)).json
    assert status["role"] == "looking"
    assert status["problem"].startswith("no quorum: 1 of 3")
    timed_out = await command("transfer", cluster.at[1], 1, "--timeout", 0.5, exits=3)
    assert "no quorum" in timed_out.err


async def test_a_check_tells_a_probe_from_a_rolling_restart(cluster):
    await cluster.found(1, 2, 3)
    check = "status", cluster.at[1], "--check"
    assert (await command(*check, "--all")).out == "every voter is ready\n"
    await cluster[3].close()
    await until(lambda: "next failure" in (cluster[1].node.status().problem or ""))
    assert "ready, but the next failure would stop writes (3: " in (await command(*check)).out
    assert "not every voter is ready (3: " in (await command(*check, "--all", exits=4)).out
    await cluster[2].close()
    await until(lambda: not cluster[1].node.status().ready)
    assert "not ready: no quorum" in (await command(*check, exits=3)).out
    await command(*check, "--watch", exits=2)


async def test_members_change_and_the_leadership_moves(cluster):
    await cluster.found(1)
    await cluster.start(2, voters=[1])
    at, patient = cluster.at, "--timeout=60"
    assert "Observers: [2]" in (await command("members", "add", at[1], 2, at[2], patient)).out
    assert "Voters: [1, 2]" in (await command("members", "promote", at[1], 2, patient)).out
    assert (await command("transfer", at[1], 2, patient, "--json")).json["leader"] == 2
    assert "Voters: [1]" in (await command("members", "remove", at[2], 2, patient)).out


async def test_watching_outlasts_a_restart(cluster):
    await cluster.found(1)
    process = await launch("status", cluster.at[1], "--watch", "--json")

    async def see(key, value=None):
        async for line in process.stdout:
            if key in (seen := json.loads(line)) and value in (None, seen[key]):
                return
        pytest.fail("the watch ended")

    try:
        await see("epoch", 1)
        await cluster[1].close()
        await see("error")
        await cluster.found(1)
        await see("epoch", 2)
    finally:
        process.send_signal(signal.SIGINT)
    assert (await process.communicate())[1] == b""
    assert process.returncode == 130


@pytest.fixture
async def stopped(cluster):
    """The directory of a node that logged an entry, a change of members and another entry."""
    await cluster.found(1)
    await cluster[1].propose(HOSTILE)
    await cluster[1].node.add_observer(2, cluster.at[2])
    await cluster[1].propose("last")
    await cluster[1].close()
    return cluster.root / "1"


async def test_verify_and_dump_change_nothing(stopped):
    before = fingerprint(stopped)
    assert "is sound: node 1" in (await command("verify", stopped)).out
    assert (await command("verify", stopped, "--json")).json["logged"] == 1 << 32 | 4

    lines = (await command("dump", stopped)).out.splitlines()
    assert [line.split()[::2][:2] for line in lines] == [
        ["1:1", "session"],
        ["1:2", "data"],
        ["1:3", "members"],
        ["1:4", "data"],
    ]
    assert lines[1].endswith(repr(HOSTILE.encode()))
    last = (await command("dump", stopped, "--after", "1:3", "--json")).json
    assert (last["zxid"], base64.b64decode(last["data"])) == (1 << 32 | 4, b"last")
    assert fingerprint(stopped) == before


async def test_damage_is_named_and_left_as_it_is(stopped, tmp_path):
    log = max(stopped.glob("log-*"))
    log.write_bytes(log.read_bytes().replace(b"last", b"lost"))
    before = fingerprint(stopped)
    for args in [("verify", stopped), ("backup", stopped, tmp_path / "b"), ("dump", stopped)]:
        outcome = await command(*args, exits=1)
        assert f"{log} is damaged at offset" in outcome.err
    assert len(outcome.out.splitlines()) == 3
    assert fingerprint(stopped) == before


async def test_long_work_shows_a_bar_on_a_terminal(stopped):
    terminal, line = pty.openpty()
    process = await launch("verify", stopped, stderr=line, env={"TERM": "xterm"})
    assert await process.wait() == 0
    assert b"Verifying" in os.read(terminal, 1 << 16)
    os.close(terminal)
    os.close(line)


async def test_mistakes_get_a_plain_message(cluster, tmp_path):
    await cluster.found(1)
    (tmp_path / "empty").touch()
    at = cluster.at[1]

    async def check(args, exits, message):
        err = (await command(*args.split(" "), exits=exits, cwd=tmp_path)).err
        assert message in err and "\x1b[2J" not in err

    mistakes = [
        (f"status {cluster.at[2]}", 1, "connection refused"),
        ("status nowhere", 1, "is not an address"),
        (f"status {at} --timeout 0", 2, "above 0"),
        (f"status {at} --secret-file empty", 1, "is empty"),
        (f"status {at} --cert empty", 2, "needs both"),
        (f"status {at} --cert empty --ca empty", 1, "cannot load"),
        (f"members remove {at} 1", 1, "the last voter"),
        (f"backup {at} no/such", 1, "not a directory"),
        ("verify 1", 1, "in use by a running node"),
        ("verify empty", 1, "not a backup"),
        ("verify .", 1, "holds no zabfast data"),
        (f"dump {HOSTILE}", 1, "not a directory"),
        ("restore empty new --id 1 --voter 1", 2, "is not like"),
        ("restore empty new --id 2 --voter 1=h:1", 1, "not listed"),
    ]
    await asyncio.gather(*(check(*mistake) for mistake in mistakes))
    assert sorted(each.name for each in tmp_path.iterdir()) == ["1", "empty"]


async def test_dump_ends_quietly_when_its_reader_does(cluster):
    await cluster.found(1)
    await cluster[1].node.propose_many([b"a"] * 20_000)
    await cluster[1].close()
    unread, pipe = os.pipe()
    os.close(unread)
    process = await launch("dump", cluster.root / "1", stdout=pipe)
    os.close(pipe)
    assert (await process.communicate())[1] == b""
