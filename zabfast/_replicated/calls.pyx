"""The work done for each call: arguments become an entry, and an entry becomes a method call.

An entry is a MessagePack map of the command's name, under "@", and the arguments that the caller
gave, under their names. Defaults are left out, so a replica that has not yet learned of a new
argument carries on until someone uses it.
"""

cimport cython
from cpython.object cimport PyObject

from zabfast._replicated.values cimport detach

import msgspec

from zabfast._replicated import codec


cdef extern from "Python.h":
    int generic_setattr "PyObject_GenericSetAttr" (object, object, PyObject *) except -1

cdef object UNSET = msgspec.UNSET
cdef object astuple = msgspec.structs.astuple
cdef object encode = codec.encode


@cython.final
cdef class Command:
    """One command of one class."""

    cdef object function
    cdef object record  # a field for each parameter, UNSET unless given
    cdef tuple defaults  # UNSET for a required parameter
    cdef tuple plain  # the annotations, if a value's type alone can show that it fits them
    cdef Py_ssize_t positional
    cdef bint has_records
    cdef object decode

    def __init__(self, function, record, tuple defaults, tuple plain, Py_ssize_t positional):
        self.function = function
        self.record = record
        self.defaults = defaults
        self.plain = plain
        self.positional = positional
        self.has_records = any(map(codec.has_records, record.__annotations__.values()))
        self.decode = codec.decoder(record).decode

    cdef bytes entry(self, tuple args, dict kwargs):
        try:
            if len(args) > self.positional:
                raise TypeError(f"takes {self.positional} positional arguments, not {len(args)}")
            data = encode(self.record(*args, **kwargs) if kwargs else self.record(*args))
            if kwargs or not self.plainly_fit(args):
                self.arguments(data, self.decode(data))  # as every replica will
        except (TypeError, ValueError, OverflowError) as error:
            raise TypeError(f"{self.function.__qualname__}(): {error}") from None
        return data

    cdef bint plainly_fit(self, tuple args) except -1:
        if self.plain is None or len(args) != len(self.plain):
            return False
        for index in range(len(args)):
            if type(args[index]) is not self.plain[index]:
                return False
        return True

    cdef tuple arguments(self, data, call):
        """A value for each parameter. Raises ValidationError if `call` does not fit them."""
        if self.has_records and (field := codec.dropped_field(data, call)):
            raise msgspec.ValidationError(f"Object contains unknown field {field}")
        cdef tuple given = astuple(call)
        for value in given:
            if value is UNSET:
                return tuple([self.or_default(given, index) for index in range(len(given))])
        return given

    cdef or_default(self, tuple given, Py_ssize_t index):
        if given[index] is not UNSET:
            return given[index]
        if self.defaults[index] is UNSET:
            name = self.record.__struct_fields__[index]
            raise msgspec.ValidationError(f"Missing required argument `{name}`")
        return detach(self.defaults[index])  # the command may keep it in the state

    cdef run(self, machine, tuple values):
        if len(values) == self.positional:
            if self.positional == 1:  # spares the commonest call a tuple
                return self.function(machine, values[0])
            return self.function(machine, *values)
        names = self.record.__struct_fields__[self.positional:]
        keywords = dict(zip(names, values[self.positional:]))
        return self.function(machine, *values[:self.positional], **keywords)


@cython.final
cdef class Interface:
    """What a machine's class accepts: commands, queries, and the attributes that may be set."""

    cdef dict by_method  # each method that a caller may name, overridden ones included
    cdef dict by_record
    cdef dict query_names  # by method, likewise
    cdef frozenset fields
    cdef frozenset unreplicated
    cdef object decode

    def __init__(self, dict by_method, dict by_record, dict queries, decode, fields, unreplicated):
        self.by_method = by_method
        self.by_record = by_record
        self.query_names = queries
        self.decode = decode
        self.fields = frozenset(fields)
        self.unreplicated = frozenset(unreplicated)


cdef class Dispatcher:
    """The base of `Replicated`. Once a node runs it, only an entry can change its fields."""

    cdef Interface _interface
    cdef readonly unsigned long long zxid
    cdef readonly bint _sealed  # a node runs this machine, and no entry is being applied
    cdef unsigned long long _applied

    def _declare(self, Interface interface not None):
        self._interface = interface

    def _seal(self):
        self._sealed = True

    def _set(self, name, value):
        generic_setattr(self, name, <PyObject *>value)

    def __setattr__(self, name, value):
        self.check_attribute(name)
        generic_setattr(self, name, <PyObject *>value)

    def __delattr__(self, name):
        self.check_attribute(name)
        generic_setattr(self, name, NULL)

    @cython.final
    cdef check_attribute(self, name):
        if name in self._interface.fields:
            if self._sealed:
                raise AttributeError(
                    f"{type(self).__name__}.{name} is replicated: only a command can set it"
                )
        elif name not in self._interface.unreplicated:
            raise AttributeError(
                f"{type(self).__name__}.{name} would be missing from snapshots: annotate it in "
                "the class body, with Local[...] if it is not to be replicated"
            )

    def apply(self, unsigned long long zxid, data):
        cdef Command command
        try:
            call = self._interface.decode(data)
            command = self._interface.by_record[type(call)]
            values = command.arguments(data, call)
        except (msgspec.DecodeError, UnicodeDecodeError, KeyError) as error:
            raise refusal(self, data, error) from None
        cdef bint sealed = self._sealed
        self.zxid = zxid
        self._sealed = False
        try:
            result = detach(command.run(self, values))
        finally:
            self._sealed = sealed
        self._applied += 1
        if self._applied <= 1024 and self._applied & (self._applied - 1) == 0:
            self._rehearse_snapshot()
        return result


cdef refusal(machine, data, error):
    """The error for an entry that does not decode."""
    try:
        name = codec.decoder(dict[str, msgspec.Raw]).decode(data)["@"]
        name = codec.decoder(str).decode(name)
    except (msgspec.DecodeError, UnicodeDecodeError, KeyError):
        # No version of the class could apply this, so every replica can skip it alike.
        return ValueError(f"the entry is not a call of a {type(machine).__name__} command")
    return codec.Incompatible(
        f"the log has a call of {name!r:.80} that this version of {type(machine).__name__} "
        f"cannot apply ({error}): upgrade this replica"
    )


cpdef bytes encode_call(machine, command, tuple args, dict kwargs):
    """The entry that runs `command` on every replica. Raises TypeError if the call is wrong."""
    cdef Command found = None
    if isinstance(machine, Dispatcher):
        found = (<Dispatcher>machine)._interface.by_method.get(command)
    if found is None:
        raise wrong_method(machine, command, "command")
    return found.entry(args, kwargs)


def caller(machine, propose):
    """A function that proposes the entry for a command and its arguments."""

    def call(command, /, *args, **kwargs):
        return propose(encode_call(machine, command, args, kwargs))

    return call


def bind_query(machine, query, tuple args not None, dict kwargs not None):
    """A function that runs the query and gives a result that later commands cannot change."""
    name = None
    if isinstance(machine, Dispatcher):
        name = (<Dispatcher>machine)._interface.query_names.get(query)
    if name is None:
        raise wrong_method(machine, query, "query")
    method = getattr(machine, name)
    return lambda: detach(method(*args, **kwargs))


cdef wrong_method(machine, method, str kind):
    if not isinstance(machine, Dispatcher):
        return TypeError(f"a {kind} needs a node whose machine is a Replicated")
    owner, name = type(machine).__name__, getattr(method, "__qualname__", method)
    return TypeError(
        f"{name} is not a @{kind} of {owner}. Name the method through its class, as in "
        f"node.call({owner}.a_command, ...) or node.read({owner}.a_query, ...)"
    )
