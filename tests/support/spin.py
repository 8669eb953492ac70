"""Compiles tests/model/zab.pml for given bounds, and searches it exhaustively."""

import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

MODEL = Path(__file__).resolve().parents[1] / "model" / "zab.pml"


@dataclass
class Search:
    states: int
    seconds: float
    mebibytes: float
    schedule: str | None  # the steps to what it looked for, or None if no schedule leads there


def search(switches, *, large=False, memory_mib=8000):
    """`switches` are the model's, as in "NODES=3 RULES=OLD". A search that is cut short raises."""
    defines = [f"-D{each}" for each in switches.split()]
    # COLLAPSE saves memory without loss: unlike hashing, it never takes one state for another.
    flags = ["-O2", "-DCOLLAPSE"] if large else ["-O0"]
    with tempfile.TemporaryDirectory() as directory:

        def run(*command):
            done = subprocess.run(command, cwd=directory, capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
            return done.stdout

        shutil.copy(MODEL, directory)  # a trail is written beside the model
        run("spin", *defines, "-a", MODEL.name)
        run("gcc", *flags, "-DSAFETY", "-DNOREDUCE", f"-DMEMLIM={memory_mib}", "-o", "pan", "pan.c")
        report = run("./pan", "-n", "-b", "-w26" if large else "-w20")
        if re.search(r"pan:1: assertion violated +!\(", report):
            schedule = "\n".join(re.findall(r"^\d [a-z].*", run("./pan", "-r", "-S"), re.MULTILINE))
        elif "errors: 0" in report and "Search not completed" not in report:
            schedule = None
        else:
            raise RuntimeError(f"the search did not finish:\n{report}")

    def figure(pattern):
        return float(re.search(pattern, report)[1])

    return Search(
        states=int(figure(r"(\S+) states, stored")),
        seconds=figure(r"elapsed time (\S+) seconds"),
        mebibytes=figure(r"(\S+)\s+total actual memory"),
        schedule=schedule,
    )
