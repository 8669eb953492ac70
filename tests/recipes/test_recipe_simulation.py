"""Random histories with recipes, waits and timers, and bugs that those histories must catch."""

from collections import Counter

import pytest
from support.nemesis import recipes
from support.nemesis.run import RECIPE_SEEDS, simulate
from support.planting import require_caught

from zabfast._driver.hosted import HostedReplicated
from zabfast._driver.leases import Leases
from zabfast._driver.timekeeper import Timekeeper
from zabfast._replicated.agenda import Agenda
from zabfast._replicated.keeper import Keeper
from zabfast.recipes._claims import Claims
from zabfast.recipes._lock import Lock
from zabfast.recipes._queue import _Order
from zabfast.recipes._queues import Queues
from zabfast.recipes._registry import Registration
from zabfast.session import Session

BUGS = {
    "an alarm fires timers early": [(Agenda, "take_due", "next_due > now", "next_due > now + 1e5")],
    "a snapshot has no timers": [(Keeper, "snapshot", "if self.agenda.last", "if False")],
    "an alarm that was lost holds up the next": [
        (
            Timekeeper,
            "_seconds_left",
            "self._logged[0] is reign and",
            "self._logged[0] not in (reign, None) or",
        )
    ],
    "a session's end runs nothing": [
        (HostedReplicated, "_run_deferred", "sessions_ended_by(frame)", "()")
    ],
    "a renewal needs no quorum": [
        (
            Leases,
            "renew",
            "    return future",
            "    future.done() or future.set_result(True)\n    return future",
        )
    ],
    "a lease outlasts the ttl": [(Session, "_renew", "= sent", "= sent + self.ttl / 2")],
    "a cancelled waiter stays in line": [
        (Lock, "_claim", "tenant.send(Claims.recipe_release, number)", "pass")
    ],
    "a grant is trusted after its session is lost": [
        (Lock, "_claim", "token != GONE and not session.lost", "True")
    ],
    "tokens follow no order": [
        (
            Claims,
            "_recipe_grant",
            "max(self.recipe_last_token + 1, self.zxid)",
            "ticket[0] + ticket[1]",
        ),
        (Claims, "_recipe_grant", "super()", "self"),
    ],
    "an instance does not come back": [
        (Registration, "_keep", "while tenant := self._tenant", "while tenant := None")
    ],
    "a cancelled taker keeps its order": [(_Order, "_fetch", "self.give_back(None)", "pass")],
    "a job that failed is dropped": [
        (Queues, "_recipe_requeue", "in reversed(jobs):", "in reversed(jobs[failed:]):")
    ],
}


def test_the_promises_hold_and_every_path_is_reached():
    reached = sum((simulate(RECIPE_SEEDS + seed).reached for seed in range(8)), Counter())
    assert [path for path in recipes.PATHS if not reached[path]] == []


@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", BUGS)
def test_the_simulator_catches(name):
    require_caught(BUGS[name], RECIPE_SEEDS)
