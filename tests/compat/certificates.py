"""The x509 identity that each server gives a client's certificate, over real TLS."""

import contextlib
import datetime
import ssl
from functools import partial

import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from support.ensemble import Ensemble, free_ports
from support.waiting import wait_for
from support.zkwire import Connection

SUBJECTS = (
    "CN=root",
    "CN=kafka,OU=Data platform,O=Zoë GmbH,L=Köln,ST=NRW,C=DE",
    r"CN=\ a\,b\=c#d\+e\;f\"g\\h\<i\>\ ",
    "CN=a+UID=b,DC=example,DC=org,STREET=1 Main St",
    "1.2.840.113549.1.9.1=ann@example.org,2.5.4.5=12345,2.5.4.12=Dr,CN=ann",
    "1.2.3.4=" + "long " * 60 + "name,CN=a",
)
NETTY = "buffer codec common handler resolver transport transport-native-epoll"
NETTY += " transport-native-unix-common"


def client_context(root, authority, subject):
    issuer = x509.load_pem_x509_certificate(authority.cert_pem.bytes()).subject
    key = serialization.load_pem_private_key(authority.private_key_pem.bytes(), None)
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    name = x509.Name.from_rfc4514_string(subject)
    builder = x509.CertificateBuilder(issuer, name, key.public_key(), 7, now - day, now + day)
    pem = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    (root / "client.pem").write_bytes(authority.private_key_pem.bytes() + pem)
    context = ssl.create_default_context(cafile=root / "ca.pem")
    context.load_cert_chain(root / "client.pem")
    return context


def identities(root, authority, server):
    (port,) = free_ports(1)
    settings = {
        "secureClientPort": port,
        "secureClientPortAddress": "127.0.0.1",
        "serverCnxnFactory": "org.apache.zookeeper.server.NettyServerCnxnFactory",
        "ssl.keyStore.location": root / "server.pem",
        "ssl.trustStore.location": root / "ca.pem",
        "X509AuthenticationProvider.superUser": SUBJECTS[0],
    }
    ensemble = Ensemble(root / f"tls-{server}", 1, server, settings)
    if server == "zookeeper":
        jars = "".join(f":/usr/share/java/netty-{name}.jar" for name in NETTY.split())
        ensemble.command[ensemble.command.index("-cp") + 1] += jars

    def attempt(context):
        with contextlib.suppress(ConnectionError):  # its secure port opens after the other
            return Connection(port, tls=context)

    with ensemble:
        for subject in SUBJECTS:
            context = client_context(root, authority, subject)
            with contextlib.closing(wait_for(partial(attempt, context), "TLS")) as client:
                (path,) = client.call("create", "/n", b"", [(31, "auth", "")], 2).values
                acl = client.call("getACL", path).values[0]
                again, first = (
                    client.call("setACL", path, acl, -1),
                    client.call("getACL", "/n" + "0" * 10),
                )
                yield sorted(client.call("whoAmI").values[0]), acl, again.error, first.error


def misnamed(root):
    """Print, and count, the certificates that the servers treat differently."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(root / "ca.pem")
    issued = authority.issue_cert("127.0.0.1")
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
    pkcs8 = key.private_bytes(  # the only form that ZooKeeper reads
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (root / "server.pem").write_bytes(pkcs8 + issued.cert_chain_pems[0].bytes())
    theirs, ours = (list(identities(root, authority, each)) for each in ("zookeeper", "zabfast"))
    wrong = [pair for pair in zip(theirs, ours, strict=True) if pair[0] != pair[1]]
    print(f"{len(SUBJECTS) - len(wrong)} of {len(SUBJECTS)} certificates were named alike", *wrong)
    return len(wrong)
