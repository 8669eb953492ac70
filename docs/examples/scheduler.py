"""A periodic job that runs on one node at a time, and never twice for one turn.

Run `python scheduler.py ID` for 1, 2 and 3. Kill the one that prints, and another carries on.
"""

import asyncio
import logging
import sys
from contextlib import suppress

import zabfast
from zabfast import command, query
from zabfast.recipes import Coordination, Election, Hold

PERIOD = 0.25


class Schedule(Coordination):
    turns: int = 0
    is_due: bool = True

    @command
    def claim(self) -> int | None:
        """The number of the turn that is now the caller's, or None."""
        if not self.is_due:
            return None
        self.turns, self.is_due = self.turns + 1, False
        self.after(PERIOD, Schedule.fall_due)  # which outlives any crash
        return self.turns

    @command
    def fall_due(self) -> None:
        self.is_due = True

    @query
    def due(self) -> bool:
        return self.is_due


async def main(id: int) -> None:
    voters = {1: "127.0.0.1:7001", 2: "127.0.0.1:7002", 3: "127.0.0.1:7003"}
    async with zabfast.Node(zabfast.Config(id, f"schedule/{id}", voters), Schedule()) as node:

        async def work(hold: Hold[zabfast.Caller[Schedule]]) -> None:
            while await node.wait_until(Schedule.due):
                # Claiming first means that a crash can skip a turn but never repeat one.
                with suppress(zabfast.OutcomeUnknown, zabfast.NotCommitted, zabfast.ResultLost):
                    if turn := await node.call(Schedule.claim):
                        # Send the token to whatever the job changes, so that it can refuse a
                        # paused node that wakes up late with a lower one.
                        print(f"turn {turn} with token {hold.token}", flush=True)

        await Election(node, "scheduler", id, ttl=2).lead(work)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    asyncio.run(main(int(sys.argv[1])))
