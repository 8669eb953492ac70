"""This server's own clients. Nothing here is replicated."""
