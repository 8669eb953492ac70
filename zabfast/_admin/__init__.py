"""What the `zabfast` command does to a running node, a data directory or a backup."""
