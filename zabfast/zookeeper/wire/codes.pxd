"""The numbers of ZooKeeper's client protocol."""

cdef enum Opcode:
    CLOSE_SESSION = -11
    FAILED = -1  # only as the type of a multi's result
    CREATE = 1
    DELETE = 2
    EXISTS = 3
    GET_DATA = 4
    SET_DATA = 5
    GET_ACL = 6
    SET_ACL = 7
    GET_CHILDREN = 8
    SYNC = 9
    PING = 11
    GET_CHILDREN2 = 12
    CHECK = 13
    MULTI = 14
    CREATE2 = 15
    RECONFIG = 16
    CHECK_WATCHES = 17
    REMOVE_WATCHES = 18
    CREATE_CONTAINER = 19
    CREATE_TTL = 21
    MULTI_READ = 22
    AUTH = 100
    SET_WATCHES = 101
    SASL = 102
    GET_EPHEMERALS = 103
    GET_ALL_CHILDREN_NUMBER = 104
    SET_WATCHES2 = 105
    ADD_WATCH = 106
    WHO_AM_I = 107

# A reply's error code. -1 is left out: functions that return an outcome use it for an exception.
cdef enum Outcome:
    OK = 0
    RUNTIME_INCONSISTENCY = -2
    MARSHALLING_ERROR = -5
    UNIMPLEMENTED = -6
    BAD_ARGUMENTS = -8
    NO_NODE = -101
    NO_AUTH = -102
    BAD_VERSION = -103
    NO_CHILDREN_FOR_EPHEMERALS = -108
    NODE_EXISTS = -110
    NOT_EMPTY = -111
    INVALID_ACL = -114
    NOT_READ_ONLY = -119
    NO_WATCHER = -121
    AUTHENTICATION_REQUIRED = -124
    QUOTA_EXCEEDED = -125

cdef enum Event:
    CREATED = 1
    DELETED = 2
    DATA_CHANGED = 3
    CHILDREN_CHANGED = 4

cdef enum Permission:
    MAY_READ = 1
    MAY_WRITE = 2
    MAY_CREATE = 4
    MAY_DELETE = 8
    MAY_ADMIN = 16
