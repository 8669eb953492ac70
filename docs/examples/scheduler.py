"""A periodic job that runs on one node at a time, and never twice for one turn.

Run `python scheduler.py ID` for 1, 2 and 3. Kill the one that prints, and another carries on.
"""

import asyncio
import logging
import sys
from contextlib import suppress

import zabfast
from zabfast import command

PERIOD = 0.25


class Schedule(zabfast.Replicated):
    turns: int = 0
    due: float = 0.0

    @command
    def claim(self, epoch: int) -> int | None:
        """The number of the turn that is now the caller's, or None."""
        deposed = epoch != self.zxid >> 32  # the claim committed under a later leader
        if deposed or self.time < self.due:  # self.time is the same on every replica
            return None
        self.due = self.time + PERIOD
        self.turns += 1
        return self.turns


async def main(id: int) -> None:
    voters = {1: "127.0.0.1:7001", 2: "127.0.0.1:7002", 3: "127.0.0.1:7003"}
    async with zabfast.Node(zabfast.Config(id, f"schedule/{id}", voters), Schedule()) as node:

        async def lead(epoch: int) -> None:
            while True:
                # Claiming first means that a crash can skip a turn but never repeat one.
                with suppress(zabfast.OutcomeUnknown):
                    if turn := await node.call(Schedule.claim, epoch):
                        # Send the epoch to whatever the job changes, so that it can refuse a
                        # paused node that wakes up late with a lower one.
                        print(f"turn {turn} in epoch {epoch}", flush=True)
                await asyncio.sleep(PERIOD)

        await node.while_leader(lead)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    asyncio.run(main(int(sys.argv[1])))
