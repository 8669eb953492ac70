"""A model of ZooKeeper that writes its data files. It shares no code with the importer.

It applies each transaction once, in order, so its tree is the truth. Its snapshots are fuzzy, as
ZooKeeper's are, but at moments that the test chooses.
"""

import gzip
import random
import zlib
from dataclasses import dataclass

import cramjam
from support.zkwire import OPEN_ACL, Stat, pack

CONTAINER = -(2**63)
TTL = -(2**56)
SESSION = 1 << 56 | 0x1234 << 16
READ_ACL = [(1, "world", "anyone")]


@dataclass
class Znode:
    data: bytes | None = b""
    acl: int = -1
    czxid: int = 0
    mzxid: int = 0
    ctime: int = 0
    mtime: int = 0
    version: int = 0
    created: int = 0
    aversion: int = 0
    owner: int = 0
    pzxid: int = 0

    def stored(self):
        data, acl, *stat = vars(self).values()
        return pack("bqqqqqiiiqq", data, acl, *stat)

    def digest(self, path):
        zxids, times = (self.czxid, self.mzxid, self.pzxid), (self.ctime, self.mtime)
        rest = self.version, self.created, self.aversion, self.owner
        return zlib.crc32(path + (self.data or b"") + pack("qqqqqiiiq", *zxids, *times, *rest))


def parent_of(path):
    return path.rpartition("/")[0]


def record(transaction):
    return pack("qb", zlib.adler32(transaction), transaction) + b"B"


def sealed(data):
    return data + pack("qs", zlib.adler32(data), "/")


def snappy(data, block=4096):
    blocks = (data[start : start + block] for start in range(0, len(data), block))
    packed = (pack("b", bytes(cramjam.snappy.compress_raw(each))) for each in blocks)
    return b"\x82SNAPPY\0" + pack("ii", 1, 1) + b"".join(packed)


PACKERS = {"": bytes, ".gz": gzip.compress, ".snappy": snappy}


class ZooKeeper:
    """`release` is the N of 3.N. The root's path is "". A step is (type, body, effect)."""

    def __init__(self, data_dir, release=8, epoch=1):
        self.data_dir, self.folder = data_dir, data_dir / "version-2"
        self.folder.mkdir(parents=True)
        self.release = release
        self.has_digests = self.lists_ephemerals = release >= 6
        self.charset = "utf-8"
        self.zxid, self.sessions, self.acls = 0, {}, {}
        self.nodes = {path: Znode() for path in ("", "/zookeeper", "/zookeeper/quota")}
        if release > 4:
            self.nodes["/zookeeper/config"] = Znode(acl=self._number(READ_ACL), aversion=-1)
            self.snapshot()
        self.log = None
        self.session_ends = set()
        self.next_zxid = 1
        if epoch:
            self.elect(epoch)

    def elect(self, epoch):
        self.next_zxid = epoch << 32 | 1
        for name in ("currentEpoch", "acceptedEpoch"):
            (self.folder / name).write_text(str(epoch))

    def roll(self, padding=100):
        if self.log:
            self._append(bytes(padding))
        self.log = None

    def commit(self, step, session=SESSION):
        type, body, effect = step
        self.zxid, self.next_zxid = self.next_zxid, self.next_zxid + 1
        effect()
        if not self.log:
            self.log = self.folder / f"log.{self.zxid:x}"
            self.log.write_bytes(b"ZKLG" + pack("iq", 2, 0))
        digest = pack("iq", 2, self.digest()) if self.has_digests and type != -1 else b""
        header = pack("qiqqi", session, 7, self.zxid, self.time, type)
        return self._append(record(header + body + digest))

    @property
    def time(self):
        return 1_700_000_000_000 + self.zxid % 10**6

    def digest(self):
        return sum(
            node.digest(path.encode(self.charset, "replace"))
            for path, node in self.nodes.items()
            if not path.startswith("/zookeeper/")
        )

    def children(self, path):
        return [child for child in self.nodes if child and parent_of(child) == path]

    def create(self, path, data=b"", acl=OPEN_ACL, owner=0, type=1):
        """An ephemeral node must be committed in its owner's session."""
        parent = self.nodes[parent_of(path)]

        def effect():
            zxid, time = self.zxid, self.time
            parent.created, parent.pzxid = parent.created + 1, zxid
            stat = zxid, zxid, time, time, 0, 0, 0, owner, zxid
            self.nodes[path] = Znode(data, self._number(acl), *stat)

        body = pack("sbA", path, data, acl)
        if owner == CONTAINER:
            return 19, body + pack("i", parent.created + 1), effect
        if 0 < owner - TTL < 2**40 and owner not in self.sessions:
            return 21, body + pack("iq", parent.created + 1, owner - TTL), effect
        return type, body + pack("?i", owner != 0, parent.created + 1), effect

    def delete(self, path, type=2):
        return type, pack("s", path), lambda: self._remove(path)

    def set_data(self, path, data):
        node = self.nodes[path]

        def effect():
            node.data, node.mzxid, node.mtime = data, self.zxid, self.time
            node.version += 1

        return 5, pack("sbi", path or "/", data, node.version + 1), effect

    def set_acl(self, path, acl):
        node = self.nodes[path]

        def effect():
            node.acl, node.aversion = self._number(acl), node.aversion + 1

        return 7, pack("sAi", path or "/", acl, node.aversion + 1), effect

    def error(self):
        return -1, pack("i", -101), lambda: None

    def multi(self, *steps):
        """No step may depend on another."""
        body = pack("i", len(steps)) + b"".join(pack("ib", type, body) for type, body, _ in steps)
        failed = any(type == -1 for type, _, _ in steps)
        return 14, body, lambda: failed or [effect() for _, _, effect in steps]

    def open_session(self, id=SESSION, timeout=30_000):
        self.commit((-10, pack("i", timeout), lambda: self.sessions.update({id: timeout})), id)

    def close_session(self, id):
        paths = [path for path, node in self.nodes.items() if node.owner == id]
        body = pack("S", paths) if self.lists_ephemerals else b""
        self.commit((-11, body, lambda: [self.sessions.pop(id), *map(self._remove, paths)]), id)
        self.session_ends.add(self.zxid)

    def snapshot(self, meanwhile=lambda: None, suffix=""):
        """`meanwhile` is called wherever ZooKeeper can apply transactions."""
        path = self.folder / f"snapshot.{self.zxid:x}{suffix}"
        meanwhile()
        parts = [b"ZKSN", pack("iqi", 2, -1, len(self.sessions))]
        parts += [pack("qi", *session) for session in self.sessions.items()]
        meanwhile()
        parts += [pack("i", len(self.acls)), *(pack("qA", *each) for each in self.acls.items())]
        waiting = [""]
        while waiting:
            meanwhile()
            if (at := waiting.pop()) in self.nodes:
                parts += [pack("s", at), self.nodes[at].stored()]
                waiting += self.children(at)
        data = sealed(b"".join(parts) + pack("s", "/"))
        if self.has_digests:
            data = sealed(data + pack("qiq", self.zxid, 2, self.digest()))
        if self.release >= 9:
            data = sealed(data + pack("q", self.zxid))
        path.write_bytes(PACKERS[suffix](data))
        return path

    def seen(self, path):
        """The data, ACL and Stat that a client would get."""
        node, children = self.nodes[path], len(self.children(path))
        stat = Stat(
            *(node.czxid, node.mzxid, node.ctime, node.mtime, node.version),
            *(2 * node.created - children, node.aversion),
            node.owner if node.owner in self.sessions else 0,
            *(len(node.data or b""), children, node.pzxid),
        )
        return node.data, self.acls.get(node.acl, OPEN_ACL), stat

    def _append(self, data):
        with self.log.open("ab") as file:
            return file.tell(), file.write(data)

    def _number(self, acl):
        numbers = [number for number, known in self.acls.items() if known == acl]
        self.acls[number := (numbers or [len(self.acls) + 1])[0]] = acl
        return number

    def _remove(self, path):
        del self.nodes[path]
        self.nodes[parent_of(path)].pzxid = self.zxid


class Workload(random.Random):
    """Random transactions over so few paths that a snapshot often meets their later selves."""

    def __init__(self, zookeeper, seed):
        super().__init__(seed)
        self.zookeeper = zookeeper

    def run(self, count):
        for _ in range(count):
            zookeeper, chance = self.zookeeper, self.random()
            if chance < 0.04 or not zookeeper.sessions:
                server = self.choice([0, 1, 127, -56])  # -56 is server 200
                zookeeper.open_session(server << 56 | self.getrandbits(55) | 1 << 50)
                continue
            session = self.choice(list(zookeeper.sessions))
            if chance < 0.07:
                zookeeper.close_session(session)
            elif chance < 0.2:
                steps = [self.step(session, self.path(top), in_multi=True) for top in "ab"]
                # Two creates in one parent would depend on each other.
                independent = steps[0][0] in (-1, 2, 5, 20) or steps[1][0] in (-1, 2, 5, 20)
                zookeeper.commit(zookeeper.multi(*steps[: 1 + independent]), session)
            else:
                zookeeper.commit(self.step(session, self.path(self.choice("abc"))), session)

    def path(self, top):
        return "/" + "/".join([top, *self.choices("xé", k=self.choice([0, 1, 1, 2]))])

    def step(self, session, path, in_multi=False):
        zookeeper = self.zookeeper
        data = self.choice([None, b"", b"B", self.randbytes(20)])
        acl = self.choice([OPEN_ACL, [*OPEN_ACL, (1, "ip", f"10.0.0.{self.randrange(200)}")]])
        while parent_of(path) not in zookeeper.nodes:
            path = parent_of(path)
        if path not in zookeeper.nodes:
            if zookeeper.nodes[parent_of(path)].owner in zookeeper.sessions:
                return zookeeper.error()
            owners = [0, 0, session, CONTAINER, TTL | 10**12][: 3 if zookeeper.release < 5 else 5]
            return zookeeper.create(path, data, acl, self.choice(owners), self.choice([1, 15]))
        if self.random() < 0.6:
            while children := zookeeper.children(path):
                path = self.choice(children)
            return zookeeper.delete(path, self.choice([2, 20]))
        if in_multi or self.random() < 0.5:
            return zookeeper.set_data(path, data)
        return zookeeper.set_acl(path, acl)


def busy_zookeeper(data_dir, seed, release=8, suffix="", count=60):
    """One that took a snapshot under load, between other transactions."""
    zookeeper = ZooKeeper(data_dir, release)
    workload = Workload(zookeeper, seed)
    workload.run(count)
    zookeeper.roll()
    zookeeper.snapshot(lambda: workload.run(workload.choice([0, 1, count // 4])), suffix)
    workload.run(workload.choice([0, 0, 5]))
    zookeeper.roll()
    return zookeeper
