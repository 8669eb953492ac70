cpdef detach(value)
