"""The reference is complete, and the guide's code runs."""

import asyncio
import inspect
import re
from pathlib import Path

import pytest
from support.embedding import configs
from support.waiting import until

import zabfast
import zabfast.recipes
import zabfast.testing

DOCS = Path(__file__).parents[2] / "docs"
REFERENCE = (DOCS / "reference.md").read_text()
PUBLIC = {
    name: getattr(module, name)
    for module in (zabfast, zabfast.recipes, zabfast.testing)
    for name in module.__all__
}
CLASSES = [
    name
    for name, value in PUBLIC.items()
    if inspect.isclass(value) and not issubclass(value, BaseException)
]


def code_in(text):
    return re.findall(r"`([^`]+)`", text)


def names_in(text):
    return {match[1] for code in code_in(text) if (match := re.match(r"(?:await |@)?(\w+)", code))}


def test_every_public_name_is_in_the_reference():
    assert PUBLIC.keys() - names_in(REFERENCE) == set()


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_s_section_has_every_member_with_its_real_parameters(name):
    cls = PUBLIC[name]
    section = REFERENCE.split(f"\n## `{name}`\n")[1].split("\n## ")[0]
    members = {*vars(cls), *inspect.get_annotations(cls), *getattr(cls, "__members__", ())}
    assert {each for each in members if each[0] != "_"} - names_in(section) == set()
    for method, listed in re.findall(r"\| `(?:await )?(\w+)\((.*?)\)`", section):
        real = list(inspect.signature(getattr(cls, method)).parameters)[1:]
        given = re.findall(r"(?:^|, )\**(\w+)", listed)
        assert [each for each in given if each != "stale" or each in real] == real


def test_the_guide_s_code_runs(tmp_path, capsys):
    guide = {}
    for block in re.findall(r"```python\n(.*?)```", (DOCS / "embedding.md").read_text(), re.DOTALL):
        exec(block, guide)
    [config] = configs(tmp_path, 1)
    asyncio.run(guide["main"](config))
    guide["restock"](config)
    assert capsys.readouterr().out == "5\n1000\n"

    async def upgrade():
        async with zabfast.Node(config, guide["StockV1"]()) as node:
            await until(lambda: node.status().version == 1)
            return await node.call(guide["StockV1"].deliver, "bolt", price=3)

    assert asyncio.run(upgrade()) == 6
    assert guide["Users"]().join("ann") == 0
    guide["test_stock_survives_faults"]()
