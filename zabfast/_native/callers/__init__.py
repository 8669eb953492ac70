"""A node's own calls: how they enter, wait, and get their results."""
