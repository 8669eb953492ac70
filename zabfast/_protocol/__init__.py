"""Zab, with no I/O, clock or randomness of its own. docs/internals.md gives the reasoning."""
