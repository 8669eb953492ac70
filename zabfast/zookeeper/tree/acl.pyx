"""Access lists, and what they let the sender of a request do.

A write carries its sender's *credentials* through the log: a byte of flags, the packed IP address,
then the digest identities. Every replica therefore judges it alike, whatever the connection has
authenticated as since and whatever that replica's own settings are.
"""

from ipaddress import ip_network
from weakref import WeakValueDictionary

from zabfast.zookeeper.wire.jute import sized

cimport cython

from zabfast.zookeeper.wire.jute cimport (
    copied, read_byte, read_count, read_int, read_span, reader, same, span,
)

cdef enum:  # the flags in credentials
    SUPER = 1
    TTL = 2

cdef enum:
    MAX_ACL_BYTES = 1024 * 1024

cdef object by_wire = WeakValueDictionary()
cdef Acl open_acl = for_everyone(31)


@cython.final
cdef class Acl:
    """A valid access list. Immutable, and shared by all the znodes that have it."""

    def __init__(self, bytes wire):
        self.wire = wire
        self.entries = decode(span(wire))
        self.repeats = len(set(self.entries)) < len(self.entries)
        self.digests = {}
        self.networks = {}  # by bits in an address and in a prefix, then by prefix
        for permissions, scheme, name in self.entries:
            if not is_known(scheme, name):
                raise ValueError(f"an access list cannot name {scheme!r}:{name!r}")
            if scheme == b"world":
                self.world |= permissions
            elif scheme == b"digest":
                self.digests[name] = self.digests.get(name, 0) | permissions
            else:
                self._add_network(permissions, network(name))

    cdef int _add_network(self, permissions, addresses) except -1:
        size, bits = addresses.max_prefixlen, addresses.prefixlen
        prefix = int(addresses.network_address) >> size - bits
        granted = self.networks.setdefault((size, bits), {})
        granted[prefix] = granted.get(prefix, 0) | permissions
        return 0

    cdef bint grants(self, int32_t permissions, Span credentials) except -1:
        cdef Reader source = reader(credentials)
        if read_byte(&source) & SUPER:
            return True
        cdef Span address = read_span(&source)
        while source.left:
            if self.digests.get(copied(read_span(&source)), 0) & permissions:
                return True
        number = int.from_bytes(copied(address))
        for (size, bits), granted in self.networks.items():
            if size == 8 * address.size and granted.get(number >> size - bits, 0) & permissions:
                return True
        return False

    cdef bytes without_hashes(self):
        return encode([
            (permissions, scheme, name.partition(b":")[0] + b":x" if scheme == b"digest" else name)
            for permissions, scheme, name in self.entries
        ])


def encode_credentials(bint is_super, bint ttl, address, digests):
    return bytes([SUPER * is_super | TTL * ttl]) + sized(address, *digests)


cdef bint may_use_ttl(Span credentials) noexcept:
    cdef Reader source = reader(credentials)
    return read_byte(&source) & TTL != 0


cdef Span read_acl(Reader* source) noexcept:
    """Step over an access list, and give its bytes."""
    cdef Reader before = source[0]
    for _ in range(read_count(source)):
        read_int(source)
        read_span(source)
        read_span(source)
    return Span(before.at, source.at - before.at)


cdef Acl interned(bytes wire):
    acl = by_wire.get(wire)
    if acl is None:
        acl = by_wire[wire] = Acl(wire)
    return acl


cdef Acl for_everyone(int32_t permissions):
    return interned(encode([(permissions, b"world", b"anyone")]))


cdef Acl resolve(Span wire, Span credentials):
    """The list that a request asks for, with `auth` spelled out. None if it is invalid."""
    if same(wire, span(open_acl.wire)):
        return open_acl
    # Replicas differ in what they have interned, so this shortcut must agree with the code below.
    cdef Acl known = by_wire.get(copied(wire))
    if known is not None and not known.repeats:
        return known

    cdef list entries = [], names
    cdef Py_ssize_t size = 0
    for permissions, scheme, name in dict.fromkeys(decode(wire)):
        if scheme == b"auth":
            scheme, names = b"digest", digests_of(credentials)
        else:
            names = [name] if is_known(scheme, name) else []
        size += sum(map(len, names)) + len(names) * (12 + len(scheme))
        if not names or size > MAX_ACL_BYTES:
            return None
        entries += [(permissions, scheme, each) for each in names]
    return interned(encode(entries)) if entries else None


cdef bint is_known(bytes scheme, bytes name) except -1:
    if scheme == b"world":
        return name == b"anyone"
    if scheme == b"digest":
        return name.rstrip(b":").count(b":") == 1
    return scheme == b"ip" and network(name) is not None


cdef object network(bytes name):
    try:
        return ip_network(name.decode("ascii"), strict=False)
    except ValueError:
        return None


cdef list digests_of(Span credentials):
    cdef Reader source = reader(credentials)
    cdef list digests = []
    read_byte(&source)
    read_span(&source)
    while source.left:
        digests.append(copied(read_span(&source)))
    return digests


cdef list decode(Span wire):
    cdef Reader source = reader(wire)
    cdef list entries = []
    cdef Span name
    for _ in range(read_count(&source)):
        permissions = read_int(&source)
        scheme = copied(read_span(&source))
        name = read_span(&source)
        # ZooKeeper takes a null id and an empty one for two `auth` entries, not for a repeat.
        is_null = scheme == b"auth" and not name.start
        entries.append((permissions, scheme, None if is_null else copied(name)))
    return entries


cdef bytes encode(list entries):
    rows = [bits.to_bytes(4, "big", signed=True) + sized(*id) for bits, *id in entries]
    return len(rows).to_bytes(4, "big") + b"".join(rows)
