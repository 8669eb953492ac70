"""A short form of tests/long/recipes.py."""

from support.contenders import TTL, Contest


async def test_the_promises_hold_between_real_processes(tmp_path):
    faults = [("kill", "holder and leader", 0.3)]
    faults += [(kind, "holder", TTL + 0.7) for kind in ("pause", "partition")]
    async with Contest(tmp_path, processes=6, seed=5) as contest:
        figures = await contest.run(faults)
    assert figures["lock of a killed process"] == 1 and figures["holds lost"] and figures["jobs"]
