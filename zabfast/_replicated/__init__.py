"""The workings of `Replicated`: annotations become codecs, and log entries become method calls."""
