cpdef detach(value, classes)
