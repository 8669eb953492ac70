"""Joins the protocol, storage and the network to an event loop and a state machine."""
