cdef extern from "Python.h":
    ctypedef struct Allocating "PyTypeObject":
        object (*tp_alloc)(Allocating*, Py_ssize_t)


cdef inline object allocate(cls):
    """A zeroed instance of an extension type, which `object.__new__` would refuse to make."""
    return (<Allocating*>cls).tp_alloc(<Allocating*>cls, 0)
