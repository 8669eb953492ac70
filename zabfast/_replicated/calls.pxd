from zabfast._replicated.reader cimport Reader
from zabfast._replicated.shapes cimport Shape


cdef class Parameter:
    cdef str name
    cdef bytes label
    cdef object default
    cdef Shape shape


cdef class Command:
    cdef readonly str name
    cdef object function, classes
    cdef bytes header
    cdef tuple parameters
    cdef dict annotations, places
    cdef Py_ssize_t positional

    cdef bytes encode(self, tuple args, dict kwargs, bint format_1)
    cdef tuple bind(self, tuple args, dict kwargs)
    cdef bytes write(self, tuple values)
    cdef Command read(self, Reader reader, list values)
    cdef Command read_format_1(self, dict stored, list values)
    cdef Command complete(self, list values)
    cdef run(self, machine, list values)


cdef class Interface:
    cdef readonly str name
    cdef readonly object classes
    cdef readonly int kinds
    cdef dict by_name, by_method, queries
    cdef Command latest  # the last to be applied, whose header the next entry likely has
    cdef frozenset fields, unreplicated

    cpdef bytes encode(self, command, tuple args, dict kwargs, bint format_1=*)
    cdef Command read(self, bytes entry, list values)
    cdef Command find(self, method)
    cdef Command command_named(self, name)
    cpdef str query_name(self, query)


cdef session_of(bytes entry)
cdef bytes call_in(bytes entry)
cdef tuple read_header(Reader reader)
