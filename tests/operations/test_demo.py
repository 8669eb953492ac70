import os
import signal
from pathlib import Path

import pytest
from support.operations import command, launch
from support.waiting import until

import zabfast
from zabfast._cli.demo import check
from zabfast._cli.demo_node import Totals


async def test_the_demo_passes_its_check_and_leaves_nothing(tmp_path):
    story = (await command("demo", env={"TMPDIR": str(tmp_path)})).out
    assert "SIGKILL" in story and "OK: all three hold the same state" in story
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("ending", ["ctrl-c", "a node dies"])
async def test_an_early_end_leaves_nothing(tmp_path, ending):
    demo = await launch("demo", env={"TMPDIR": str(tmp_path)}, start_new_session=True)
    await until(lambda: len(list(tmp_path.glob("*/*/state"))) == 3)
    nodes = [
        int(stat.parent.name)
        for stat in Path("/proc").glob("[0-9]*/stat")
        if _parent(stat) == demo.pid
    ]
    assert len(nodes) == 3
    if ending == "ctrl-c":
        os.killpg(demo.pid, signal.SIGINT)
    else:
        os.kill(nodes[0], signal.SIGKILL)
    _, errors = await demo.communicate()
    assert demo.returncode == (130 if ending == "ctrl-c" else 1)
    assert b"Traceback" not in errors
    assert not list(tmp_path.iterdir())
    assert not [pid for pid in nodes if Path(f"/proc/{pid}").exists()]


def _parent(stat):
    try:
        return int(stat.read_text().rpartition(")")[2].split()[1])
    except OSError:  # it has just exited
        return None


@pytest.mark.parametrize(
    ("totals", "verdict"),
    [
        ([Totals(1, {0: 5}), Totals(2, {0: 5})], "differ"),
        ([Totals(1, {0: 4})] * 2, "1 acknowledged writes were lost"),
        ([Totals(1, {0: 5}, strays=1)] * 2, "repeated or out of order"),
    ],
)
def test_the_check_can_fail(totals, verdict):
    with pytest.raises(zabfast.ZabError, match=verdict):
        check(totals, [5])
