"""What imports what: the contracts for the Cython that import-linter cannot read, and start-up."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[2] / "zabfast"
IMPORT = re.compile(r"^\s*(?:from|c?import) zabfast\.(\w+)", re.MULTILINE)


@pytest.mark.parametrize(
    ("package", "allowed"),
    [
        ("_native", "_native|errors|_log"),
        ("_replicated", "_replicated|_native|errors"),
        ("zookeeper", "[^_].*|_tcp|_log"),  # sockets, which know nothing of the engine
    ],
)
def test_imports_run_one_way(package, allowed):
    files = [
        file for kind in ("py", "pyx", "pxd") for file in (SOURCE / package).rglob(f"*.{kind}")
    ]
    imported = {name for file in files for name in IMPORT.findall(file.read_text())}
    assert package in imported
    assert {name for name in imported if not re.fullmatch(allowed, name)} == set()


def test_a_plain_node_imports_no_library_or_part_that_only_others_use():
    program = "import sys; from zabfast import Node; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-Pc", program], text=True).split())
    assert "zabfast.node" in modules
    libraries = (
        "OpenSSL cryptography difflib fractions numpy pickle rich statistics uvloop zoneinfo"
    )
    parts = "zabfast._threads zabfast._clients.agent zabfast.testing zabfast.zookeeper"
    assert modules & {*libraries.split(), *parts.split()} == set()
