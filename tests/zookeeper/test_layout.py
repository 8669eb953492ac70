"""The server's imports run one way. import-linter cannot see Cython's, so this reads them all."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[2] / "zabfast" / "zookeeper"
LAYERS = ["wire", "tree", "sessions", "config", "connection"]
LAYERS += ["membership", "leader", "monitoring", "server"]
IMPORT = re.compile(r"from zabfast\.zookeeper\.([\w.]+) c?import (.*)")


def imports():
    """For each module, what its source, declarations and stub name."""
    graph = {}
    for file in ROOT.rglob("*.p[xy]*"):
        if file.suffix != ".pyc":
            found = graph.setdefault(".".join(file.relative_to(ROOT).with_suffix("").parts), set())
            for source, names in IMPORT.findall(file.read_text()):
                is_package = (ROOT / source).is_dir()
                found |= {f"{source}.{n}" for n in names.split(", ")} if is_package else {source}
    return graph


def test_no_module_imports_itself_through_others():
    graph = imports()
    assert "sessions.entries" in graph["connection.protocol"]
    TopologicalSorter(graph).prepare()


def test_replicated_state_knows_nothing_of_connections_or_settings():
    for module, imported in imports().items():
        if (layer := module.partition(".")[0]) in LAYERS:
            allowed = LAYERS[: LAYERS.index(layer) + 1]
            assert {each.partition(".")[0] for each in imported} <= set(allowed), module
