"""How long work tells whoever is watching how far it has come."""

import os

from zabfast._storage.files import DiskFile


class Meter:
    """This one tells nobody."""

    def expect(self, size: int) -> None:
        """The work ahead is about this many bytes."""

    def advance(self, size: int) -> None:
        pass


class MeteredFile(DiskFile):
    """A file that is open for reading only, and tells a meter what has been read."""

    access = os.O_RDONLY

    def __init__(self, path: str, meter: Meter, registry: set[DiskFile]) -> None:
        super().__init__(path, False, registry)
        self._meter = meter

    def read_into(self, offset: int, buffer: bytearray | memoryview) -> int:
        count = super().read_into(offset, buffer)
        self._meter.advance(count)
        return count
