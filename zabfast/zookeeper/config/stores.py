"""Key stores and trust stores, in PEM, PKCS12 or JKS, as the PEM files that OpenSSL reads."""

import os
import ssl
import tempfile
from collections.abc import Callable
from typing import TYPE_CHECKING

from zabfast import ConfigError
from zabfast.zookeeper.config.properties import Properties, read_text

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

_JKS_MAGICS = (b"\xfe\xed\xfe\xed", b"\xce\xce\xce\xce")  # the second is JCEKS


class _UnnamedFile(os.PathLike[str]):
    """A decrypted key must not lie in a directory. On Linux it never reaches a disk either."""

    def __init__(self, contents: bytes) -> None:
        if hasattr(os, "memfd_create"):
            self._descriptor = os.memfd_create("zabfast-store")
        else:
            self._descriptor, name = tempfile.mkstemp()
            os.unlink(name)
        os.write(self._descriptor, contents)

    def __fspath__(self) -> str:
        os.lseek(self._descriptor, 0, os.SEEK_SET)  # on macOS, readers share this offset
        return f"/dev/fd/{self._descriptor}"

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self._descriptor)


def pem_file(properties: Properties, store: str) -> os.PathLike[str]:
    """For a `store` such as ssl.keyStore: a file with its key, not encrypted, and certificates."""
    properties.text(f"{store}.type")  # the contents decide
    path = properties.path(f"{store}.location")
    if path is None:
        remedy = ", or ssl.clientAuth=none" if store == "ssl.trustStore" else ""
        raise ConfigError(f"TLS needs {store}.location, a PEM, PKCS12 or JKS file{remedy}")
    password = properties.verbatim(f"{store}.password")
    if password_path := properties.path(f"{store}.passwordPath"):
        password = read_text(password_path).rstrip("\n")
    try:
        contents = path.read_bytes()
        with_key = store.endswith("keyStore")
        if contents.startswith(_JKS_MAGICS):
            return _UnnamedFile(_from_jks(contents, password, with_key))
        if b"-----BEGIN " not in contents:
            return _UnnamedFile(_from_pkcs12(contents, password, with_key))
        if with_key and b"ENCRYPTED" in contents:
            return _UnnamedFile(_decrypted_pem(contents, password))
    except OSError as error:
        raise ConfigError(f"{store}.location: {error}") from None
    except ValueError as error:
        raise ConfigError(
            f"{store}.location {str(path)!r} must be a PEM, PKCS12 or JKS file, which"
            f" {store}.password opens if encrypted ({error})"
        ) from None
    return path


# The libraries are imported where they are needed, to spare other servers the memory and the time.


def _decrypted_pem(contents: bytes, password: str) -> bytes:
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    if not password:
        raise ValueError("there is no password")
    # OpenSSL takes the first key in a file, so the encrypted one can stay behind it.
    return _key_pem(load_pem_private_key(contents, os.fsencode(password))) + contents


def _from_pkcs12(contents: bytes, password: str, with_key: bool) -> bytes:
    from cryptography.hazmat.primitives.serialization import Encoding, pkcs12

    key, own, others = pkcs12.load_key_and_certificates(contents, os.fsencode(password) or None)
    chain = b"".join(each.public_bytes(Encoding.PEM) for each in [own, *others] if each)
    if not with_key:
        return chain
    if key is None:
        raise ValueError("it holds no private key")
    return _key_pem(key) + chain


def _from_jks(contents: bytes, password: str, with_key: bool) -> bytes:
    from cryptography.hazmat.primitives.serialization import load_der_private_key

    try:
        import jks  # type: ignore[import-untyped, import-not-found, unused-ignore]
    except ImportError:
        raise ValueError("JKS needs `pip install 'zabfast[jks]'`") from None
    try:
        store = jks.KeyStore.loads(contents, password)
        keys = list(store.private_keys.values())
        if not with_key:
            # Java trusts the certificates of a trust store's own keys too.
            trusted = [each.cert for each in store.certs.values()]
            return _certificates_pem(trusted + [each.cert_chain[0][1] for each in keys])
        if len(keys) != 1:
            raise ValueError(f"it holds {len(keys)} private keys, not one")
        key = load_der_private_key(keys[0].pkey_pkcs8, None)
        return _key_pem(key) + _certificates_pem([der for _, der in keys[0].cert_chain])
    except Exception as error:  # pyjks lets its parsers' errors through, of many types
        raise ValueError(error) from None


def _key_pem(key: "PrivateKeyTypes") -> bytes:
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def _certificates_pem(certificates: list[bytes]) -> bytes:
    return "".join(map(ssl.DER_cert_to_PEM_cert, certificates)).encode()
