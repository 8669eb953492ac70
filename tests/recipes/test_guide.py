"""The guide's code runs, and a cluster with a member of format 1 refuses what that cannot apply."""

import re
from pathlib import Path

import pytest
from support.embedding import blocking, configs
from support.recipes import now, simulated
from support.replicated import call, running

import zabfast
from zabfast.recipes import Coordination
from zabfast.replicated import keeper_of

GUIDE = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text()
*RECIPES, OWN = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)


def test_each_recipe_s_example_runs(tmp_path, capsys):
    with blocking(configs(tmp_path, 1), Coordination) as [node]:
        exec("".join(RECIPES).replace("127.0.0.1:7001", node.address), {})
    assert re.sub(r"fence \d+", "fence", capsys.readouterr().out).splitlines() == [
        "writing the header with fence",
        "writing the rows with fence",
        "the leader is host-1:8080",
        "{'api-1': {'port': 8080}}",
        "{}",
        "resizing cat.png at attempt 1",
    ]


def test_a_recipe_of_one_s_own_runs_but_not_beside_an_old_member():
    exec(OWN.replace("3600", "30"), guide := {"zabfast": zabfast})

    @simulated(guide["Rooms"])
    async def play(cluster):
        await guide["visit"](cluster[1])
        assert 30 < now() < 35

    play()
    machine = running(guide["Rooms"])
    keeper_of(machine).format_1 = True
    with pytest.raises(AttributeError, match="every member to be upgraded"):
        call(machine, guide["Rooms"].enter, "attic", "ann")
