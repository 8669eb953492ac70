"""Direct writes need a kernel that lets this process have an io_uring."""

import pytest

from zabfast._native.disk.uring import Uring


def has_uring():
    try:
        Uring().close()
    except OSError:
        return False
    return True


needs_uring = pytest.mark.skipif(not has_uring(), reason="there is no io_uring here")
