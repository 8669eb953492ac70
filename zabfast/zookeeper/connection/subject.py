"""A certificate's subject as Java spells it, since x509 ACLs match it letter for letter."""

import re

from cryptography import x509

_KEYWORDS = {"CN", "L", "ST", "O", "OU", "C", "STREET", "DC", "UID"}
_SPECIAL = re.compile(r'[,=+<>#;"\\]|^[ \r]++|[ \r]++\Z')


def subject_of(certificate: bytes) -> str:
    """RFC 2253, as X500Principal.getName gives it. Raises ValueError if it cannot be read."""
    names = x509.load_der_x509_certificate(certificate).subject.rdns
    return ",".join("+".join(map(_attribute, name)) for name in reversed(names))


def _attribute(attribute: "x509.NameAttribute[str | bytes]") -> str:
    keyword, value = attribute.rfc4514_attribute_name, attribute.value
    if keyword in _KEYWORDS and isinstance(value, str):
        escaped = _SPECIAL.sub(lambda found: "".join("\\" + each for each in found[0]), value)
        return f"{keyword}=" + escaped.replace("\0", "\\00")
    # Any other, such as an email address, is given by number, with its value's DER in hex.
    der = x509.Name([attribute]).public_bytes()
    for _ in ("name", "set", "attribute"):
        der = der[2 + (der[1] & 0x7F if der[1] & 0x80 else 0) :]
    return f"{attribute.oid.dotted_string}=#{der[2 + der[1] :].hex()}"
