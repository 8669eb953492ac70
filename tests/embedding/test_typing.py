"""What a type checker sees."""

import re
import subprocess
import sys
from pathlib import Path

EXAMPLES = [
    example
    for example in (Path(__file__).parents[2] / "docs" / "examples").glob("*.py")
    if "kazoo" not in example.read_text()  # which has no types
]

PROGRAM = """
import asyncio
from concurrent.futures import Future
from typing import assert_type
from zabfast import BlockingNode, Config, Local, Node, Replicated, command, query

class Jobs(Replicated):
    seen: Local[int] = 0

    @command
    def put(self, job: str, *, copies: int = 1) -> int:
        return self.zxid + int(self.time) + self.seen + self.random.randrange(self.uuid().int)

    @query
    def find(self, job: str) -> list[str]:
        return [job]

class Other(Replicated):
    @command
    def poke(self) -> None: ...

async def use(config: Config) -> None:
    node, blocking = Node(config, Jobs()), BlockingNode(config, Jobs())
    assert_type(BlockingNode(config), BlockingNode[None])
    assert_type(await node.call(Jobs.put, "a", copies=2), int)
    assert_type(await node.read(Jobs.find, "a"), list[str])
    assert_type(await node.read(Jobs.find, "a", stale=True), list[str])
    assert_type(blocking.call(Jobs.put, "a"), int)
    assert_type(blocking.submit_call(Jobs.put, "a"), Future[int])
    assert_type(blocking.read(Jobs.find, "a", stale=True), list[str])
    assert_type(await node.call(Jobs.put, "a", timeout=1), int)
    assert_type(await node.read(Jobs.find, "a", timeout=1), list[str])
    assert_type(blocking.call(Jobs.put, "a", timeout=1), int)
    async with asyncio.TaskGroup() as group:
        assert_type(group.create_task(node.call(Jobs.put, "a")), asyncio.Task[int])
        assert_type(group.create_task(node.read(Jobs.find, "a")), asyncio.Task[list[str]])
    await asyncio.wait([node.call(Jobs.put, "a")])
    await node.call(Jobs.put, 1)  # wrong
    await node.call(Jobs.put, "a", colour=1)  # wrong
    await node.call(Other.poke)  # wrong
    await node.read(Jobs.find, 1)  # wrong
    blocking.call(Jobs.put)  # wrong
    blocking.read(Jobs.find, 1)  # wrong
"""


def test_mypy_accepts_the_examples_and_finds_exactly_the_wrong_calls(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-P", "-m", "mypy", "--strict", "--follow-imports=silent"]
    done = subprocess.run(
        [*command, "program.py", *EXAMPLES], cwd=tmp_path, capture_output=True, text=True
    )
    found = set(re.findall(r"(\w+)\.py:(\d+): error", done.stdout))
    lines = enumerate(PROGRAM.splitlines(), 1)
    wrong = {("program", str(number)) for number, line in lines if line.endswith("# wrong")}
    assert found == wrong, done.stdout + done.stderr
