"""The queue that the web examples share. Each member of its cluster runs:

ZABFAST_ID=1 ZABFAST_DATA_DIR=data/1 \\
ZABFAST_VOTERS=1=127.0.0.1:7001,2=127.0.0.1:7002,3=127.0.0.1:7003 zabfast run jobs:Jobs
"""

import os
from collections import deque

from zabfast import Replicated, command, query

ADDRESSES = os.environ.get("JOBS_CLUSTER", "127.0.0.1:7001,127.0.0.1:7002,127.0.0.1:7003")
SECRET = os.environ.get("JOBS_SECRET")  # the members' client_secret, if they have one


class Jobs(Replicated):
    waiting: deque[str] = deque()

    @command
    def put(self, job: str) -> int:
        self.waiting.append(job)
        return len(self.waiting)

    @command
    def take(self) -> str | None:
        return self.waiting.popleft() if self.waiting else None

    @query
    def size(self) -> int:
        return len(self.waiting)
