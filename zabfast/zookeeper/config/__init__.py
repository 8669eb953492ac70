"""A server's settings, and how they are read from ZooKeeper's files."""
