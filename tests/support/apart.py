"""Running a scenario in a process of its own, where it may change limits and mount volumes."""

import inspect
import subprocess
import sys

import pytest
from support.child import environment


def in_a_process(scenario, path, wrapper=()):
    """The scenario's file, run as a script, must call the function that it is named."""
    command = [*wrapper, sys.executable, "-P", inspect.getfile(scenario), scenario.__name__, path]
    result = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]


def private_mounts(path):
    wrapper = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*wrapper, "mount", "-t", "tmpfs", "tmpfs", path]).returncode:
        pytest.skip("cannot mount a tmpfs")
    return wrapper
