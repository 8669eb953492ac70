"""The server's log entries in words, for `zabfast dump`."""

from collections.abc import Callable
from ipaddress import ip_address
from typing import Any

from zabfast.zookeeper.wire.jute import Cursor
from zabfast.zookeeper.wire.text import session_text

Fields = dict[str, Any]

_MULTI = 14
_CREATE = "path data acl flags"
# By opcode: the name, and the fields of the body.
_REQUESTS = {
    -11: ("closeSession", ""),
    1: ("create", _CREATE),
    2: ("delete", "path version"),
    5: ("setData", "path data version"),
    7: ("setACL", "path acl version"),
    9: ("sync", "path"),
    13: ("check", "path version"),
    15: ("create2", _CREATE),
    19: ("createContainer", _CREATE),
    21: ("createTTL", _CREATE + " ttl"),
}


def describe(zxid: int, entry: bytes) -> Fields:
    """What was asked, under "op", and by whom. The log does not say whether it succeeded."""
    source, fields = Cursor(entry), dict[str, Any](op="malformed")
    try:
        if source.byte() == 1 and (read := _ENTRIES.get(source.byte())):
            read(source, fields)
            if fields["op"] == "createSession":
                fields["session"] = session_text(zxid)
    except (ValueError, KeyError):
        fields["op"] = "malformed"  # a client's bytes reach the log before they are checked
    return fields


def _request(source: Cursor, fields: Fields) -> None:
    fields["session"], _ = session_text(source.int64()), source.int64()
    credentials = Cursor(source.buffer() or b"")
    credentials.byte()
    fields["client"] = str(ip_address(credentials.buffer() or b""))
    if (opcode := source.int32()) != _MULTI:
        return fields.update(_operation(source, opcode))
    steps = []
    while not (header := (source.int32(), source.byte(), source.int32()))[1]:
        steps.append(_operation(source, header[0]))
    fields.update(op="multi", steps=steps)


def _operation(source: Cursor, opcode: int) -> Fields:
    name, layout = _REQUESTS[opcode]
    return {"op": name} | {field: _FIELDS[field](source) for field in layout.split()}


def _connect(source: Cursor, fields: Fields) -> None:
    *_, session = (source.int64() for _ in ("ticket", "applied", "seen", "session"))
    op = "resumeSession" if session else "createSession"
    fields.update(op=op, session=session_text(session), timeout=source.int32())


def _touch(source: Cursor, fields: Fields) -> None:
    sessions = []
    while source:
        session, _ = source.int64(), source.int64()
        sessions.append(session_text(session))
    fields.update(op="touch", sessions=sessions)


def _amend(source: Cursor, fields: Fields) -> None:
    fields.update(op="configure", base=source.int64(), servers=_text(source))


def _text(source: Cursor) -> str:
    return (source.buffer() or b"").decode(errors="backslashreplace")


def _acl(source: Cursor) -> list[str]:
    entries = ((source.int32(), _text(source), _text(source)) for _ in range(source.int32()))
    return [f"{scheme}:{id}:{_letters(permissions)}" for permissions, scheme, id in entries]


def _letters(permissions: int) -> str:
    """As zkCli shows them."""
    bits = {"c": 4, "d": 8, "r": 1, "w": 2, "a": 16}
    return "".join(letter for letter, bit in bits.items() if permissions & bit)


_FIELDS: dict[str, Callable[[Cursor], object]] = {
    "path": _text,
    "data": Cursor.buffer,
    "acl": _acl,
    "flags": Cursor.int32,
    "version": Cursor.int32,
    "ttl": Cursor.int64,
}
# By the kind of the entry, as in sessions/entries.pxd.
_ENTRIES: dict[int, Callable[[Cursor, Fields], None]] = {
    1: _request,
    2: _connect,
    3: _touch,
    4: lambda source, fields: fields.update(op="expire", session=session_text(source.int64())),
    5: lambda source, fields: fields.update(op="reap", path=_text(source)),
    6: lambda source, fields: fields.update(op="configure", servers=_text(source)),
    7: _amend,
}
