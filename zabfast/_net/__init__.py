"""Authenticated connections between nodes. What travels on them is not this package's concern."""
