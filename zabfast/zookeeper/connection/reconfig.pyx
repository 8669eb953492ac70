"""The reconfig request. `zabfast members` changes an ensemble, so this only picks the error."""

import re

from zabfast.zookeeper.wire.codes cimport BAD_ARGUMENTS, MARSHALLING_ERROR, RECONFIG_DISABLED
from zabfast.zookeeper.wire.jute cimport Reader, Span, copied, read_long, read_span, reader, span

cdef object SERVER = re.compile(
    rb"server\.\d+\s*=\s*(\[[^]]+]|[^\s:]+):\d+:\d+(:(participant|observer))?(;\S+)?", re.I
)


def refuse_reconfig(bytes body):
    cdef Reader source = reader(span(body))
    joining = items(read_span(&source))
    leaving = items(read_span(&source))
    members = items(read_span(&source))
    read_long(&source)
    if source.failed:
        return MARSHALLING_ERROR
    if all(map(SERVER.fullmatch, joining + members)) and all(map(bytes.isdigit, leaving)):
        return RECONFIG_DISABLED
    return BAD_ARGUMENTS


cdef list items(Span text):
    return list(filter(None, map(bytes.strip, re.split(b"[,\n]", copied(text)))))
