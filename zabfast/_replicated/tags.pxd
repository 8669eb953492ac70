# The first byte of each encoded value. A count, a size or a number is a varint.

cdef enum Tag:
    NONE = 0
    FALSE = 1
    TRUE = 2
    INT = 3  # zigzag
    BIG_INT = 4  # size, two's complement, little-endian
    FLOAT = 5
    STR = 6  # size, UTF-8
    BYTES = 7
    LIST = 8  # count, items
    TUPLE = 9
    SET = 10
    FROZENSET = 11
    DEQUE = 12  # maxlen, count, items
    DICT = 13  # count, pairs
    ORDERED_DICT = 14
    COUNTER = 15
    DEFAULTDICT = 16  # factory, count, pairs
    RECORD = 17  # layout, attributes
    ENUM = 18  # layout, value
    CONVERTED = 19  # layout, parts
    SHARED = 20  # a prefix: give the value a number
    AGAIN = 21  # the number of a value met before
    DEFAULT = 22  # a prefix: a reader that does not know this field may drop it

cdef enum:
    MARK = 0xC1  # starts a call or a snapshot. MessagePack, which format 1 used, never has it.
