"""The znodes, their access lists and the requests that change them. All of it is replicated."""
