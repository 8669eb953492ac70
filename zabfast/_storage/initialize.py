"""The file `initialize`: an operator's word that a mere majority may found a cluster.

It names one directory id, and goes when that directory joins a cluster, or first meets one. So a
copy of this file alone, left in an image or a config, cannot let wiped nodes found a cluster again.
"""

from contextlib import closing

from zabfast._membership import Natural
from zabfast._storage.blocks import Versioned, open_required, read_header, write_header
from zabfast._storage.files import Directory
from zabfast.errors import DataDamaged

NAME = "initialize"


class _Word(Versioned, frozen=True, kw_only=True):
    directory: Natural


def write(directory: Directory, id: int) -> None:
    with closing(directory.open(NAME, create=True)) as file:
        write_header(file, 0, _Word(directory=id))
        file.sync()
    directory.sync()


def read(directory: Directory) -> int | None:
    """The directory id that the file names, if there is a sound one."""
    try:
        with closing(open_required(directory, NAME)) as file:
            return read_header(file, 0, _Word)[0].directory
    except DataDamaged:
        return None


def remove(directory: Directory) -> None:
    if NAME in directory.names():
        directory.remove(NAME)
        directory.sync()
