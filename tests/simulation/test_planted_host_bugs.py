"""The checks of clocks, descriptors, deleted directories and full volumes can fail too."""

import pytest
from support.planting import require_caught

from zabfast._driver.report import Report
from zabfast._protocol.clock import Clock
from zabfast._storage import recovery, reserve
from zabfast._storage.reader import Reader
from zabfast._storage.segment import Segment
from zabfast.testing._disk import SimulatedFile

BUGS = {
    "a node that is not ready and silent": [(Report, "_problem", "or self._why_not_ready()", "")],
    "time by the fastest clock": [(Clock, "lead", "walls[needed - 1]", "walls[0]")],
    "time that waits for the wall clocks": [
        (Clock, "_steer", "min(max(slew, -_MAX_SLEW), _MAX_SLEW)", "max(slew, -1) * (slew < 0)")
    ],
    "a read that halts for want of a descriptor": [
        (Reader, "_run", "except OutOfDescriptors:", "except ():")
    ],
    "a job that cannot be run twice": [(Segment, "create", " and not self._has_spare", "")],
    # The compiled check asks this of a simulated file.
    "an append to a deleted log": [
        (SimulatedFile, "is_deleted", "self._directory.disk.is_deleted", "False")
    ],
    "a start that does not draw on the reserve": [
        (reserve, "draw_on", "file.truncate(file.size() // 2)", "pass")
    ],
    "damage beyond the snapshot that is forgiven": [
        (recovery, "examine", "contents.segments, start.zxid", "contents.segments, 2**63"),
        (recovery, "examine", "frame.previous != contents.tail.zxid", "False"),
    ],
}


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", BUGS)
def test_the_simulator_catches(name):
    require_caught(BUGS[name])
