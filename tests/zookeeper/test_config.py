"""zoo.cfg and myid, as people write them."""

import ssl
from dataclasses import replace
from pathlib import Path

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from zabfast import Config, ConfigError, Tls
from zabfast.zookeeper import ServerConfig, load

ALONE = "dataDir=data\nclientPort=2181\n"
THREE = ALONE + "".join(f"server.{n}=127.0.0.1:288{n}:388{n}\n" for n in (1, 2, 3))
DOCKER = """dataDir=data
server.1=zoo1:2888:3888;2181
server.2=0.0.0.0:2888:3888;2181
server.3=zoo3:2888:3888;2181
"""
SECRET = "zabfast.secretFile=secret\n"
SECURE = "dataDir=data\nsecureClientPort=2281\nssl.keyStore.location=keys.pem\n"


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    Path("data/myid").write_text("2\n")
    Path("secret").write_text("open sesame\n")


@pytest.fixture
def certificate():
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    certificate = authority.issue_cert("127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path("keys.pem")
    return certificate


def read(text):
    Path("zoo.cfg").write_bytes(text.encode() if isinstance(text, str) else text)
    return load("zoo.cfg")


def test_the_least_file_is_the_default_server_on_every_interface():
    Path("data/myid").write_text("replace this text with the id")  # as Debian ships it
    config = read(ALONE)
    assert replace(config, members={}) == ServerConfig.single("data", ("", 2181))
    assert config.session_bounds == (6000, 60_000)


def test_with_no_file_a_server_stays_on_loopback():
    config = ServerConfig.single()
    assert config.client_address == ("127.0.0.1", 2181)
    assert config.node.voters == {1: "127.0.0.1:0"}


def test_every_setting_is_read(caplog):
    config = read(
        THREE
        + SECRET
        + """server.4=127.0.0.1:2884:3884:OBSERVER
        clientPortAddress=127.0.0.1
        tickTime=500
        minSessionTimeout=-1
        maxSessionTimeout=9000
        maxClientCnxns=0
        maxCnxns=7
        jute.maxbuffer=0x200000
        4lw.commands.whitelist=ruok, mntr
        readonlymode.enabled=TRUE
        zookeeper.extendedTypesEnabled=true
        znode.container.checkIntervalMs=250
        DigestAuthenticationProvider.superDigest=super:D/InIHSb7yEEbrWz8b9l71RjZJU=
        metricsProvider.className=org.apache.zookeeper.metrics.prometheus.PrometheusMetricsProvider
        metricsProvider.httpHost=::1
        quorumListenOnAllIPs=true
        zabfast.peerTimeout=2500
        zabfast.snapshotBytes=4096
        """
    )
    assert config == ServerConfig(
        Config(
            id=2,
            data_dir=Path("data"),
            voters={n: f"127.0.0.1:288{n}" for n in (1, 2, 3)},
            observers={4: "127.0.0.1:2884"},
            listen="0.0.0.0:2882",
            secret=b"open sesame",
            timeout=2.5,
            snapshot_bytes=4096,
        ),
        client_address=("127.0.0.1", 2181),
        metrics_address=("::1", 7000),
        tick_ms=500,
        max_session_ms=9000,
        container_check_ms=250,
        max_request_bytes=2 << 20,
        max_connections=7,
        max_connections_per_ip=0,
        four_letter_words={"ruok", "mntr"},
        read_only_mode=True,
        extended_types=True,
        super_digest="super:D/InIHSb7yEEbrWz8b9l71RjZJU=",
        members=config.members,
    )
    assert config.session_bounds == (1000, 9000)
    assert not caplog.records
    assert "sesame" not in repr(config) and "D/InIH" not in repr(config)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("=", " = ").replace("\n", " \t\n\n  ").encode(),
        lambda text: text.replace("=", ": ").encode(),
        lambda text: text.replace("=", " ").rstrip().encode(),
        lambda text: text.replace(":", "\\:").encode(),
        lambda text: text.replace(":3", ":\\\n    3").encode(),
        lambda text: text.replace(":", " : ").encode(),
        lambda text: f"# Zürich\n! too\nclientPort=1\n{text}".encode("latin-1"),
    ],
)
def test_spellings_of_one_file(saved):
    assert read(saved(THREE)) == read(THREE)


@pytest.mark.parametrize("myid", [b"2", b"2\r\n", b"\xef\xbb\xbf2\r\n", b" 02 \n", b"2\nnotes\n"])
def test_spellings_of_myid(myid):
    Path("data/myid").write_bytes(myid)
    assert read(THREE).node.id == 2


@pytest.mark.parametrize(
    ("lines", "ending", "address"),
    [
        ("", ";2181", ("", 2181)),
        ("", " ; [::1]:2181", ("::1", 2181)),
        ("", ":participant;localhost:2181", ("localhost", 2181)),
        ("clientPort=2181", ";127.0.0.1:2181", ("127.0.0.1", 2181)),
        ("clientPortAddress=127.0.0.1", ";0.0.0.0:2181", ("127.0.0.1", 2181)),
        ("clientPort=2181\nclientPortAddress=[::1]", "", ("::1", 2181)),
    ],
)
def test_the_client_address(lines, ending, address):
    config = read(
        f"dataDir=data\n{lines}\nserver.0=[::1]:2880:3880\nserver.2=[::1]:2882:3882{ending}"
    )
    assert config.client_address == address
    assert config.node.voters == {0: "[::1]:2880", 2: "[::1]:2882"}


def test_a_wildcard_in_the_servers_own_line_is_bound():
    config = read(DOCKER + SECRET)
    assert config.node.voters == {1: "zoo1:2888", 2: "0.0.0.0:2888", 3: "zoo3:2888"}


def test_a_server_that_stands_alone_needs_no_secret_and_exposes_no_peer_port():
    config = read("dataDir=data\nserver.7=zoo7:2888:3888;2181")
    assert config.standalone
    assert (config.node.id, config.node.voters) == (7, {7: "127.0.0.1:2888"})


def test_one_server_can_be_an_ensemble():
    config = read(ALONE + "server.2=localhost:2888:3888\nstandaloneEnabled=false")
    assert not config.standalone


def test_a_newcomer_joins_as_an_observer():
    assert read(THREE.replace("3882", "3882:observer") + "zabfast.join=true").node.join


def test_server_lines_can_be_in_a_dynamic_file():
    Path("dynamic").write_text(THREE.removeprefix(ALONE) + "version=100000000")
    assert read(ALONE + "dynamicConfigFile=dynamic") == read(THREE)


def test_unused_keys_are_named_in_one_line_without_their_values(caplog):
    read(ALONE + "initLimit=5\nquorum.auth.enableSasl=false\nssl.trustStore.password=hush\na\\nb=")
    (line,) = caplog.messages
    assert "['initLimit', 'quorum.auth.enableSasl', 'ssl.trustStore.password', 'a\\nb']" in line
    assert "hush" not in line


@pytest.mark.parametrize(
    ("lines", "allowed"),
    [
        ("", {"srvr"}),
        ("readonlymode.enabled=true", {"srvr", "isro"}),
        ("4lw.commands.whitelist=stat , ruok", {"srvr", "ruok"}),
        ("4lw.commands.whitelist=*", {"srvr", "isro", "ruok"}),
    ],
)
def test_the_whitelist(lines, allowed):
    assert set(filter(read(ALONE + lines).allows_word, ("srvr", "isro", "ruok"))) == allowed


@pytest.mark.parametrize(
    "line",
    [
        "authProvider.1=com.example.CustomProvider",
        "zookeeper.ssl.clientHostnameVerification=true",
        "ssl.context.supplier.class=com.example.Hsm",
        "ssl.aKeyOfSomeLaterRelease=strict",
        "metricsProvider.httpsPort=7443",
        "admin.forceHttps=true",
        "ensembleAuthName=production",
        "quorum.auth.enableSasl=True",
        "quorum.auth.serverRequireSasl=true",
        "DigestAuthenticationProvider.digestAlg=SHA3-256",
        "ssl.quorum.crl=true",
        "ssl.ciphersuites=TLS_AES_256_GCM_SHA384",
        "client.portUnification=true",
        "group.1=1:2:3",
        "weight.1=0",
        "oraclePath=/oracle",
    ],
)
def test_a_key_that_asks_for_what_is_lacking_refuses_the_start(line):
    key = line.removeprefix("zookeeper.").partition("=")[0]
    with pytest.raises(ConfigError, match=f"'{key}' asks for what zabfast does not support"):
        read(THREE + line)


@pytest.mark.parametrize("name", ["data/version-2/snapshot.0", "log/version-2/log.100000001"])
def test_zookeepers_own_data_refuses_the_start(name):
    Path(name).parent.mkdir(parents=True)
    assert read(ALONE + "dataLogDir=log").standalone
    Path(name).touch()
    with pytest.raises(ConfigError, match=f"'{name}' is ZooKeeper's own data"):
        read(ALONE + "dataLogDir=log")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clientPort=2181", "^zoo.cfg: dataDir is not set"),
        ("dataDir=data", "set clientPort or secureClientPort"),
        (ALONE + "clientPort=2181 # default", "clientPort is .* no comment after it"),
        (ALONE + 'dataDir="data"', "dataDir is .* no quotes"),
        (ALONE + "clientportaddress=::1", "write clientPortAddress, not 'clientportaddress'"),
        (ALONE + "clientPort=65536", "clientPort must be a whole number from 0 to 65535"),
        (ALONE + "clientPortAddress=localhost:2181", "without a port"),
        (ALONE + "sessionRequireClientSASLAuth=true", "by 'sasl', and none could"),
        (ALONE + "requireClientAuthScheme=sasl", "by 'sasl', and none could"),
        (ALONE + "enforce.auth.enabled=true", "needs a list in enforce.auth.schemes"),
        (ALONE + "enforce.auth.enabled=true\nenforce.auth.schemes=x509", "by 'x509', and none"),
        (ALONE + "enforcequota=true", "write enforceQuota"),
        (ALONE + "zabfast.peerTimeout=1", "zabfast.peerTimeout must be a whole number from 10 "),
        (THREE + "zabfast.join=true", "the line server.2 must say observer"),
        (ALONE + "tickTime=2s", "tickTime must be a whole number"),
        (ALONE + "tickTime=2000000000", "default to 2 and 20 ticks"),
        (ALONE + "maxSessionTimeout=10", r"minSessionTimeout \(6000 ms\)"),
        (ALONE + "jute.maxbuffer=20000000", "between 1 and 15728640 bytes"),
        (ALONE + "sslQuorum=yes", "sslQuorum must be false or true, not 'yes'"),
        (ALONE + "dataDir=C:\\users", "a backslash must be written twice"),
        (ALONE + "dataDir=a\\u0000", "dataDir is not a path"),
        (ALONE + "zabfast.secret=hush", "unknown key 'zabfast.secret'"),
        (ALONE + "zabfast.secretFile=absent", "zabfast.secretFile: .*No such file"),
        (ALONE + "zabfast.secretFile=/dev/null", "is empty"),
        (ALONE + "dynamicConfigFile=absent", "cannot read 'absent'"),
        (ALONE + "dynamicConfigFile=/dev/null", "has no server lines"),
        (THREE + "dynamicConfigFile=/dev/null", "not in both"),
        (THREE + "dataDir=absent", "cannot read 'absent/myid'.* It must hold the N"),
        (THREE.replace("server.2", "server.4"), "says 2, but there is no server.2 line"),
        (THREE + "server.x=a:1:2", "the id in 'server.x' must be a whole number"),
        (THREE + "server.01=a:1:2", "two lines are for server 1"),
        (THREE + "server.3=::1:2888:3888", "IPv6 address in brackets"),
        (THREE + "server.3=a:1:2|b:1:2", "with one host"),
        (THREE + "server.3=a:70000:2", "a port of server.3 must be"),
        (THREE + "server.3=127.0.0.1:2881:3883", "have one address"),
        (THREE + "server.3=0.0.0.0:2883:3883", "server.3 is at 0.0.0.0, which names no machine"),
        (THREE + "server.2=localhost:2882:3882;2182", "remove one of them"),
        (THREE + "clientPortAddress=::1\nserver.2=localhost:1:2;127.0.0.1:2181", "remove one"),
        (THREE + "quorumListenOnAllIPs=true", "zabfast.secretFile=FILE"),
        (DOCKER, "openssl rand .* zabfast.secretFile=FILE; or set sslQuorum=true"),
        (DOCKER + "sslQuorum=true", "TLS needs ssl.quorum.keyStore.location"),
    ],
)
def test_a_fault_is_named(text, message):
    with pytest.raises(ConfigError, match=message):
        read(text)


def test_a_missing_file_is_named():
    with pytest.raises(ConfigError, match="cannot read 'absent': No such file"):
        load("absent")


def test_tls_between_servers_stands_in_for_the_secret(certificate):
    stores = "ssl.quorum.keyStore.location=keys.pem\nssl.quorum.trustStore.location=ca.pem"
    config = read(f"{DOCKER}sslQuorum=true\n{stores}")
    assert config.node.tls == Tls(Path("keys.pem"), Path("keys.pem"), Path("ca.pem"))


def test_the_tls_port_demands_client_certificates_unless_told_otherwise(certificate):
    config = read(SECURE + "ssl.trustStore.location=ca.pem\nssl.enabledProtocols=TLSv1.3")
    assert (config.client_address, config.secure_address) == (None, ("", 2281))
    assert config.ssl_context.verify_mode == ssl.CERT_REQUIRED
    assert config.ssl_context.minimum_version == ssl.TLSVersion.TLSv1_3
    assert read(SECURE + "ssl.clientAuth=none").ssl_context.verify_mode == ssl.CERT_NONE
    with pytest.raises(ConfigError, match=r"or ssl\.clientAuth=none"):
        read(SECURE)


def test_an_encrypted_key_needs_its_password(certificate):
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    cipher = serialization.BestAvailableEncryption(b"open sesame")
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, cipher)
    Path("keys.pem").write_bytes(pem + certificate.cert_chain_pems[0].bytes())
    text = SECURE + "ssl.clientAuth=none\n"
    assert read(text + "ssl.keyStore.password=open sesame").ssl_context
    assert read(text + "ssl.keyStore.passwordPath=secret").ssl_context
    with pytest.raises(ConfigError, match=r"ssl\.keyStore\.password opens if encrypted"):
        read(text)


@pytest.mark.parametrize(
    ("lines", "versions"),
    [
        ("", ("TLSv1_2", "TLSv1_3")),
        ("ssl.protocol=TLSv1.3", ("TLSv1_3", "TLSv1_3")),
        ("ssl.protocol=TLSv1.3\nssl.enabledProtocols=TLSv1.2,TLSv1.3", ("TLSv1_2", "TLSv1_3")),
        ("ssl.enabledProtocols=TLSv1.1, TLSv1.2", ("TLSv1_2", "TLSv1_2")),
    ],
)
def test_tls_versions(certificate, lines, versions):
    context = read(f"{SECURE}ssl.clientAuth=none\n{lines}").ssl_context
    assert (context.minimum_version.name, context.maximum_version.name) == versions


@pytest.mark.parametrize(
    ("lines", "address"),
    [
        ("", None),
        ("admin.enableServer=true", ("", 8080)),
        ("admin.serverPort=9090\nadmin.serverAddress=::1", ("::1", 9090)),
        ("admin.serverPort=9090\nadmin.enableServer=false", None),
    ],
)
def test_the_admin_server_is_off_unless_asked_for(lines, address):
    assert read(ALONE + lines).admin_address == address


JAAS = ALONE + "java.security.auth.login.config=jaas.conf\n"
LOGINS = r"""/* Passwords; { of "all" } */
Client { org.apache.zookeeper.server.auth.DigestLoginModule required user_not="this"; };
Server {
    org.apache.zookeeper.server.auth.DigestLoginModule REQUIRED  // the only module
    user_ann="a//b;\"c\\"
    user_bob = plain
    "user_cy@example" = 'zoë\101'
    debug=true;
};
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_jaas_file_gives_the_sasl_users(encoding, newline):
    Path("jaas.conf").write_text(LOGINS, encoding, newline=newline)
    config = read(JAAS + "superUser=ann\nsessionRequireClientSASLAuth=true")
    assert config.sasl_users == {"ann": 'a//b;"c\\', "bob": "plain", "cy@example": "zoëA"}
    assert (config.sasl_super_users, config.required_schemes) == ({"ann"}, {"sasl"})
    assert "plain" not in repr(config)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Server { com.sun.security.auth.module.Krb5LoginModule required; };", "for Kerberos"),
        ('Other { M required user_a="hush"; };', "has no Server section"),
        ('/*\n*/Server {\n M required\n user_a="hush"\n};', "not a JAAS file from line 3 on"),
        ('Server { M required user_a="${hush}"; };', "names a JVM property"),
    ],
)
def test_a_fault_in_a_jaas_file_is_named_without_its_passwords(text, message):
    Path("jaas.conf").write_text(text)
    with pytest.raises(ConfigError, match=message) as raised:
        read(JAAS)
    assert "hush" not in str(raised.value)
