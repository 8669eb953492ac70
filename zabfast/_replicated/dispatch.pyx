"""The work done on a machine for each call: an entry becomes a method call."""

cimport cython
from cpython.object cimport PyObject

from zabfast._native.cpython_internals cimport scope
from zabfast._replicated cimport tags
from zabfast._replicated.calls cimport Command, Interface, call_in, read_header, session_of
from zabfast._replicated.reader cimport Reader, new_reader
from zabfast._replicated.values cimport detach

import inspect

from zabfast._replicated import legacy
from zabfast._replicated.faults import Incompatible, Malformed, Unavailable
from zabfast.errors import NotCommitted, Refused


cdef extern from "Python.h":
    int generic_setattr "PyObject_GenericSetAttr" (object, object, PyObject*) except -1


cpdef enum Activity:
    IDLE, COMMAND, QUERY


cdef class Runner:
    """Runs one machine's commands and queries. Its subclass keeps the rest of the state."""

    cdef public Interface newest  # of the machine's own class, by which calls are encoded
    cdef public Interface serving  # of the class of the version in force
    cdef public long version  # in force
    cdef public unsigned long long zxid
    cdef public bint adopted  # by a node, so that only entries may change it
    cdef public bint settled  # `serving` has been chosen
    cdef public bint format_1  # a member that reads nothing newer may be left
    cdef public object generator  # of the running command's random numbers
    cdef public object session  # of the running command
    cdef public object open_sessions  # as of the entry that is being applied
    cdef readonly Activity activity

    def run(self, function, /, *args, **kwargs):
        """Calls `function` with the rights and the containers of a command."""
        cdef Activity before = self.activity
        cdef int outer = scope.enter(self.serving.kinds)
        self.activity = COMMAND
        try:
            return function(*args, **kwargs)
        finally:
            self.activity = before
            scope.leave(outer)

    def ask(self, machine, str name, tuple args, dict kwargs, double now):
        """Runs a query, and gives a result that later commands cannot change."""
        if self.serving is not self.newest and name not in self.serving.queries.values():
            raise NotCommitted(f"version {self.version} is in force, and has no query {name!r}")
        cdef Activity before = self.activity
        applied_time, self.activity = machine.time, QUERY
        assign(machine, "time", max(applied_time, now))
        try:
            return detach(getattr(machine, name)(*args, **kwargs), self.serving.classes)
        finally:
            self.activity = before
            assign(machine, "time", applied_time)

    def run_deferred(self, machine, bytes call not None):
        """Runs a call that a command has put off. Several may share an entry, and its generator."""
        self.perform(machine, self.zxid, call, self.generator)

    @cython.final
    cdef apply(self, machine, unsigned long long zxid, bytes data):
        if not self.settled:
            self.settle()
        self.session = session_of(data)
        if self.session is not None:
            if self.session not in self.open_sessions:
                raise Refused("the call came after the end of its session")
            data = call_in(data)
        result = self.perform(machine, zxid, data, None)
        return result if result is None else detach(result, self.serving.classes)

    @cython.final
    cdef inline perform(self, machine, unsigned long long zxid, bytes data, generator):
        cdef Command command
        cdef list values = []
        cdef int outer = scope.enter(self.serving.kinds)
        try:
            command = self.decode(data, values)
            self.zxid, self.activity, self.generator = zxid, COMMAND, generator
            return command.run(machine, values)
        finally:
            self.activity = IDLE
            scope.leave(outer)

    @cython.final
    cdef inline Command decode(self, bytes data, list values):
        """The entry's command. Its arguments are added to `values`."""
        cdef Reader reader = new_reader(data, None, False)
        cdef Command command
        since = version = 0
        command = self.serving.latest
        if command is not None and not self.format_1 and reader.skip_bytes(command.header):
            try:
                return command.read(reader, values)
            except (Malformed, Incompatible):
                reader = new_reader(data, None, False)  # the long way explains it
                values.clear()
        try:
            if not reader.skip(tags.MARK):
                name, stored = legacy.split_call(data)
                command = self.serving.command_named(name)
                return command.read_format_1(stored, values)
            if self.format_1:  # whose members skip this entry too, as one that is no call
                raise Refused("these arguments need every member to be upgraded from format 1")
            since, version, name = read_header(reader)
            command = self.serving.latest = self.serving.command_named(name)
            return command.read(reader, values)
        except Malformed as error:
            # No version of the class could apply this, so every replica can skip it alike.
            raise ValueError(
                f"the entry is not a call of a {self.serving.name} command: {error}"
            ) from None
        except Unavailable:
            raise
        except Incompatible as error:
            if since <= self.version <= version:
                # The caller's class can run it now, so other replicas may have done so.
                raise Incompatible(
                    f"the log has a call of {name!r:.80} that this version of {self.serving.name} "
                    f"cannot apply ({error}): upgrade this replica"
                ) from None
            raise Refused(
                f"version {self.version} is in force, and cannot run {name!r:.80} as version "
                f"{version} calls it: {error}"
            ) from None


@cython.binding(False)
cdef class Dispatcher:
    """The base of `Replicated`. Once a node runs it, only an entry can change its fields."""

    cdef Runner runner

    @property
    def _zabfast(self):
        return self.runner

    @property
    def zxid(self):
        return self.runner.zxid

    def __setattr__(self, name, value):
        self.check_attribute(name)
        generic_setattr(self, name, <PyObject*>value)

    def __delattr__(self, name):
        self.check_attribute(name)
        generic_setattr(self, name, NULL)

    @cython.final
    cdef check_attribute(self, name):
        if name in self.runner.serving.fields:
            if self.runner.adopted and self.runner.activity != COMMAND:
                raise AttributeError(
                    f"{type(self).__name__}.{name} is replicated: only a command can set it"
                )
        elif name not in self.runner.serving.unreplicated:
            raise AttributeError(
                f"{type(self).__name__}.{name} would be missing from snapshots: annotate it in "
                "the class body, with Local[...] if it is not to be replicated"
            )

    def apply(self, unsigned long long zxid, data):
        return self.runner.apply(self, zxid, data if type(data) is bytes else bytes(data))


def attach(Dispatcher machine not None, Runner runner not None):
    machine.runner = runner


cpdef assign(machine, str name, value):
    """Sets an attribute, with no check."""
    generic_setattr(machine, name, <PyObject*>value)


cdef Runner runner_of(machine, str kind):
    if not isinstance(machine, Dispatcher):
        raise TypeError(f"a {kind} needs a node whose machine is a Replicated")
    return (<Dispatcher>machine).runner


cpdef tuple encode_call(machine, command, tuple args, dict kwargs):
    """The entry that runs `command`, and the timeout among `kwargs` unless it is the command's."""
    cdef Runner runner = runner_of(machine, "command")
    cdef Command found = runner.newest.find(command)
    timeout = kwargs.pop("timeout", None) if kwargs and "timeout" not in found.places else None
    return found.encode(args, kwargs, runner.format_1), timeout


def caller(machine, propose):
    """A function that proposes the entry for a command and its arguments."""

    def call(command, /, *args, **kwargs):
        data, timeout = encode_call(machine, command, args, kwargs)
        return propose(data, timeout)

    return call


def bind_query(machine, query, tuple args not None, dict kwargs not None):
    """A function that runs the query at a given time, and the timeout unless it is the query's."""
    cdef Runner runner = runner_of(machine, "query")
    name = runner.newest.query_name(query)
    timeout = None
    if "timeout" in kwargs and "timeout" not in inspect.signature(query).parameters:
        timeout = kwargs.pop("timeout")
    return (lambda now: runner.ask(machine, name, args, kwargs, now)), timeout
