"""Planting a bug in the source, to see the simulator catch it."""

import inspect
import sys
import textwrap

import pytest
from support.nemesis.run import simulate


def require_caught(edits, first_seed=0):
    """Each edit is (class or module, function, correct code, wrong code)."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        plant(monkeypatch, edits)
        seed = first_failing_seed(first_seed)
    assert seed is not None
    simulate(seed)  # so it was the bug that failed it


def plant(monkeypatch, edits):
    sources = {}
    for owner, name, correct, wrong in edits:
        function = vars(owner)[name]
        source = sources.get((owner, name)) or textwrap.dedent(
            inspect.getsource(getattr(function, "fget", function))
        )
        assert source.count(correct) == 1, f"{owner.__name__}.{name} has changed"
        sources[owner, name] = source.replace(correct, wrong)
    for (owner, name), source in sources.items():
        planted, module = {}, owner if inspect.ismodule(owner) else sys.modules[owner.__module__]
        exec(source, vars(module), planted)
        monkeypatch.setattr(owner, name, planted[name])


def first_failing_seed(first):
    for seed in range(first, first + 1500):
        try:
            simulate(seed)
        except Exception as error:
            print(f"caught by seed {seed}: {error!r:.150}")
            return seed
    return None
