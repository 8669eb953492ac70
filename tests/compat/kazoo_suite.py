"""Run kazoo's own integration tests, from its installed wheel, against zabfast or ZooKeeper.

Other arguments go to pytest, with paths relative to kazoo/tests: `test_lock.py -x -k cancel`.
With none, all 238 tests must pass.
"""

import argparse
import collections
import contextlib
import logging
import os
import random
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import types
from pathlib import Path

import jks
import kazoo
import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from support.ensemble import SERVERS

TESTS = 238  # in kazoo 2.11.0
# Tests that start no server are left out too.
LEFT_OUT = (
    "TestSASLGSSAPIAuthentication",  # Kerberos
    "test_eventlet_handler.py",  # the same tests again, under another event loop
    "test_gevent_handler.py",
    "test_build.py",  # checks kazoo's own CI
)
DROPPED_KEYS = ("admin.",)
ADDED_LINES = (
    "clientPortAddress=127.0.0.1",
    "secureClientPortAddress=127.0.0.1",
    "admin.enableServer=false",
    "readonlymode.enabled=true",
)


def loopback_only(event, args):
    """An audit hook: the tests may name no host but 127.0.0.1."""
    if event in ("socket.connect", "socket.bind") and isinstance(args[1], tuple):
        host = args[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    else:
        return
    if host != "127.0.0.1":
        raise PermissionError(f"{event} for {host!r}, which is not loopback")


def free_block():
    """The first of a run of free ports, as the harness wants them, below the ephemeral range."""
    while True:
        first = random.randrange(23_000, 32_000, 25)
        with contextlib.suppress(OSError):
            for port in range(first, first + 25):
                socket.create_server(("127.0.0.1", port)).close()
            return first


class LoopbackSocket(socket.socket):
    """A reconfig test holds ports, on every interface, for a server that it never starts."""

    def bind(self, address):
        super().bind((address[0] or "127.0.0.1", address[1]))


def make_certificates(cluster):
    """JKS stores for the servers, and PEM for the client."""
    authority = trustme.CA()
    server, client = authority.issue_cert("127.0.0.1"), authority.issue_cert("client")
    ca, own = (
        ssl.PEM_cert_to_DER_cert(pem.bytes().decode())
        for pem in (authority.cert_pem, server.cert_chain_pems[0])
    )
    key = serialization.load_pem_private_key(server.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    cluster._ssl_configuration = {
        "truststore": jks.KeyStore.new("jks", [jks.TrustedCertEntry.new("ca", ca)]),
        "keystore": jks.KeyStore.new("jks", [jks.PrivateKeyEntry.new("own", [own], key)]),
        "ca_cert_pem": authority.cert_pem.bytes(),
        "client_cert_pem": client.cert_chain_pems[0].bytes(),
        "client_key_pem": client.private_key_pem.bytes(),
    }


class Suite:
    """A pytest plugin that picks the tests, starts their servers and counts the outcomes."""

    def __init__(self, command):
        self.command = command
        self.directory = Path.cwd()
        self.servers = []
        self.outcomes = {}

    def start_server(self, args):
        """Stands in for the Popen with which kazoo's harness would start Java."""
        cfg = Path(args[-1])
        lines = cfg.read_text().replace("=localhost:", "=127.0.0.1:").splitlines()
        lines = [line for line in lines if not line.startswith(DROPPED_KEYS)]
        command = self.command
        lines += [a.removeprefix("-Dzookeeper.") for a in args if "superDigest" in a]
        if (jaas := cfg.with_name("jaas.conf")).read_text():
            lines.append(f"java.security.auth.login.config={jaas}")
            if command[0] == "java":  # which takes this only as a property of the JVM
                command = ["java", f"-D{lines[-1]}", *command[1:]]
        cfg.write_text("\n".join([*lines, *ADDED_LINES, ""]))
        with open(cfg.with_name("server.log"), "ab") as log:
            server = subprocess.Popen([*command, cfg], stdout=log, stderr=log, cwd=self.directory)
        self.servers.append(server)
        return server

    def pytest_configure(self):
        # The harness wants this only to make certificates, by calls that it no longer has.
        sys.modules["OpenSSL"] = types.ModuleType("OpenSSL")
        from kazoo.testing import common

        common.ZookeeperCluster.perform_ssl_certs_generation = make_certificates
        common.subprocess = types.SimpleNamespace(Popen=self.start_server)

    def pytest_unconfigure(self):
        logging.disable()  # leaked clients would log after the summary
        for server in self.servers:
            server.kill()
            server.wait()

    def pytest_ignore_collect(self, collection_path):
        return collection_path.name in LEFT_OUT or None

    def pytest_collection_modifyitems(self, items):
        from kazoo.testing import KazooTestHarness
        from kazoo.tests import test_client

        test_client.socket = types.SimpleNamespace(**vars(socket) | {"socket": LoopbackSocket})

        items[:] = [
            item
            for item in items
            if issubclass(item.cls or object, KazooTestHarness)
            and not any(name in item.nodeid for name in LEFT_OUT)
        ]

    def pytest_runtest_logreport(self, report):
        if report.failed:
            for log in sorted(Path(tempfile.gettempdir()).glob("*/server.log")):
                tail = log.read_text(errors="replace").splitlines()[-30:]
                report.sections.append((str(log), "\n".join(tail)))
        if self.outcomes.get(report.nodeid, "passed") == "passed":
            self.outcomes[report.nodeid] = report.outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--server", choices=SERVERS, default="zabfast")
    options, selection = parser.parse_known_args()

    for key in [key for key in os.environ if key == "CI" or key.startswith("ZOOKEEPER_")]:
        del os.environ[key]
    os.environ.update(
        ZOOKEEPER_VERSION="3.8.0",
        ZOOKEEPER_CLASSPATH="unused",
        ZOOKEEPER_PORT_OFFSET=str(free_block()),
    )
    sys.addaudithook(loopback_only)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    suite = Suite(SERVERS[options.server])
    os.chdir(Path(kazoo.__file__).with_name("tests"))
    arguments = f"-c {os.devnull} --rootdir=. -p no:cacheprovider -p no:asyncio --timeout=90"
    arguments += " -q -rfEs --tb=short --disable-warnings"
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        status = pytest.main([*arguments.split(), *selection], plugins=[suite])

    counts = collections.Counter(suite.outcomes.values())
    print(*(f"{counts[o]} {o}" for o in ("passed", "failed", "skipped")), sep=", ", flush=True)
    # A failed test can leave threads behind that would block an ordinary exit.
    os._exit(status or (not selection and counts["passed"] != TESTS))


if __name__ == "__main__":
    main()
