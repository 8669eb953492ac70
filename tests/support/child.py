"""A process that a test or a benchmark starts, and what can be seen of it from outside."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import sys
from pathlib import Path


def free_ports(count):
    """Ports below the ephemeral range, so no outgoing connection takes one during a restart."""
    ports = set()
    while len(ports) < count:
        port = random.SystemRandom().randrange(10_000, 20_000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.add(port)
    return list(ports)


def environment(folder=Path(__file__).parents[1]):
    """For a Python subprocess that imports from `folder`, which by default holds `support`."""
    path = [str(folder), *filter(None, [os.getenv("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(path), "OPENBLAS_NUM_THREADS": "1"}


def memory(pid, field="VmRSS"):
    """Bytes, by a field of /proc/PID/status."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) << 10


def tail(log):
    return "\n".join(log.read_text(errors="replace").splitlines()[-25:])


def print_log_tails(directory):
    for log in sorted(directory.glob("*.log")):
        print(f"--- {log}", tail(log), sep="\n", file=sys.stderr)


class Child(subprocess.Popen):
    """Its output is appended to the file `log`."""

    def __init__(self, command, log, stdin=subprocess.DEVNULL, **options):
        with open(log, "ab") as output:
            super().__init__(command, stdin=stdin, stdout=output, stderr=output, **options)

    def pause(self):
        """Returns once it has stopped."""
        self.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def resume(self):
        self.send_signal(signal.SIGCONT)

    def memory(self, field="VmRSS"):
        return memory(self.pid, field)

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.pid}/fd"))
