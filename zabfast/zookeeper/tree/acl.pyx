"""Access lists, and what they let the sender of a request do.

A write carries its sender's *credentials* through the log: a byte of flags, the packed IP address,
then a key for each identity. Every replica therefore judges it alike, whatever the connection has
authenticated as since and whatever that replica's own settings are.
"""

import re
from ipaddress import ip_network
from weakref import WeakValueDictionary

from zabfast.zookeeper.wire.jute import sized

cimport cython

from zabfast.zookeeper.wire.jute cimport (
    copied, read_byte, read_count, read_int, read_span, reader, same, span,
)

cdef enum:
    MAX_ACL_BYTES = 1024 * 1024

# These decide what an entry does, so they must not vary with a library's version.
cdef object KERBEROS_NAME = re.compile(rb"[^@]*+|[^/@]*+(/[^/@]*+)?@[^/@]*+")
cdef object DISTINGUISHED_NAME = re.compile(
    rb"""(?ixs) (?:
        \s*+ (?: (?:OID\.)? \d++ (?:\.\d++)++ | CN|C|L|ST|S|O|OU|T|IP|STREET|DC|UID|DNQ|DNQUALIFIER
            | SURNAME|GIVENNAME|INITIALS|GENERATION|EMAIL|EMAILADDRESS|SERIALNUMBER )
        \s*+ = \s*+ (?: " (?:[^"\\]|\\.)*+ " \s*+ | (?:[^,;+"<>\\]|\\.)*+ )
        (?: [,;+] (?!\Z) | \Z )
    )*+"""
)
cdef dict FLAG_FOR = {b"sasl": SASL, b"x509": X509}

cdef object by_wire = WeakValueDictionary()
cdef Acl open_acl = for_everyone(31)


@cython.final
cdef class Acl:
    """A valid access list. Immutable, and shared by all the znodes that have it."""

    def __init__(self, bytes wire):
        self.wire = wire
        self.entries = decode(span(wire))
        self.is_resolved = len(set(self.entries)) == len(self.entries)
        self.by_key = {}
        self.networks = {}  # by bits in an address and in a prefix, then by prefix
        for permissions, scheme, name in self.entries:
            if not is_valid_id(scheme, name):
                self.is_resolved = False
                # An imported tree may hold a name that ZooKeeper's parser took and ours does not.
                if scheme not in FLAG_FOR:
                    raise ValueError(f"an access list cannot name {scheme!r}:{name!r}")
            self.flags_needed |= FLAG_FOR.get(scheme, 0)
            if scheme == b"world":
                self.world |= permissions
            elif scheme == b"ip":
                self._add_network(permissions, network(name))
            else:
                # As in ZooKeeper, the SASL user "super" matches every sasl entry.
                for each in {name, b"super"} if scheme == b"sasl" else [name]:
                    key = key_of(scheme, each)
                    self.by_key[key] = self.by_key.get(key, 0) | permissions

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
            if self.by_key.get(copied(read_span(&source)), 0) & permissions:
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


def encode_credentials(flags, address, identities):
    keys = [key_of(scheme, name) for scheme, name in identities]
    return bytes([flags]) + sized(address, *keys)


cdef bytes key_of(bytes scheme, bytes name):
    """A digest is its own key. No digest starts with two colons, so other keys do."""
    return name if scheme == b"digest" else b"::" + scheme + b":" + name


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
    if known is not None and known.is_resolved:
        return None if known.flags_needed & ~flags_of(credentials) else known

    cdef list entries = [], ids
    cdef Py_ssize_t size = 0
    for permissions, scheme, name in dict.fromkeys(decode(wire)):
        if scheme == b"auth":
            ids = identities_of(credentials)
        elif FLAG_FOR.get(scheme, 0) & ~flags_of(credentials) or not is_valid_id(scheme, name):
            return None
        else:
            ids = [(scheme, name)]
        for each in ids:
            size += 12 + len(each[0]) + len(each[1])
            entries.append((permissions, *each))
        if not ids or size > MAX_ACL_BYTES:
            return None
    return interned(encode(entries)) if entries else None


cdef bint is_valid_id(bytes scheme, bytes name) except -1:
    if scheme == b"world":
        return name == b"anyone"
    if scheme == b"digest":
        return name.rstrip(b":").count(b":") == 1
    if scheme == b"sasl":
        return KERBEROS_NAME.fullmatch(name) is not None
    if scheme == b"x509":
        return DISTINGUISHED_NAME.fullmatch(name) is not None
    return scheme == b"ip" and network(name) is not None


cdef object network(bytes name):
    try:
        return ip_network(name.decode("ascii"), strict=False)
    except ValueError:
        return None


cdef list identities_of(Span credentials):
    cdef Reader source = reader(credentials)
    cdef list identities = []
    read_byte(&source)
    read_span(&source)
    while source.left:
        key = copied(read_span(&source))
        identities.append(key[2:].partition(b":")[::2] if key[:2] == b"::" else (b"digest", key))
    return identities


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
