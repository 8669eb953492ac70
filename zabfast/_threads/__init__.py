"""The workings of `BlockingNode`: a node's own thread, and the ways in and out of it."""
