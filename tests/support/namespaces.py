"""A network namespace for each node, and one for their switch. Needs root and iproute2."""

import os
import subprocess
from contextlib import ExitStack, contextmanager


def space(name):
    return f"zabfast-{os.getpid()}-{name}"


def ip(name, words):
    subprocess.run(["ip", "-n", space(name), *words.split()], check=True)


def inside(id):
    """The words that go before a command to run it there."""
    return "ip", "netns", "exec", space(id)


def address_in(id):
    return f"192.0.2.{id}:7000"


@contextmanager
def switched(ids):
    with ExitStack() as cleanup:
        for name in ("switch", *ids):
            subprocess.run(["ip", "netns", "add", space(name)], check=True)
            cleanup.callback(subprocess.run, ["ip", "netns", "delete", space(name)], check=True)
        ip("switch", "link add name switch up type bridge")
        for id in ids:
            ip("switch", f"link add port{id} type veth peer name eth0 netns {space(id)}")
            ip("switch", f"link set port{id} master switch up")
            ip(id, f"address add 192.0.2.{id}/24 dev eth0")
            ip(id, "link set eth0 up")
            ip(id, "link set lo up")
        yield
