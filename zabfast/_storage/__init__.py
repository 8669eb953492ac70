"""A node's durable state. docs/internals.md describes the files."""
