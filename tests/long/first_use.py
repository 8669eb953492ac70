"""What a new user does first, with an installed zabfast and nothing else: see .ci/installed."""

import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

import zabfast
from zabfast._cli import _COMMANDS

README = (Path(__file__).parents[2] / "README.md").read_text()


def output_of(*command):
    return subprocess.check_output(command, text=True, timeout=300)


@contextmanager
def serving(port, *arguments):
    with subprocess.Popen(["zabfast", *arguments, "--log-level", "warning"]) as server:
        try:
            deadline = time.monotonic() + 60
            while server.poll() is None and time.monotonic() < deadline:
                with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield
        finally:
            server.terminate()
    assert server.returncode == 0


def main():
    assert Path(zabfast.__file__).is_relative_to(sys.prefix), zabfast.__file__
    for words in [], *([name] for name in _COMMANDS):
        assert "Usage" in output_of("zabfast", *words, "--help")
    assert "OK: all three hold the same state" in output_of("zabfast", "demo")

    program, client, *_ = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    assert output_of("python", "-c", program) == "resize cat.png\n"
    Path("app.py").write_text(program.partition("\nvoters =")[0])
    with serving(7001, "run", "app:Jobs"):
        assert output_of("python", "-c", client) == "resize cat.png\n"

    os.rename("zabfast-data", "zabfast-data-of-run")
    with serving(2181, "serve"):
        output_of("zabfast", "compare", "127.0.0.1:2181", "127.0.0.1:2181")  # a ZooKeeper client
    print(f"zabfast {zabfast.__version__} works on Python {sys.version.split()[0]}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        main()
