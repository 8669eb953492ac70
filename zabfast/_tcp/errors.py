"""Why a connection failed, in few words."""


def describe(error: BaseException) -> str:
    """A short cause, fit for a status line."""
    if isinstance(error, ConnectionRefusedError):
        return "connection refused"
    if isinstance(error, TimeoutError):
        return "timed out"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
