"""Every error that zabfast raises. Those of a write tell the caller what happened to it."""


class ZabError(Exception):
    """The base of zabfast's errors."""


class NotCommitted(ZabError):
    """The write was not applied and never will be: too large, overloaded, refused or never sent."""


class Refused(NotCommitted):
    """The entry was logged, and every replica left it unapplied. Callers see `NotCommitted`."""


class OutcomeUnknown(ZabError):
    """The wait ended first. A write may still commit, at most once."""


class ResultLost(ZabError):
    """The write committed, but this node caught up by snapshot and never computed its result."""


class ApplyError(ZabError):
    """The write committed and `apply` raised. `__cause__` is that exception."""


class Stopped(ZabError):
    """The node is not running. The message says why."""


class Compacted(ZabError):
    """The entries asked for have left the log. Reading can resume with `after=error.oldest`."""

    def __init__(self, message: str, oldest: int = 0) -> None:
        super().__init__(message)
        self.oldest = oldest


class ConfigError(ZabError, ValueError):
    """A node cannot open with this configuration, port or directory."""


class DataDamaged(ZabError):
    """Stored data failed its checks. The message names the file and the offset."""


class ProtocolError(ZabError):
    """A peer or a command sent something invalid, or could not prove who it is."""


class OutOfDescriptors(OSError):
    """A file could not be opened just now. The node tries again, and no caller sees this."""
