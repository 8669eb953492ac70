"""The previous release, built from this repository's history."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

COMMIT = "a6f6d81323eb617642032422b2e8bb993862bfd1"
_GIT = ["git", "-C", Path(__file__).parent.parent.parent]


def archive(file, *paths):
    """Writes a tar file with these paths, or all, under source/."""
    if not shutil.which("git") or subprocess.call([*_GIT, "cat-file", "-e", COMMIT]):
        pytest.skip(f"there is no git history here to take commit {COMMIT[:7]} from")
    subprocess.check_call([*_GIT, "archive", "--prefix=source/", "-o", file, COMMIT, *paths])


def previous_python(cache):
    """An interpreter that has it. PREVIOUS_RELEASE_PYTHON may name one, to save the build."""
    if given := os.getenv("PREVIOUS_RELEASE_PYTHON"):
        return given
    home = cache.mkdir(f"release-{COMMIT[:7]}-{sys.implementation.cache_tag}")
    python, built = home / "bin" / "python", home / "built"
    if not (built.exists() and python.exists()):
        subprocess.check_call([sys.executable, "-m", "venv", "--clear", home])
        archive(source := home / "source.tar")
        subprocess.check_call([python, "-m", "pip", "install", "--quiet", source])
        built.touch()
    return str(python)
