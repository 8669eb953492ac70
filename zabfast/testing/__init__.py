"""Test a state machine on a simulated cluster: real nodes, with a fake clock, network and disks."""

from zabfast.testing._audit import Divergence
from zabfast.testing._cluster import Cluster

__all__ = ["Cluster", "Divergence"]
