"""Says the same things to two servers, and raises Mismatch when their answers differ.

Zxids, times and session ids are each server's own. They are compared by what they mean: zxids must
pair up one to one and in the same order, a zxid has one time, and an owner is one of the sessions.
"""

import base64
import bisect
import collections
import contextlib
import hashlib
import itertools
import time
from pathlib import Path

from support.waiting import wait_for
from support.zkwire import Connection, Event, Reply, Stat, request, sasl_client

LAST_SEEN = "the last zxid seen before reconnecting"  # stands for it in a setWatches request
CLOSED = "closed"


def digest(credential):
    hashed = base64.b64encode(hashlib.sha1(credential.encode()).digest()).decode()
    return f"{credential.partition(':')[0]}:{hashed}"


SUPER = "super:secret"
SETTINGS = {
    "extendedTypesEnabled": "true",
    "enforceQuota": "true",
    "authProvider.1": "org.apache.zookeeper.server.auth.SASLAuthenticationProvider",
    "authProvider.2": "org.apache.zookeeper.server.auth.X509AuthenticationProvider",
    "java.security.auth.login.config": Path(__file__).with_name("jaas.conf"),
    "superUser": "root",
    "DigestAuthenticationProvider.superDigest": digest(SUPER),
    # Nothing may happen by the clock, which would strike the two servers at different moments.
    "znode.container.checkIntervalMs": 10**9,
    "maxSessionTimeout": 600_000,
}


class Mismatch(AssertionError):
    pass


class Zxid(int):
    pass


class Side:
    """One ensemble, with a connection for each numbered session."""

    def __init__(self, ensemble):
        self.name = ensemble.root.name
        self.ports = list(ensemble.ports.values())
        self.connections = {}
        self._servers = {}
        self._last_seen = {}
        self._latest_server = None
        self._times = {0: 0}
        self._started = time.time()

    def connect(self, who, server, timeout_ms, resume, password=None):
        self._servers[who] = port = self.ports[server % len(self.ports)]
        old = self.connections[who] if resume else None
        known = (old.session, password or old.password, old.zxid) if old else ()

        def attempt():
            # A server that is behind what the session has seen refuses it until it catches up.
            with contextlib.suppress(ConnectionError):
                return Connection(port, timeout_ms, *known)

        new = wait_for(attempt, "a handshake")
        if new.session:
            self.connections[who] = new
            self._last_seen[who] = new.zxid
        else:
            new.close()
        return [("timeout", new.timeout_ms, "resumed", new.session == (old and old.session))]

    def exchange(self, who, requests, last=False):
        """What the server says to these requests. After the `last`, it should hang up."""
        connection = self.connections[who]
        requests = [
            r._replace(args=tuple(self._last_seen[who] if a is LAST_SEEN else a for a in r.args))
            for r in requests
        ]
        heard = []
        try:
            if len(self.ports) > 1 and self._servers[who] != self._latest_server:
                heard += list(connection.pipeline([request("sync", "/")]))[:-1]
                self._latest_server = self._servers[who]
            for message in connection.pipeline(requests):
                heard.append(self._plain(message, connection))
            if last and connection.ended():
                heard.append(CLOSED)
        except ConnectionError:
            heard.append(CLOSED)
        except Exception as error:
            raise Mismatch(f"the {self.name} failed on {requests!r:.3000}: {error!r}") from error
        return heard

    def log_in(self, who, user, password):
        """A SASL exchange, whose tokens are each server's own. Gives what else was heard."""
        connection, sasl, heard = self.connections[who], sasl_client(user, password), []
        token = b""
        while not sasl.complete:
            *events, reply = connection.pipeline([request("sasl", token)])
            heard += [*events, reply._replace(values=())]
            if reply.error:
                return [*heard, connection.ended()]
            token = sasl.process(reply.values[0])
        return heard

    def _plain(self, value, connection):
        if isinstance(value, Stat):
            return self._plain_stat(value, connection)
        if isinstance(value, Reply):
            return value._replace(values=tuple(self._plain(v, connection) for v in value.values))
        if isinstance(value, list) and all(isinstance(item[0], str) for item in value):
            return sorted(value)  # names and identities come in no order
        if isinstance(value, list):
            # An ACL keeps its order, except among the identities that an auth entry stood for.
            runs = itertools.groupby(value, lambda e: (e[0], e[1] in ("digest", "sasl") or e[1]))
            return [entry for _, run in runs for entry in sorted(run)]
        return value

    def _plain_stat(self, stat, connection):
        for zxid, when in ((stat.czxid, stat.ctime), (stat.mzxid, stat.mtime)):
            assert self._times.setdefault(zxid, when) == when, f"a zxid has two times in {stat}"
            assert not zxid or self._started - 1 < when / 1000 < time.time() + 1, f"time in {stat}"
        assert max(stat.mzxid, stat.pzxid) <= connection.zxid, f"{stat} is ahead of its header"
        owners = {c.session: f"session {who}" for who, c in self.connections.items()}
        zxids = {name: Zxid(getattr(stat, name)) for name in ("czxid", "mzxid", "pzxid")}
        return stat._replace(ctime=0, mtime=0, owner=owners.get(stat.owner, stat.owner), **zxids)

    def clear(self):
        """End every session, and delete every node that can be."""
        for who, connection in list(self.connections.items()):
            connection.close()
            self.connect(who, 0, 600_000, resume=True)
            if self.connections[who] is not connection:
                self.connections[who].call("closeSession")
            self.connections.pop(who).close()
        with contextlib.closing(Connection(self.ports[0])) as admin:
            admin.call("auth", 0, "digest", SUPER.encode())

            def delete(path):
                for names in admin.call("getChildren", path, False).values:
                    for name in names:
                        delete(f"{path.rstrip('/')}/{name}")
                admin.call("delete", path, -1)

            delete("/")
            admin.call("closeSession")
        self._latest_server = None


class Pair:
    def __init__(self, oracle, subject):
        self.sides = Side(oracle), Side(subject)
        self.transcript = []
        self.seen = collections.Counter()
        self.plant = None  # alters what the subject says, to show that the comparison can fail
        self._zxids = [(0, 0)]

    def connect(self, who, server, timeout_ms=600_000, resume=False, password=None):
        heard = [side.connect(who, server, timeout_ms, resume, password) for side in self.sides]
        self._compare(f"{who} connects: {timeout_ms=}, {resume=}, {password=}", *heard)

    def log_in(self, who, user, password):
        """Whether it succeeded."""
        heard = [side.log_in(who, user, password) for side in self.sides]
        self._compare(f"{who} logs in by SASL as {user}:{password}", *heard)
        replies = [each for each in heard[0] if isinstance(each, Reply)]
        self.seen.update((reply.op, reply.error) for reply in replies)
        return not replies[-1].error

    def disconnect(self, who):
        self.transcript.append(f"{who} disconnects")
        for side in self.sides:
            side.connections[who].close()

    def send(self, who, requests, last=False, any_order=False):
        """Pipeline the requests to both servers, and return the oracle's replies."""
        step = f"{who} sends {requests!r:.3000}"
        expected, got = (side.exchange(who, requests, last) for side in self.sides)
        if any_order:
            expected, got = (_events_sorted(heard) for heard in (expected, got))
        self._compare(step, expected, self.plant(got) if self.plant else got, requests)
        for message in expected:
            if isinstance(message, Event):
                self.seen["event", message.type] += 1
            elif isinstance(message, Reply):
                self.seen[message.op, message.error] += 1
        return [message for message in expected if isinstance(message, Reply)]

    def clear(self):
        for side in self.sides:
            side.clear()
        self.transcript.clear()

    def _compare(self, step, expected, got, requests=()):
        self.transcript += [step, f"    -> {expected!r:.3000}"]
        for ours, theirs in zip([*expected, "nothing"], [*got, "nothing"], strict=False):
            if not self._same(ours, theirs):
                asked = requests[0] if requests else step
                raise Mismatch(f"at {asked!r:.900}\nexpected {ours!r:.900}\ngot {theirs!r:.900}")
            if isinstance(ours, Reply):
                requests = requests[1:]

    def _same(self, ours, theirs):
        if type(ours) is not type(theirs):
            return False
        if isinstance(ours, Zxid):
            return self._pairs_up(ours, theirs)
        if isinstance(ours, tuple | list):
            return len(ours) == len(theirs) and all(map(self._same, ours, theirs))
        return ours == theirs

    def _pairs_up(self, ours, theirs):
        at = bisect.bisect_left(self._zxids, (ours,))
        above = self._zxids[at] if at < len(self._zxids) else (None, float("inf"))
        if above[0] == ours:
            return above[1] == theirs
        fits = self._zxids[at - 1][1] < theirs < above[1]
        if fits:
            self._zxids.insert(at, (ours, theirs))
        return fits


def _events_sorted(heard):
    count = next((i for i, message in enumerate(heard) if not isinstance(message, Event)), None)
    return heard if count is None else sorted(heard[:count]) + heard[count:]
