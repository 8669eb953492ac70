"""The keys of a zoo.cfg that bear on safety: those that zabfast honours, and those it refuses."""

import re
import ssl
from typing import Any

from zabfast import ConfigError, Tls
from zabfast.zookeeper.config import jaas
from zabfast.zookeeper.config.properties import Properties
from zabfast.zookeeper.config.stores import pem_file

# A server that ignored one of these would be less safe than its operator believes.
# Each row: the keys, the values that ask for nothing more than zabfast does, and what is lacking.
# The first row that matches a key decides.
_ANY = ".*"
_LACKING = (
    (r"authProvider\..*", r".*\.(Digest|IP|SASL|X509)AuthenticationProvider", "custom providers"),
    (r"ssl\.authProvider", "x509", "custom providers"),
    (r"quorum\.auth\.(enable|learnerRequire|serverRequire)Sasl", "false", "SASL between servers"),
    (r"ensembleAuthName", "", "the ensemble scheme"),
    (r"DigestAuthenticationProvider\.digestAlg", "SHA-?1", "digests other than SHA-1"),
    (r"DigestAuthenticationProvider\.enabled", "true", "turning the digest scheme off"),
    (r"fips-mode", "false", "FIPS mode"),
    (r"(client\.)?portUnification", "false", "TLS and plain text on one port"),
    (r"admin\.(portUnification|forceHttps|needClientAuth)", "false", "TLS on the AdminServer"),
    (r"metricsProvider\.(httpsPort|ssl\..*)", "false", "TLS for metrics"),
    (r"audit\.enable", "false", "audit logs"),
    (r"(group|weight)\..*", "", "weighted or hierarchical quorums"),
    (r"oraclePath", "", "oracle quorums"),
    (r"ssl\.(quorum\.)?(crl|ocsp)", "false", "certificate revocation checks"),
    (r"ssl\.(quorum\.)?ciphersuites", "", "choosing cipher suites"),
    (r"ssl\.clientHostnameVerification", "false", "checking the host name of a client"),
    # Between servers TLS is always mutual and 1.3, and both ends' names are always checked.
    (r"ssl\.quorum\.clientHostnameVerification", _ANY, ""),
    (r"ssl\.(quorum\.)?((key|trust)Store\.(location|type|password(Path)?)|clientAuth)", _ANY, ""),
    (r"ssl\.(quorum\.)?(protocol|enabledProtocols|sslProvider|hostnameVerification)", _ANY, ""),
    (r"ssl\.(quorum\.)?handshakeDetectionTimeoutMillis", _ANY, ""),
    (r"ssl\..*", "", "this TLS setting"),
)
_CLIENT_AUTH = {"need": ssl.CERT_REQUIRED, "want": ssl.CERT_OPTIONAL, "none": ssl.CERT_NONE}
_TLS_VERSIONS = {"TLSv1.2": ssl.TLSVersion.TLSv1_2, "TLSv1.3": ssl.TLSVersion.TLSv1_3}
_PROVIDERS = {"SASLAuthenticationProvider": "sasl", "X509AuthenticationProvider": "x509"}


def refuse_what_is_lacking(properties: Properties) -> None:
    for key, value in properties.left.items():
        rows = (row for row in _LACKING if re.fullmatch(row[0], key, re.I))
        _, harmless, feature = next(rows, (key, _ANY, ""))
        if value and not re.fullmatch(harmless, value, re.I | re.S):
            raise ConfigError(
                f"{key!r} asks for what zabfast does not support: {feature}."
                " Remove the key to run without it"
            )


def identity_settings(properties: Properties) -> dict[str, Any]:
    """The fields of ServerConfig that say who clients can be, and who they must be."""
    users = {}
    if path := properties.path("java.security.auth.login.config"):
        users = jaas.read_users(path, properties.text("sasl.serverconfig", "Server"))
    super_password = properties.verbatim("SASLAuthenticationProvider.superPassword")
    if super_password and "super" in users:
        users["super"] = super_password
    providers = {name.rpartition(".")[2] for name in properties.prefixed("authProvider.").values()}
    return {
        "super_digest": properties.text("DigestAuthenticationProvider.superDigest") or None,
        "sasl_users": users,
        "sasl_super_users": set(filter(None, properties.prefixed("superUser").values())),
        "allow_sasl_failures": properties.flag("allowSaslFailedClients"),
        "x509_super_user": properties.text("X509AuthenticationProvider.superUser") or None,
        "extra_schemes": {_PROVIDERS[name] for name in providers & _PROVIDERS.keys()},
        "required_schemes": _required_schemes(properties),
    }


def _required_schemes(properties: Properties) -> set[str]:
    enforced, schemes = (
        properties.flag("enforce.auth.enabled"),
        properties.words("enforce.auth.schemes"),
    )
    # ZooKeeper has no requireClientAuthScheme, but many guides and files rely on it all the same.
    named = properties.words("requireClientAuthScheme")
    if properties.flag("sessionRequireClientSASLAuth"):
        return {"sasl"}
    if enforced and not schemes:
        raise ConfigError("enforce.auth.enabled needs a list in enforce.auth.schemes")
    return set(schemes if enforced else named)


def peer_secret(properties: Properties, key: str) -> bytes | None:
    path = properties.path(key)
    if path is None:
        return None
    try:
        secret = path.read_bytes().strip()
    except OSError as error:
        raise ConfigError(f"{key}: {error}") from None
    if not secret:
        raise ConfigError(f"{key} {str(path)!r} is empty")
    return secret


def peer_tls(properties: Properties) -> Tls | None:
    admins = properties.words("zabfast.adminNames")
    if not properties.flag("sslQuorum"):
        return None
    allowed = properties.words("ssl.quorum.enabledProtocols")
    if allowed and "TLSv1.3" not in allowed:
        raise ConfigError(
            "servers speak only TLSv1.3 to each other: see ssl.quorum.enabledProtocols"
        )
    keys = pem_file(properties, "ssl.quorum.keyStore")
    return Tls(cert=keys, key=keys, ca=pem_file(properties, "ssl.quorum.trustStore"), admins=admins)


def client_context(properties: Properties) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = _CLIENT_AUTH[properties.choice("ssl.clientAuth", *_CLIENT_AUTH)]
    context.minimum_version, context.maximum_version = _tls_versions(properties)
    store = "ssl.keyStore"
    try:
        # Given a password, even an empty one, OpenSSL never prompts on the terminal.
        context.load_cert_chain(pem_file(properties, store), password="")
        if context.verify_mode != ssl.CERT_NONE:
            store = "ssl.trustStore"
            context.load_verify_locations(pem_file(properties, store))
    except ssl.SSLError as error:
        wanted = "a certificate chain and its key"
        if store == "ssl.trustStore":
            wanted = "the certificates that sign clients' certificates"
        raise ConfigError(f"{store}.location must hold {wanted} ({error})") from None
    return context


def _tls_versions(properties: Properties) -> tuple[ssl.TLSVersion, ssl.TLSVersion]:
    """The least and the greatest. As in ZooKeeper, ssl.protocol counts only without a list."""
    protocol = properties.choice("ssl.protocol", "tls", "tlsv1.2", "tlsv1.3")
    names = properties.words("ssl.enabledProtocols")
    if not names:
        names = ["TLSv1.3"] if protocol == "tlsv1.3" else [*_TLS_VERSIONS]
    versions = [_TLS_VERSIONS[name] for name in names if name in _TLS_VERSIONS]
    if not versions:
        raise ConfigError(f"ssl.enabledProtocols must name TLSv1.2 or TLSv1.3, not only {names}")
    return min(versions), max(versions)
