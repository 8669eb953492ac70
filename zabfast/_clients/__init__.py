"""Clients: `desk`, `guest` and `lookups` are a member's side, and the rest is the client's."""
