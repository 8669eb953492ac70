"""A disk that is slow to sync. It lies below the system calls, so no way of writing avoids it."""

import contextlib
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from rig import drivers
from rig.figures import Bench, NotInstalled, require

_MEGABYTES = 1024
_NEEDS = "a slow disk needs root, FUSE, a loop device and mkfs.ext4"


def _run(*command: object) -> None:
    try:
        subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    except (FileNotFoundError, subprocess.CalledProcessError) as error:
        raise NotInstalled(f"{_NEEDS} ({getattr(error, 'stderr', str(error)).strip()})") from None


def _sync_seconds(folder: Path) -> float:
    """The quickest of a few synced writes over the same bytes."""
    times, probe = [], folder / "probe"
    with probe.open("wb") as file:
        for _ in range(3):
            began = time.monotonic()
            os.pwritev(file.fileno(), [bytes(4096)], 0, os.RWF_DSYNC)
            times.append(time.monotonic() - began)
    probe.unlink()
    return min(times)


@contextlib.contextmanager
def slow(bench: Bench, seconds: float) -> Iterator[Path]:
    """An empty directory on ext4, on a loop device that takes `seconds` for each flush."""
    program = drivers.command(bench, "slowdisk")
    with bench.scratch() as below, bench.scratch() as above, contextlib.ExitStack() as stack:
        arguments = map(str, [below, _MEGABYTES, seconds * 1e3])
        # In a session of its own, so that it outlives a Ctrl-C until the disk is unmounted.
        fuse = stack.enter_context(subprocess.Popen([*program, *arguments], start_new_session=True))
        stack.callback(fuse.terminate)  # it unmounts itself
        while not (image := below / "disk").exists():
            if fuse.poll() is not None:
                raise NotInstalled(_NEEDS)
            time.sleep(0.01)
        _run("mkfs.ext4", "-qF", "-b4096", "-N1024", "-Enodiscard,lazy_itable_init=0", image)
        _run("mount", "-o", "loop", image, above)
        stack.callback(subprocess.run, ["umount", above], check=True)  # that frees the loop device
        require(_sync_seconds(above) >= seconds, "the slow disk is not slow")
        (data := above / "data").mkdir(0o700)
        yield data
