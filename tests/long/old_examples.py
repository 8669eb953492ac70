"""The previous release's README program and examples run unchanged, under its own tests of them."""

import subprocess
import sys

from support.release import archive


def test_they_run_unchanged(tmp_path):
    archive(tmp_path / "old.tar", "README.md", "docs", "pyproject.toml", "tests")
    subprocess.check_call(["tar", "-xf", "old.tar"], cwd=tmp_path)
    tests = "tests/embedding/test_examples.py", "tests/zookeeper/test_examples.py"
    subprocess.check_call([sys.executable, "-Pm", "pytest", "-q", *tests], cwd=tmp_path / "source")
