"""The file `reserve`: room that a plain log holds back, since even a trim has to write first."""

import errno
from contextlib import closing
from random import Random

from zabfast._storage.files import Directory

NAME = "reserve"
_BLOCK_BYTES = 1 << 16
_MAX_BYTES = 4 << 20


def size_for(segment_bytes: int) -> int:
    return min(max(segment_bytes // 8, _BLOCK_BYTES), _MAX_BYTES)


def draw_on(directory: Directory) -> None:
    """Make room for a start, if need be. Half stays, in case the volume fills up again."""
    if NAME in directory.names():
        with closing(directory.open(NAME)) as file:
            if directory.room() < 2 * file.size():
                file.truncate(file.size() // 2)


def replenish(directory: Directory, size: int) -> bool:
    """Whether the file now has its size, and as much again is free. If not, writes should wait."""
    try:
        with closing(directory.open(NAME, create=True)) as file:
            if directory.room() + min(file.size(), size) < 2 * size:
                return False
            for offset in range(file.size(), size, _BLOCK_BYTES):
                # Not zeros, which take no room on a volume that compresses.
                file.write(offset, Random(offset).randbytes(min(_BLOCK_BYTES, size - offset)))
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        return False
    return True
