"""One round of random requests, by a few sessions, on a tree small enough that they collide.

It steers clear of the cases in differences.py, and says so where it does.
"""

import random

from compat.pair import LAST_SEEN, SUPER, digest
from support.zkwire import OPEN_ACL, Request, Stat, request

SESSIONS = range(4)
NAMES = ("a", "b", "é")
USERS = ("ann:pw", "bob:pw", "bob:other", "nopassword")
IDENTITIES = [
    *[("world", "anyone")] * 3,
    *[("digest", digest(user)) for user in USERS],
    *[("auth", ""), ("auth", "ignored")],
    *[("sasl", name) for name in ("ann", "bob", "ann/host@REALM", "")],
    *[("x509", name) for name in ("CN=ann", r'cn=a\,b + UID="c,d"; 1.2.3=#1600', "")],
    *[("ip", ip) for ip in ("127.0.0.1", "127.0.0.0/8", "127.0.0.2", "127.0.0.2/30")],
    *[("ip", ip) for ip in ("127.128.0.0/9", "127.0.0.2/0")],
]
BAD_IDENTITIES = [
    *[("world", "someone"), ("nonesuch", "x"), ("", ""), ("super", ""), ("digest", "a:b:c")],
    *[("sasl", "a@b@c"), ("sasl", "a/b/c@d"), ("x509", "ann"), ("x509", "CN=a,"), ("x509", "X=a")],
    *[("digest", "ann"), ("digest", "ann:"), ("digest", ":x")],
    *[("ip", ip) for ip in ("127.0.0", "127.0.0.256", "127.0.0.1/33", "127.0.0.1/x", "x")],
]
BAD_ENDINGS = ("/", "//a", "/.", "/..", "/./a", "/a\0", "/\x01", "/\x7f", "/\ue000", "/\U0001f600")
ODD_ENDINGS = ("/...", "/.a", "/a b", "/\xa0", "/\uf900")
BUILT_IN = ("/", "/zookeeper", "/zookeeper/quota")
USUAL_FLAGS = (0, 0, 0, 0, 1, 1, 2, 3)
FLAGS = {
    "create": USUAL_FLAGS,
    "create2": USUAL_FLAGS,
    "createContainer": (4,),
    "createTTL": (5, 6),
}
NULLABLE = {*FLAGS, "delete", "setData", "getData", "getChildren", "getChildren2", "getACL", "sync"}
ONE_SHOT, PERSISTENT, RECURSIVE = None, 0, 1
NO_NODE, NO_AUTH = -101, -102
SOFT_LIMITS = b"count=3,bytes=10"
HARD_LIMITS = (
    b"count=-1,bytes=-1=;byteHardLimit=-1;countHardLimit=8",
    b"count=2,bytes=-1=;byteHardLimit=14;countHardLimit=-1",
    b"count=-1,bytes=4=;byteHardLimit=20;countHardLimit=12",
)


def unsettling(asked):
    """Listed: a write pipelined behind setACL, or behind a create with another opcode's flags."""
    if asked.op == "multi":
        return any(map(unsettling, asked.args))
    return asked.op == "setACL" or (asked.op in FLAGS and asked.args[3] not in FLAGS[asked.op])


class Round:
    def __init__(self, pair, seed, root):
        self.pair = pair
        self.random = random.Random(seed)
        self.root = root
        self.count = 0
        self.nodes = {}  # path: the last Stat seen, or None; a hint, not a model
        self.away = set()
        self.modes = {}
        self.logged_in = set()
        self.quota = f"/zookeeper/quota{root}"
        self.limited = self.chance(0.25)

    def run(self, operations):
        for who in SESSIONS:
            self.pair.connect(who, who)
        # The second keeps the root from being deleted, after which little else could succeed.
        for path in (self.root, f"{self.root}/anchor"):
            self.pair.send(0, [request("create", path, b"", OPEN_ACL, 0)])
        self.nodes[self.root] = None
        for name, data in ("", b""), ("/zookeeper_limits", SOFT_LIMITS), ("/zookeeper_stats", b""):
            self.pair.send(0, [request("create", self.quota + name, data, OPEN_ACL, 0)])
        steps = {
            self.read_usage: 5,
            self.change_limits: 1 if self.limited else 0,
            self.log_in: 1,
            self.burst: 100,
            self.watch_existence: 8,
            self.authenticate: 2,
            self.leave: 1,
            self.offend: 0.5,
            self.close_session: 0.7,
        }
        while self.count < operations:
            who = self.random.choice(SESSIONS)
            if who not in self.away:
                self.weighted(steps)(who)
            elif self.chance(0.3):
                self.resume(who)
        self.drain()
        self.pair.connect("auditor", 0)
        self.pair.send("auditor", [request("auth", 0, "digest", SUPER.encode())])
        self.audit(self.root)

    def audit(self, path):
        reads = [request(op, path, False) for op in ("getChildren", "getData")]
        children, *_ = self.pair.send("auditor", [*reads, request("getACL", path)])
        for name in children.values[0] if children.values else ():
            self.audit(f"{path}/{name}")

    def send(self, who, *requests, **options):
        self.count += len(requests)
        replies = self.pair.send(who, requests, **options)
        for asked, reply in zip(requests, replies, strict=False):
            self.learn(asked, reply)
        return replies

    def learn(self, asked, reply):
        if reply.error == NO_NODE:
            self.nodes.pop(asked.args[0], None)
        if reply.error:
            return
        if asked.op == "multi":
            if all(result.op != "error" for result in reply.values):
                for entry, result in zip(asked.args, reply.values, strict=True):
                    self.learn(entry, result)
        elif asked.op in FLAGS:
            self.nodes[reply.values[0]] = None
        elif asked.op == "delete":
            self.nodes.pop(asked.args[0], None)
        elif reply.values and isinstance(reply.values[-1], Stat) and asked.args[0] in self.nodes:
            self.nodes[asked.args[0]] = reply.values[-1]

    def drain(self, any_order=False):
        """Compare the events that are waiting for each session."""
        for who in set(SESSIONS) - self.away:
            self.pair.send(who, [request("ping")], any_order=any_order)

    # Steps

    def burst(self, who):
        requests = []
        for _ in range(self.random.choice((1, 1, 2, 4, 12))):
            requests.append(self.any_request(who))
            # Listed: writes that are pipelined or in one multi, under a hard limit.
            if unsettling(requests[-1]) or self.limited:
                break
        self.send(who, *requests)

    def watch_existence(self, who):
        path = self.private(who) if self.chance(0.2) else self.path(known=0.5)
        # Listed: exists needs READ.
        if self.send(who, request("getData", path, False))[0].error != NO_AUTH:
            self.send(who, request("exists", path, self.watch(who, path)))

    def authenticate(self, who):
        # ZooKeeper answers this out of order, so it travels alone.
        credential = SUPER if self.chance(0.1) else self.random.choice((*USERS, "super:guess"))
        self.send(
            who, request("auth", 0, self.weighted({"digest": 9, "ip": 1}), credential.encode())
        )

    def log_in(self, who):
        self.drain()
        user = self.weighted({"ann": 5, "bob": 5, "super": 1, "root": 1, "nobody": 1})
        if who not in self.logged_in:
            self.logged_in.add(who)
            # ZooKeeper 3.8.0 admits an unknown user who gives the last known user's password.
            password = "pw" if self.chance(0.9) and user != "nobody" else "guess"
            if not self.pair.log_in(who, user, password):
                self.pair.disconnect(who)
                self.away.add(who)

    def read_usage(self, who):
        self.send(who, request("getData", f"{self.quota}/zookeeper_stats", False))

    def change_limits(self, who):
        limits = self.random.choice((SOFT_LIMITS, *HARD_LIMITS))
        self.send(who, request("setData", f"{self.quota}/zookeeper_limits", limits, -1))

    def leave(self, who):
        self.drain()
        self.pair.disconnect(who)
        self.away.add(who)

    def offend(self, who):
        """Say something that costs the connection, but not the session."""
        self.drain()
        offences = [
            request("unknown"),
            request("auth", 0, self.random.choice(("world", "nonesuch", "")), b"x"),
            Request("auth", (0, "digest", b"ann:pw"), cut=3),
            request("setData", self.root, bytes(1 << 20), -1),
        ]
        self.send(who, self.random.choice(offences), last=True)
        self.pair.disconnect(who)
        self.away.add(who)

    def resume(self, who):
        server = self.random.randrange(6)
        if self.chance(0.2):
            self.pair.connect(who, server, resume=True, password=self.random.randbytes(16))
        self.pair.connect(who, server, resume=True)
        self.away.remove(who)
        self.logged_in.discard(who)
        if self.chance(0.5):
            self.authenticate(who)
        modes = [ONE_SHOT] * 3 + [PERSISTENT, RECURSIVE] * self.chance(0.5)
        lists = [
            [path for path in self.some(self.node, 4) if self.mode(who, path) == mode]
            for mode in modes
        ]
        op = "setWatches" if len(lists) == 3 else "setWatches2"
        self.send(who, request(op, LAST_SEEN if self.chance(0.8) else 0, *lists))

    def close_session(self, who):
        # A session's ephemerals go in no particular order.
        self.drain()
        self.send(who, request("closeSession"), last=True, any_order=True)
        self.pair.disconnect(who)
        self.pair.connect(who, self.random.randrange(6), resume=True)
        self.pair.connect(who, self.random.randrange(6), self.random.choice((300_000, 10**9)))
        self.drain(any_order=True)

    # Requests

    def any_request(self, who):
        path = self.path()
        makers = {
            self.write: 40,
            lambda: request("multi", *self.some(self.multi_entry, 1 if self.limited else 5)): 10,
            lambda: request("multiRead", *self.some(self.read_entry, 4)): 2,
            lambda: request("setACL", self.own_path(), self.acl(0.6), self.version(path)): 4,
            lambda: request("getData", path, self.watch(who, path)): 10,
            lambda: request("getChildren", path, self.watch(who, path)): 5,
            lambda: request("getChildren2", path, self.watch(who, path)): 5,
            lambda: request("getACL", path): 4,
            lambda: request("getAllChildrenNumber", path): 2,
            lambda: request("getEphemerals", self.random.choice((path, self.node()[:-1], "/"))): 2,
            lambda: request("sync", self.node()): 1,
            lambda: request("ping"): 1,
            lambda: request("whoAmI"): 1,
            lambda: request("reconfig", None, "9", None, -1): 0.3,
            lambda: self.add_watch(who): 6,
            lambda: self.find_watch(who): 4,
        }
        made = self.weighted(makers)()
        # Listed: a null path.
        if made.op in NULLABLE and self.chance(0.003):
            return made._replace(args=(None, *made.args[1:]))
        return made._replace(cut=self.random.randint(1, 20)) if self.chance(0.01) else made

    def write(self):
        return self.weighted({self.create: 5, self.delete: 2, self.set_data: 3})()

    def create(self):
        op = self.weighted({"create": 6, "create2": 3, "createContainer": 1, "createTTL": 1})
        flags = self.random.choice(FLAGS[op] if self.chance(0.95) else range(-1, 9))
        ttl = self.weighted({10**9: 20, 2**40 - 1: 1, 2**40: 1, 0: 1, -1: 1})
        if flags not in (5, 6):
            ttl = abs(ttl)  # Listed: createTTL of a node that has no TTL.
        extra = (ttl,) if op == "createTTL" else ()
        return request(op, self.path(known=0.1), self.data(), self.acl(0.15), flags, *extra)

    def delete(self):
        path = self.path()
        return request("delete", path, self.version(path))

    def set_data(self):
        path = self.own_path()
        return request("setData", path, self.data(), self.version(path))

    def multi_entry(self):
        path = self.path()
        entry = request("check", path, self.version(path)) if self.chance(0.2) else self.write()
        # Listed: create2 in a multi.
        return entry._replace(op="create") if entry.op == "create2" else entry

    def read_entry(self):
        return request(self.random.choice(("getData", "getChildren")), self.path(), False)

    def add_watch(self, who):
        for path in (self.node() for _ in range(6)):
            if (mode := self.mode(who, path)) is not ONE_SHOT:
                return request("addWatch", path, mode)
        return request("addWatch", path, 7)

    def find_watch(self, who):
        op = self.random.choice(("checkWatches", "removeWatches"))
        # Listed: checkWatches of a path that others watch.
        path = self.private(who) if op == "checkWatches" or self.chance(0.2) else self.node()
        # Listed: removing a persistent watch.
        kind = self.random.choice((1, 2, 3, 3, 9)) if self.mode(who, path) is ONE_SHOT else 3
        return request(op, path, kind)

    # Fields

    def mode(self, who, path):
        """Listed: watches of several modes on a path. A session keeps to one mode a path."""
        if (who, path) not in self.modes:
            self.modes[who, path] = self.weighted({ONE_SHOT: 4, PERSISTENT: 1, RECURSIVE: 1})
        return self.modes[who, path]

    def watch(self, who, path):
        return self.mode(who, path) is ONE_SHOT and self.chance(0.7)

    def node(self, known=0.85):
        """A valid path in this round's tree, of a node that may well exist."""
        path = self.random.choice(list(self.nodes))
        if self.chance(known):
            return path
        parent = path if path.count("/") < 4 else self.root
        return "/".join((parent, *self.random.choices(NAMES, k=1 + self.chance(0.1))))

    def path(self, known=0.85):
        if self.chance(0.93):
            return self.node(known)
        if self.chance(0.3):
            return self.random.choice(("", "a", "a/b", self.root[1:], *BUILT_IN[1:]))
        return self.node() + self.random.choice(BAD_ENDINGS + ODD_ENDINGS)

    def private(self, who):
        return f"{self.root}/only{who}"

    def own_path(self):
        """Any path but a built-in node, whose changes would outlast the round."""
        path = self.path()
        return self.node() if path in ("", *BUILT_IN) else path

    def version(self, path):
        stat = self.nodes.get(path)
        return self.random.choice(
            (-1, -1, -1, -1, -1, 0, 1, -2, *[stat.version if stat else 0] * 2)
        )

    def data(self):
        return self.weighted({None: 1, b"": 1, self.random.randbytes(3): 8, bytes(70_000): 0.02})

    def acl(self, unusual):
        if not self.chance(unusual):
            return OPEN_ACL if self.chance(0.998) else None
        entries = [
            (
                self.random.choice((31, 31, self.random.randrange(32))),
                *self.random.choice(BAD_IDENTITIES if self.chance(0.08) else IDENTITIES),
            )
            for _ in range(self.weighted({0: 1, 1: 6, 2: 6, 4: 4}))
        ]
        entries += entries[:1] * self.chance(0.1)
        # Listed: a repeated auth entry with a null id. Only the first entry has one.
        return [(self.random.randrange(32), "auth", None)] * self.chance(0.1) + entries

    def chance(self, probability):
        return self.random.random() < probability

    def weighted(self, weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def some(self, make, most):
        return [make() for _ in range(self.random.randint(0, most))]
