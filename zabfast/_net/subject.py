"""The names that a certificate bears.

`cryptography.x509` refuses a whole certificate over a fault that OpenSSL lets pass, such as a
default that is spelt out. So only the parts that hold names are decoded, as RFC 5280 lays them out.
"""

import ipaddress
from typing import Annotated

from cryptography.hazmat import asn1
from cryptography.x509.oid import ExtensionOID, NameOID, ObjectIdentifier

from zabfast._tcp.names import is_ip
from zabfast.errors import ProtocolError

_EMAIL, _DNS, _URI, _IP, _BMP_STRING = b"\x81", b"\x82", b"\x86", b"\x87", b"\x1e"  # tags


@asn1.sequence
class _Attribute:
    kind: ObjectIdentifier
    value: asn1.TLV


@asn1.sequence
class _Extension:
    kind: ObjectIdentifier
    critical: bool | None
    value: bytes


@asn1.sequence
class _Contents:
    version: Annotated[int | None, asn1.Explicit(0)]
    serial: asn1.TLV
    algorithm: asn1.TLV
    issuer: asn1.TLV
    validity: asn1.TLV
    subject: list[asn1.SetOf[_Attribute]]
    key: asn1.TLV
    issuer_id: Annotated[asn1.BitString | None, asn1.Implicit(1)]
    subject_id: Annotated[asn1.BitString | None, asn1.Implicit(2)]
    extensions: Annotated[list[_Extension] | None, asn1.Explicit(3)]


@asn1.sequence
class _Certificate:
    contents: _Contents
    algorithm: asn1.TLV
    signature: asn1.TLV


def names_in(der: bytes) -> list[str]:
    """Its alternative names. The common name counts too, if none of those is a DNS name."""
    try:
        contents = asn1.decode_der(_Certificate, der).contents
        names = [
            name
            for each in contents.extensions or ()
            if each.kind == ExtensionOID.SUBJECT_ALTERNATIVE_NAME
            for name in asn1.decode_der(list[asn1.TLV], each.value)
            if name.tag_bytes in (_EMAIL, _DNS, _URI, _IP)
        ]
        if not any(name.tag_bytes == _DNS for name in names):
            attributes = (each for part in contents.subject for each in part.as_list())
            names += [each.value for each in attributes if each.kind == NameOID.COMMON_NAME]
        return [canonical(_text(name)) for name in names]
    except ValueError as error:
        raise ProtocolError(f"a certificate is malformed: {error}") from None


def canonical(name: str) -> str:
    name = name.strip().removesuffix(".").lower()
    return str(ipaddress.ip_address(name)) if is_ip(name) else name


def covers(names: list[str], host: str) -> bool:
    host = canonical(host)
    return host in names or (not is_ip(host) and f"*.{host.partition('.')[2]}" in names)


def _text(name: asn1.TLV) -> str:
    data = bytes(name.data)
    if name.tag_bytes == _IP:
        return str(ipaddress.ip_address(data))
    return data.decode("utf-16-be" if name.tag_bytes == _BMP_STRING else "utf-8", "replace")
