"""`Replicated` machines driven by hand, with no node."""

import io

from zabfast import Replicated
from zabfast._replicated.dispatch import bind_query, encode_call
from zabfast.replicated import keeper_of


def running(cls, *args, version=None):
    machine = cls(*args)
    keeper_of(machine).adopt()
    if version is not None:
        keeper_of(machine).activate(version)
    return machine


def entry(machine, method, /, *args, **kwargs):
    return encode_call(machine, method, args, kwargs)[0]


def call(machine, method, /, *args, **kwargs):
    return machine.apply(7, entry(machine, method, *args, **kwargs))


def read(machine, query, /, *args, **kwargs):
    return bind_query(machine, query, args, kwargs)[0](0)


def restored(cls, source):
    machine = running(cls)
    machine.restore(io.BytesIO(source.snapshot()))
    return machine


def digest(machine):
    return keeper_of(machine).digest()


def holder(annotation, value, **extra):
    """A machine with one field, `x`."""
    machine = type("Holder", (Replicated,), {"__annotations__": {"x": annotation}, **extra})()
    machine.x = value
    return machine


def copy_of(machine):
    copy = type(machine)()
    copy.restore(io.BytesIO(machine.snapshot()))
    return copy
