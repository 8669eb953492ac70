"""A call as a log entry. This needs only the class: no machine, and no node.

An entry is a mark, the versions that the caller's class serves, the command's name, and the name
and value of each argument that was given. Defaults are left out, so a replica that has not yet
learned of a new argument carries on until someone uses it. A session's call has its id in front.
"""

cimport cython
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from zabfast._replicated cimport tags
from zabfast._replicated.reader cimport Reader, new_reader
from zabfast._replicated.shapes cimport BUILD, CONVERT
from zabfast._replicated.values cimport detach
from zabfast._replicated.writer cimport TREE, Writer, new_writer

import inspect
import sys
from typing import Any

from zabfast._native.cpython_internals.signals import raise_if_from_signal
from zabfast._replicated import legacy
from zabfast._replicated.classes import Classes
from zabfast._replicated.faults import Hopeless, Incompatible, Malformed, TooLarge, Unfit
from zabfast._replicated.shapes import shape_of
from zabfast.errors import NotCommitted


cdef enum:
    MAX_BYTES = 1 << 25  # more than any entry can hold, so that the encoding ends early
    PULSE_ENTRIES = 256
    SESSION_MARK = 1  # after `tags.MARK`, where a call has `tags.INT`
    SESSION_BYTES = 10  # both marks, and the id

cdef object ABSENT = inspect.Parameter.empty


def under_session(uint64_t session, bytes call not None):
    cdef unsigned char[SESSION_BYTES] prefix
    prefix[0], prefix[1] = tags.MARK, SESSION_MARK
    memcpy(prefix + 2, &session, 8)
    return (<char*>prefix)[:SESSION_BYTES] + call


cdef session_of(bytes entry):
    """The id of the session that made the call, or None."""
    cdef const unsigned char* data = entry
    cdef uint64_t session
    if len(entry) < SESSION_BYTES or data[0] != tags.MARK or data[1] != SESSION_MARK:
        return None
    memcpy(&session, data + 2, 8)
    return session


cdef bytes call_in(bytes entry):
    return entry if session_of(entry) is None else entry[SESSION_BYTES:]


cdef bytes encoded(tuple values):
    cdef Writer writer = new_writer(None, TREE, sys.maxsize)
    for value in values:
        writer.put(value, False)
    return writer.take()


cdef bytes header_of(since, version, str name):
    return bytes([tags.MARK]) + encoded((since, version, name))


@cython.final
cdef class Parameter:
    def __init__(self, str name, annotation, default):
        self.name, self.default, self.shape = name, default, shape_of(annotation)
        self.label = encoded((name,))


@cython.final
cdef class Command:
    def __init__(self, str name, function, dict annotations, since, version):
        parameters = list(inspect.signature(function).parameters.values())[1:]
        self.name, self.function, self.annotations = name, function, annotations
        self.header = header_of(since, version, name)
        self.classes = Classes(annotations)
        self.parameters = tuple([
            Parameter(each.name, annotations[each.name], each.default) for each in parameters
        ])
        self.places = {each.name: index for index, each in enumerate(parameters)}
        self.positional = sum([each.kind is not each.KEYWORD_ONLY for each in parameters])

    # At the caller

    cdef bytes encode(self, tuple args, dict kwargs, bint format_1):
        try:
            if kwargs or not len(args) == self.positional == len(self.parameters):
                args = self.bind(args, kwargs)
            data = self.write(args)
        except TypeError as error:
            raise TypeError(f"{self.function.__qualname__}(): {error}") from None
        except TooLarge:
            raise NotCommitted("the arguments are over the limit of 16 MiB for one call") from None
        if format_1:
            given = {name: value for name, value in zip(self.places, args) if value is not ABSENT}
            try:
                return legacy.encode_call(self.name, given, self.annotations)
            except (TypeError, ValueError, OverflowError):
                pass  # every replica will refuse it alike, unless the last old one has gone by then
        return data

    cdef tuple bind(self, tuple args, dict kwargs):
        """A value for each parameter, or ABSENT."""
        cdef Parameter parameter
        if len(args) > self.positional:
            raise TypeError(f"takes {self.positional} positional arguments, not {len(args)}")
        values = list(args) + [ABSENT] * (len(self.parameters) - len(args))
        for name in kwargs or ():
            if name not in self.places:
                raise TypeError(f"has no argument {name!r}")
            if self.places[name] < len(args):
                raise TypeError(f"{name} is given by name and by position")
            values[self.places[name]] = kwargs[name]
        for index, parameter in enumerate(self.parameters):
            if values[index] is ABSENT and parameter.default is ABSENT:
                raise TypeError(f"{parameter.name} is missing")
        return tuple(values)

    cdef bytes write(self, tuple values):
        cdef Writer writer = new_writer(self.classes, TREE, MAX_BYTES)
        cdef Parameter parameter
        cdef Py_ssize_t index
        writer.raw(self.header)
        for index in range(len(values)):
            value, parameter = values[index], <Parameter>self.parameters[index]
            if value is ABSENT:
                continue
            try:
                value = parameter.shape.conform(value, BUILD, 0)
                writer.raw(parameter.label)
                if parameter.default is not ABSENT and writer.is_default(value, parameter.default):
                    writer.byte(tags.DEFAULT)
                writer.put(value, False)
            except Hopeless as error:
                raise error.under(parameter.name)
            except Unfit as error:
                plainer = as_plain_data(value, self.annotations[parameter.name])
                if plainer is ABSENT:
                    raise error.under(parameter.name)
                return self.write((*values[:index], plainer, *values[index + 1:]))
        if writer.needs_check:  # no replica should be the first to find that a converter fails
            self.check(writer.take())
        return writer.take()

    def check(self, bytes data):
        cdef Reader reader = new_reader(data, self.classes, False)
        reader.at = len(self.header)
        try:
            self.read(reader, [])
        except (Malformed, Incompatible) as error:
            raise TypeError(str(error)) from error

    # At each replica

    cdef Command read(self, Reader reader, list values):
        """Adds a value for each parameter. Raises Malformed or Incompatible."""
        cdef Parameter parameter
        cdef Py_ssize_t index
        reader.classes, reader.lenient = self.classes, False
        try:
            for index in range(len(self.parameters)):
                parameter = <Parameter>self.parameters[index]
                if reader.skip_bytes(parameter.label):
                    reader.skip(tags.DEFAULT)
                    values.append(parameter.shape.conform(reader.get(), CONVERT, 0))
                else:
                    values.append(ABSENT)
            while reader.at < len(reader.data):  # the caller's class has other parameters
                name, at_default = reader.get(), reader.skip(tags.DEFAULT)
                if name in self.places:
                    parameter = self.parameters[self.places[name]]
                    values[self.places[name]] = parameter.shape.conform(reader.get(), CONVERT, 0)
                elif at_default:
                    reader.get_dropped()
                else:
                    raise Incompatible(f"it has no argument {name!r:.80}")
        except Unfit as error:
            raise Incompatible(str(error.under(parameter.name))) from None
        except (Incompatible, Malformed, MemoryError):
            raise
        except Exception as error:
            raise Malformed(f"an argument cannot be rebuilt: {error!r}") from error
        return self.complete(values)

    cdef Command read_format_1(self, dict stored, list values):
        values += [ABSENT] * len(self.parameters)
        for name, data in stored.items():
            if name not in self.places:
                raise Incompatible(f"it has no argument {name!r:.80}")
            values[self.places[name]] = legacy.decode(data, self.annotations[name])
        return self.complete(values)

    cdef Command complete(self, list values):
        cdef Parameter parameter
        cdef Py_ssize_t index
        for index in range(len(values)):
            if values[index] is ABSENT:
                parameter = self.parameters[index]
                if parameter.default is ABSENT:
                    raise Incompatible(f"it needs the argument {parameter.name!r}")
                values[index] = detach(parameter.default, self.classes)  # the command may keep it
        return self

    cdef run(self, machine, list values):
        if len(values) == self.positional:
            if self.positional == 1:  # spares the commonest calls a tuple
                return self.function(machine, values[0])
            if self.positional == 2:
                return self.function(machine, values[0], values[1])
            return self.function(machine, *values)
        keywords = dict(list(zip(self.places, values))[self.positional:])
        return self.function(machine, *values[:self.positional], **keywords)


cdef as_plain_data(value, annotation):
    """Under `Any`, a record that the command does not name is passed as a dict, and so on."""
    try:
        plainer = legacy.coerce(value, annotation)
        new_writer(Classes({"": annotation}), TREE, MAX_BYTES).put(plainer, False)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise_if_from_signal(error)
        return ABSENT
    return plainer


@cython.final
cdef class Interface:
    """What a class accepts: commands, queries, and the attributes that may be set."""

    def __init__(
        self, str name, classes, int kinds, dict by_name, dict by_method, dict queries, fields,
        unreplicated,
    ):
        self.name, self.classes, self.kinds = name, classes, kinds
        self.by_name, self.by_method, self.queries = by_name, by_method, queries
        self.fields, self.unreplicated = frozenset(fields), frozenset(unreplicated)

    cpdef bytes encode(self, command, tuple args, dict kwargs, bint format_1=False):
        """The entry that runs `command`. Raises TypeError if the call is wrong."""
        return self.find(command).encode(args, kwargs, format_1)

    def encode_deferred(self, command, tuple args, dict kwargs, version):
        """A call to keep in the state, where it must be the same on every replica.

        So it bears the version in force, and not those that this replica's class can serve.
        """
        cdef Command found = self.find(command)
        call = found.encode(args, kwargs, False)
        return header_of(version, version, found.name) + call[len(found.header):]

    def decode(self, bytes data not None):
        """The command's name and all its arguments. Raises Malformed or Incompatible."""
        values = []
        cdef Command command = self.read(data, values)
        return command.name, dict(zip(command.places, values))

    def faults(self, entries, pulse):
        """Yields the place of each entry that is no call of this class, and why."""
        cdef Py_ssize_t index = 0
        for entry in entries:
            try:
                self.read(entry, [])
            except Exception as error:
                yield index, error
            index += 1
            if index % PULSE_ENTRIES == 0:
                pulse()

    cdef Command read(self, bytes entry, list values):
        cdef bytes data = call_in(entry)
        cdef Reader reader = new_reader(data, None, False)
        if self.latest is not None and reader.skip_bytes(self.latest.header):
            return self.latest.read(reader, values)
        if reader.skip(tags.MARK):
            return self.command_named(read_header(reader)[2]).read(reader, values)
        name, stored = legacy.split_call(data)
        return self.command_named(name).read_format_1(stored, values)

    cdef Command find(self, method):
        found = self.by_method.get(method)
        if found is None:
            raise wrong_method(self.name, method, "command")
        return found

    cdef Command command_named(self, name):
        found = self.by_name.get(name)
        if found is None:
            raise Incompatible(f"it has no command {name!r:.80}")
        return found

    cpdef str query_name(self, query):
        name = self.queries.get(query)
        if name is None:
            raise wrong_method(self.name, query, "query")
        return name


cdef tuple read_header(Reader reader):
    """The first and last versions that the caller's class serves, and the command's name."""
    since = read_atom(reader, tags.INT)
    version = read_atom(reader, tags.INT)
    return since, version, read_atom(reader, tags.STR)


cdef read_atom(Reader reader, unsigned char tag):
    if reader.skip(tag):
        try:
            return reader.get_tagged(tag, -1)
        except UnicodeDecodeError:
            pass
    raise Malformed("it has no command's name")


def describe(bytes entry not None):
    """The name and arguments of a call of any class, with records as dicts. Raises Malformed."""
    cdef bytes data = call_in(entry)
    cdef Reader reader = new_reader(data, None, False)
    arguments = {}
    try:
        if not reader.skip(tags.MARK):
            name, stored = legacy.split_call(data)
            return name, {key: legacy.decode(value, Any) for key, value in stored.items()}
        name = read_header(reader)[2]
        while reader.at < len(data):
            key = read_atom(reader, tags.STR)
            reader.skip(tags.DEFAULT)
            arguments[key] = reader.read()
    except (Incompatible, RecursionError) as error:
        raise Malformed(str(error)) from None
    return name, arguments


cdef wrong_method(str owner, method, str kind):
    name = getattr(method, "__qualname__", method)
    return TypeError(
        f"{name} is not a @{kind} of {owner}. Name the method through its class, as in "
        f"node.call({owner}.a_command, ...) or node.read({owner}.a_query, ...)"
    )
