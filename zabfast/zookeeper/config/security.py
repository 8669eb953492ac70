"""The keys of a zoo.cfg that bear on safety: those that zabfast honours, and those it refuses."""

import re
import ssl
from pathlib import Path

from zabfast import ConfigError, Tls
from zabfast.zookeeper.config.properties import Properties, read_text

# A server that ignored one of these would be less safe than its operator believes.
# Each row: the keys, the values that ask for nothing more than zabfast does, and what is lacking.
_LACKING = (
    (r"authProvider\..*", r".*\.(Digest|IP)AuthenticationProvider", "SASL or custom providers"),
    (r"requireClientAuthScheme|sessionRequireClientSASLAuth", "false", "SASL"),
    (r"quorum\.auth\.(enable|learnerRequire|serverRequire)Sasl", "false", "SASL"),
    (r"enforce\.auth\.enabled", "false", "enforced authentication"),
    (r"DigestAuthenticationProvider\.digestAlg", "SHA-?1", "digests other than SHA-1"),
    (r"DigestAuthenticationProvider\.enabled", "true", "turning the digest scheme off"),
    (r"ssl\.authProvider|X509AuthenticationProvider\.superUser", "", "the x509 scheme"),
    (r"ssl\.(quorum\.)?(crl|ocsp)", "false", "certificate revocation checks"),
    (r"ssl\.(quorum\.)?ciphersuites", "", "choosing cipher suites"),
    (r"ssl\.quorum\.keyStore\.password(Path)?", "", "an encrypted key between servers"),
    (r"(client\.)?portUnification", "false", "TLS and plain text on one port"),
    (r"audit\.enable", "false", "audit logs"),
    (r"enforceQuota", "false", "quotas"),
    (r"(group|weight)\..*", "", "weighted or hierarchical quorums"),
    (r"oraclePath", "", "oracle quorums"),
)
_CLIENT_AUTH = {"need": ssl.CERT_REQUIRED, "want": ssl.CERT_OPTIONAL, "none": ssl.CERT_NONE}


def refuse_what_is_lacking(properties: Properties) -> None:
    for key, value in properties.left.items():
        for keys, harmless, feature in _LACKING:
            if value and re.fullmatch(keys, key, re.I) and not re.fullmatch(harmless, value, re.I):
                raise ConfigError(
                    f"{key!r} asks for what zabfast does not support: {feature}."
                    " Remove the key to run without it"
                )


def peer_secret(properties: Properties) -> bytes | None:
    path = properties.path("zabfast.secretFile")
    if path is None:
        return None
    try:
        secret = path.read_bytes().strip()
    except OSError as error:
        raise ConfigError(f"zabfast.secretFile: {error}") from None
    if not secret:
        raise ConfigError(f"zabfast.secretFile {str(path)!r} is empty")
    return secret


def peer_tls(properties: Properties) -> Tls | None:
    if not properties.flag("sslQuorum"):
        return None
    keys = _pem(properties, "ssl.quorum.keyStore")
    return Tls(cert=keys, key=keys, ca=_pem(properties, "ssl.quorum.trustStore"))


def client_context(properties: Properties) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = _CLIENT_AUTH[properties.choice("ssl.clientAuth", *_CLIENT_AUTH)]
    if properties.words("ssl.enabledProtocols") == ["TLSv1.3"]:
        context.minimum_version = ssl.TLSVersion.TLSv1_3
    password = properties.verbatim("ssl.keyStore.password")
    if password_path := properties.path("ssl.keyStore.passwordPath"):
        password = read_text(password_path).rstrip("\n")
    store = "ssl.keyStore"
    try:
        # Given a password, even an empty one, OpenSSL never prompts on the terminal.
        context.load_cert_chain(_pem(properties, store), password=password)
        if context.verify_mode != ssl.CERT_NONE:
            store = "ssl.trustStore"
            context.load_verify_locations(_pem(properties, store))
    except ssl.SSLError as error:
        wanted = "a certificate chain and its key, which ssl.keyStore.password opens if encrypted"
        if store == "ssl.trustStore":
            wanted = "the certificates that sign clients' certificates"
        raise ConfigError(f"{store}.location must hold {wanted} ({error})") from None
    return context


def _pem(properties: Properties, store: str) -> Path:
    properties.text(f"{store}.type")  # the contents decide
    path = properties.path(f"{store}.location")
    if path is None:
        remedy = ", or ssl.clientAuth=none" if store == "ssl.trustStore" else ""
        raise ConfigError(f"TLS needs {store}.location, a PEM file{remedy}")
    if "-----BEGIN " not in read_text(path):
        raise ConfigError(
            f"{store}.location {str(path)!r} is not a PEM file. Convert PKCS12 with"
            " `openssl pkcs12 -nodes`, and JKS to PKCS12 first with `keytool -importkeystore`"
        )
    return path
