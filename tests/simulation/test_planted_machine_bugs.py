"""The simulator catches a bug in checkpoints, in repairs and in the hosting of durable machines."""

import pytest
from support.nemesis import drift, machines, run
from support.nemesis.faults import Faults
from support.planting import require_caught

from zabfast._driver.applier import Applier
from zabfast._driver.checkpoints import Checkpoints
from zabfast._driver.hosted import Hosted, HostedDurable

# A machine, and an edit: (class, method, correct code, wrong code).
BUGS = {
    "a repair that replays nothing": (
        drift.Compared,
        (Applier, "replace_state", "machine.run(frame, None)", "pass"),
    ),
    "a digest that is taken late": (
        drift.Typed,
        (
            Checkpoints,
            "on_entry",
            "self._mine.pop(verdict.checkpoint)",
            "self._machine._keeper.digest()",
        ),
    ),
    "a quiet replica that never looks again": (
        drift.Typed,
        (Checkpoints, "on_tick", "self._digest(0)", "pass"),
    ),
    "log dropped before the machine has flushed": (
        drift.Durable,
        (HostedDurable, "flush", "self._durable.flush()", "pass"),
    ),
    "entries that the machine holds applied again": (
        drift.Durable,
        (Hosted, "run", "frame.first <= self.covered or ", ""),
    ),
}


class Focused(run.History):
    """Only the faults that these bugs need, so that few seeds are enough."""

    def __init__(self, seed):
        super().__init__(seed)
        faults = Faults(self.world, self.clients)
        self.weights = self.drift.weights | {faults.kill: 3, faults.stall_disk: 3}


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", BUGS)
def test_the_simulator_catches(name, monkeypatch):
    kind, edit = BUGS[name]
    monkeypatch.setattr(machines, "choose", lambda random: kind)
    monkeypatch.setattr(run, "History", Focused)
    monkeypatch.setattr(run, "STEPS", 4)
    require_caught([edit])
