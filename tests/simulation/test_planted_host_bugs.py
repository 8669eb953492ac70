"""The checks of clocks, descriptors, deleted directories and full volumes can fail too."""

import pytest
from scenarios import test_damage, test_health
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

# Random histories can take hundreds of seeds to catch these.
SCHEDULES = {
    "a job that cannot be run twice": (
        test_health.test_a_spare_segment_that_could_not_be_opened_serves_later
    ),
    "an append to a deleted log": test_health.test_a_log_that_has_been_deleted_makes_no_quorum,
    "a start that does not draw on the reserve": (
        test_health.test_restarts_that_write_and_do_not_trim_leave_room_for_one_that_does
    ),
    "damage beyond the snapshot that is forgiven": (
        test_damage.test_rot_that_no_snapshot_covers_is_not_forgiven
    ),
}


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", BUGS)
def test_the_simulator_catches(name):
    require_caught(BUGS[name], by=SCHEDULES.get(name))
