"""Which certificates each end takes, and what it says of the others."""

import datetime
import shutil
import ssl
import subprocess
from contextlib import suppress

import pytest
import trustme
from cryptography.hazmat.primitives import serialization as formats
from support.operations import Authority

from zabfast import ConfigError, ProtocolError, Tls
from zabfast._net.certificates import CertificateFiles
from zabfast._net.channel import Channel
from zabfast._net.subject import covers, names_in

CA = trustme.CA()


def files(directory, leaf):
    CA.cert_pem.write_to_path(directory / "ca.pem")
    leaf.private_key_and_cert_chain_pem.write_to_path(directory / "own.pem")
    return Tls(directory / "own.pem", directory / "own.pem", directory / "ca.pem")


def standard(tls, protocol=ssl.PROTOCOL_TLS_CLIENT):
    context = ssl.SSLContext(protocol)
    context.check_hostname = False
    context.load_verify_locations(tls.ca)
    context.load_cert_chain(tls.cert, tls.key)
    return context


def shake_hands(context, other, host=None):
    """With Python's own `ssl` at the other end."""
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    far = other.wrap_bio(incoming, outgoing, *((True,) if host else (False, "127.0.0.1")))
    channel = Channel(incoming.write)
    for _ in channel.start_tls(context, host):
        with suppress(ssl.SSLWantReadError):
            far.do_handshake()
        data = outgoing.read()
        assert data
        channel.space()[: len(data)] = data
        channel.filled(len(data))
    return channel.tls


def dial(tls, host):
    context = CertificateFiles(tls).current().dialling
    return shake_hands(context, standard(tls, ssl.PROTOCOL_TLS_SERVER), host)


def answer(tls, dialler):
    return shake_hands(CertificateFiles(tls).current().listening, dialler)


@pytest.mark.parametrize(
    ("name", "host", "expected"),
    [
        ("N1.example", "n1.example", True),
        ("n1.example", "n2.example", False),
        ("*.zk.example", "n1.zk.example", True),
        ("*.zk.example", "a.n1.zk.example", False),
        ("*.0.0.1", "10.0.0.1", False),
        ("app.example", "common.example", False),
        ("10.0.0.1", "common.example", True),
        ("10.0.0.1", "other.example", False),
        ("10.0.0.1", "10.0.0.1", True),
        ("10.0.0.1", "10.0.0.2", False),
        ("0:0:0:0:0:0:0:1", "::1", True),
    ],
)
def test_which_hosts_a_certificate_names(tmp_path, name, host, expected):
    tls = files(tmp_path, leaf := CA.issue_cert(name, common_name="common.example"))
    der = ssl.PEM_cert_to_DER_cert(leaf.cert_chain_pems[0].bytes().decode())
    assert covers(names_in(der), f"{host}.".upper()) == expected
    if expected:
        assert dial(tls, host).certificate() == der
    else:
        with pytest.raises(ProtocolError, match=f"not accepted: it is not valid for '{host}'"):
            dial(tls, host)


def test_an_expired_certificate_is_refused(tmp_path):
    tls = files(tmp_path, CA.issue_cert("n1.example", not_after=datetime.datetime(2020, 1, 1)))
    with pytest.raises(ProtocolError, match="certificate has expired"):
        dial(tls, "n1.example")


def test_a_dialler_needs_a_certificate_and_tls_1_3(tmp_path):
    tls = files(tmp_path, CA.issue_cert("127.0.0.1"))
    dialler = standard(tls)
    assert len(answer(tls, dialler).verified_chain()) == 2
    with pytest.raises(ProtocolError, match="did not return a certificate"):
        answer(tls, ssl.create_default_context(cafile=tls.ca))
    dialler.maximum_version = ssl.TLSVersion.TLSv1_2
    with pytest.raises(ProtocolError, match="unsupported protocol"):
        answer(tls, dialler)


needs_openssl = pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl command")


def make(stem, options, ca=None):
    cert, key = f"{stem}.crt", f"{stem}.key"
    signer = ["-CA", ca.cert, "-CAkey", ca.key] if ca else []
    command = ["openssl", "req", "-x509", "-nodes", "-out", cert, "-keyout", key, *signer]
    subprocess.run([*command, *options.split()], check=True, capture_output=True)
    return Tls(cert, key, ca.cert if ca else cert)


@needs_openssl
@pytest.mark.parametrize(
    "options",
    [
        "-newkey rsa:2048 -set_serial 0",
        "-newkey rsa-pss -pkeyopt rsa_keygen_bits:2048 -set_serial -5",
        "-newkey ed25519 -subj /C=US/O=a+OU=b/CN=zk_1/emailAddress=ops@example.com",
        "-newkey ed25519 -addext basicConstraints=DER:30:03:01:01:00",
        "-newkey ed25519 -subj /CN=other -addext subjectAltName=DNS:zk_1,otherName:1.2.3;UTF8:x",
    ],
)
def test_certificates_as_people_make_them_are_taken(tmp_path, options):
    tls = make(tmp_path / "own", f"-subj /CN=zk_1 {options}")
    assert dial(tls, "zk_1")
    assert names_in(answer(tls, standard(tls)).certificate()) == ["zk_1"]


def test_an_administrator_may_be_named_by_email(tmp_path):
    tls = files(tmp_path, CA.issue_cert("Ops@example.com"))
    assert names_in(answer(tls, standard(tls)).certificate()) == ["ops@example.com"]


@needs_openssl
def test_a_common_name_is_held_to_the_constraints_of_its_ca(tmp_path):
    limit = "-addext nameConstraints=critical,permitted;DNS:ours.example"
    ca = make(tmp_path / "ca", f"-newkey ed25519 -subj /CN=ca {limit}")
    ours, theirs = (
        make(tmp_path / name, f"-newkey ed25519 -subj /CN=n1.{name}.example", ca)
        for name in ("ours", "theirs")
    )
    assert answer(ours, standard(ours))
    with pytest.raises(ProtocolError, match="permitted subtree violation"):
        answer(ours, standard(theirs))


@needs_openssl
def test_a_weak_key_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="key too small"):
        CertificateFiles(make(tmp_path / "own", "-newkey rsa:1024 -subj /CN=n"))


def test_a_key_that_cannot_serve_is_refused_with_the_cause(tmp_path):
    ca = Authority(tmp_path / "ca")
    tls, other = ca.issue("one.test"), ca.issue("two.test")
    with pytest.raises(ConfigError, match="key values mismatch"):
        CertificateFiles(Tls(tls.cert, other.key, tls.ca))
    with open(tls.key, "rb") as file:
        key = formats.load_pem_private_key(file.read(), None)
    for layout in formats.PrivateFormat.PKCS8, formats.PrivateFormat.TraditionalOpenSSL:
        locked = key.private_bytes(
            formats.Encoding.PEM, layout, formats.BestAvailableEncryption(b"x")
        )
        (tmp_path / "locked.pem").write_bytes(locked)
        with pytest.raises(ConfigError, match="the key is encrypted"):
            CertificateFiles(Tls(tls.cert, tmp_path / "locked.pem", tls.ca))
