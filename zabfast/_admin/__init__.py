"""What the `zabfast` command does to a running node, a data directory or a backup."""

from zabfast._admin.server import serve

__all__ = ["serve"]
