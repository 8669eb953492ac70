"""ZooKeeper's encoding, its numbers and its rules for paths."""
