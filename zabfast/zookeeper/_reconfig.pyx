"""The reconfig request. `zabfast members` changes an ensemble, so this only picks the error."""

import re

from zabfast.zookeeper._codes cimport BAD_ARGUMENTS, MARSHALLING_ERROR, RECONFIG_DISABLED
from zabfast.zookeeper._wire cimport Reader, copied, read_long, read_span, reader

cdef object SERVER = re.compile(
    rb"server\.\d+\s*=\s*(\[[^]]+]|[^\s:]+):\d+:\d+(:(participant|observer))?(;\S+)?", re.I
)


cdef int refuse_reconfig(Span body) except -1:
    cdef Reader source = reader(body)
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
