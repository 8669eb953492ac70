"""How sessions and clients' bytes appear in logs and reports."""


def session_text(session: int) -> str:
    return f"{session % 2**64:#x}"  # unsigned, as ZooKeeper prints it


def printable(data: bytes) -> str:
    """A client can send any bytes at all, so whatever a terminal would act on is escaped."""
    text = data.decode(errors="backslashreplace")
    return text if text.isprintable() else repr(text)
