"""The log and snapshot of a damaged directory, kept as `damaged-N-*` in case they are needed."""

import re
from collections import defaultdict
from contextlib import closing

from zabfast._log import log
from zabfast._storage import segment, snapshot
from zabfast._storage.blocks import Versioned, read_header
from zabfast._storage.files import Directory
from zabfast.errors import ConfigError, DataDamaged

NAME_PATTERN = re.compile(r"damaged-(\d+)-.+")
_SETS_KEPT = 2  # a crash while the files are renamed makes two sets of one history


class _Header(Versioned, frozen=True, kw_only=True):
    """What those of a segment and of a snapshot have in common."""

    cluster: int = 0


def history_files(directory: Directory) -> list[str]:
    """Segments and snapshots, set aside or not."""
    patterns = segment.NAME_PATTERN, snapshot.NAME_PATTERN
    return [name for name in directory.names() if any(each.search(name) for each in patterns)]


def move_history(directory: Directory) -> None:
    number = max(_sets(directory), default=0) + 1
    for name in history_files(directory):
        if not NAME_PATTERN.fullmatch(name):
            directory.rename(name, f"damaged-{number}-{name}")
    directory.sync()


def prune(directory: Directory, cluster: int) -> None:
    """Remove all but the latest sets. The node must hold its cluster's whole history again.

    That says nothing of another cluster's, so a set stays unless it names this one.
    """
    for number, names in sorted(_sets(directory).items())[:-_SETS_KEPT]:
        clusters = {name: _cluster_of(directory, name) for name in names}
        if cluster in clusters.values():
            log.info("removing %s/damaged-%d-*, as the node has recovered", directory.path, number)
            # Those that name it go last, so that a crash leaves a set that can still be judged.
            for name in sorted(names, key=lambda name: clusters[name] == cluster):
                directory.remove(name)


def _sets(directory: Directory) -> dict[int, list[str]]:
    sets = defaultdict(list)
    for match in filter(None, map(NAME_PATTERN.fullmatch, history_files(directory))):
        sets[int(match[1])].append(match[0])
    return sets


def _cluster_of(directory: Directory, name: str) -> int | None:
    with closing(directory.open(name)) as file:
        try:
            return read_header(file, 0, _Header)[0].cluster
        except (DataDamaged, ConfigError, OSError):
            return None
