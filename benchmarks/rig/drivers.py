"""Builds and runs the programs in peers/."""

import contextlib
import importlib.util
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from support.child import free_ports

from rig.figures import Bench, Figures, NotInstalled, require
from rig.replica import PATIENCE

SOURCES = Path(__file__).parents[1] / "peers"
_GO_PACKAGES = "golang-go golang-github-hashicorp-raft-dev golang-github-hashicorp-raft-boltdb-dev"
# name: (compiler, what follows it, the Debian packages that it needs)
_RECIPES = {
    "ceiling": (["cc", "-O2"], ["ceiling.c"], "gcc"),
    "zkload": (["cc", "-O2"], ["zkload.c"], "gcc"),
    "slowdisk": (["cc", "-O2"], ["slowdisk.c", "-lfuse3"], "gcc libfuse3-dev"),
    "libraft": (["cc", "-O2"], ["libraft.c", "-lraft", "-luv"], "gcc libraft-dev libuv1-dev"),
    "hashicorp": (["go", "build"], ["hashicorp.go"], _GO_PACKAGES),
}


def command(bench: Bench, name: str) -> list[str]:
    if name == "pysyncobj":
        if not importlib.util.find_spec(name):
            raise NotInstalled("pip install pysyncobj")
        return [sys.executable, "-P", str(SOURCES / "pysyncobj_peer.py")]
    compiler, inputs, packages = _RECIPES[name]
    program = bench.root / name
    try:
        if not program.exists():
            subprocess.run(
                [*compiler, "-o", program, *inputs],
                cwd=SOURCES,
                env=os.environ | {"GO111MODULE": "off", "GOPATH": "/usr/share/gocode"},
                capture_output=True,
                text=True,
                check=True,
            )
    except (FileNotFoundError, subprocess.CalledProcessError) as error:
        cause = (getattr(error, "stderr", None) or str(error)).splitlines()[0]
        raise NotInstalled(f"apt-get install {packages} ({cause})") from None
    return [str(program)]


def run(bench: Bench, name: str, *arguments: object) -> Figures:
    """A driver prints its figures as a line of JSON."""
    words = [*command(bench, name), *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, text=True, process_group=0, **pipes) as process:
        try:
            output, errors = process.communicate(timeout=PATIENCE + bench.seconds)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # it forks its replicas
    require(process.returncode == 0 and output, f"{name} failed: {errors[-500:]}")
    return json.loads(output.splitlines()[0])


def engine(bench: Bench, name: str, size: int, window: int) -> Figures:
    """Three replicas of a peer, with `window` entries of `size` bytes in flight."""
    ports = [] if name == "ceiling" else free_ports(3)
    with bench.scratch() as root:
        return run(bench, name, root, size, window, bench.seconds, *ports)
