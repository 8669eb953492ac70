"""Zxids and frames: made from entries, read from a socket, and shown to users as batches."""
