"""The workings of the blocking classes: a thread for the loop, and the ways in and out of it."""
