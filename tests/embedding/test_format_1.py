"""`Replicated` data of release 0.1.0, and calls made while such a member is left."""

import io
import runpy
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from time import time

import msgspec
import pytest
from support.replicated import entry, running

import zabfast
from zabfast import Replicated, command
from zabfast._replicated.calls import describe
from zabfast.replicated import keeper_of

STORED = Path(__file__).parent / "format-1"


async def test_a_snapshot_and_the_entries_after_it_open_with_the_same_state(tmp_path):
    module = runpy.run_path(str(STORED / "library.py"))
    library, config = module["Library"], module["config"](tmp_path / "data")
    shutil.copytree(STORED / "data", config.data_dir)
    for _ in "as it was written", "as this version left it":
        async with zabfast.Node(config, library()) as node:
            assert await node.read(library.show) == (STORED / "state.txt").read_text()
            assert node.stats().snapshots_restored == 1


class Row(msgspec.Struct, omit_defaults=True):
    grade: str = "a"


@dataclass
class Stamped:
    name: str
    at: float = field(default_factory=time)


class Rows(Replicated):
    rows: list[Row] = []

    @command
    def add(self, rows: list[Row], count: int = 1, stamped: Stamped | None = None) -> int:
        return count


def test_a_field_that_is_stored_at_its_default_is_not_taken_for_an_unknown_one():
    machine = running(Rows)
    machine.restore(io.BytesIO(msgspec.msgpack.encode({"rows": [{"grade": "a"}]})))
    assert machine.rows == [Row()]


def test_an_old_entry_gets_no_default_that_differs_between_replicas():
    data = msgspec.msgpack.encode({"@": "add", "rows": [], "stamped": {"name": "a"}})
    with pytest.raises(Rows.fatal, match="lacks 'at'"):
        running(Rows).apply(1, data)


def test_beside_an_old_member_a_call_is_in_its_format_or_is_refused_by_all():
    machine = running(Rows)
    keeper_of(machine).format_1 = True
    data = entry(machine, Rows.add, [Row("b")], count=2)
    assert msgspec.msgpack.decode(data) == {"@": "add", "rows": [{"grade": "b"}], "count": 2}
    assert describe(data) == ("add", {"rows": [{"grade": "b"}], "count": 2})
    assert machine.apply(1, data) == 2
    with pytest.raises(zabfast.NotCommitted, match="every member to be upgraded"):
        machine.apply(2, entry(machine, Rows.add, [], 2**64))
