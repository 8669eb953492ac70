"""Locks, elections, a registry and queues, for a cluster whose machine is a `Coordination`.

They use only zabfast's public API, so they also show how to write others.
"""

from zabfast.recipes._claims import Leader
from zabfast.recipes._coordination import Coordination
from zabfast.recipes._lock import Election, Hold, Lock, Lost
from zabfast.recipes._queue import Job, Queue
from zabfast.recipes._queues import QueueSize
from zabfast.recipes._registry import Registration, Registry

__all__ = [
    "Coordination",
    "Election",
    "Hold",
    "Job",
    "Leader",
    "Lock",
    "Lost",
    "Queue",
    "QueueSize",
    "Registration",
    "Registry",
]
