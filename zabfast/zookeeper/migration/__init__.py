"""Taking over from ZooKeeper: reading its data files, and comparing two servers' trees."""
