"""Server processes on loopback that take a zoo.cfg: zabfast's, or Debian's ZooKeeper."""

import contextlib
import signal
import socket
import sys
from pathlib import Path

from support.child import Child, free_ports, print_log_tails
from support.waiting import wait_for

JAVA = ["java", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dfile.encoding=UTF-8"]
# The path of a zoo.cfg completes each of these.
SERVERS = {
    "zabfast": [sys.executable, "-P", "-m", "zabfast", "serve"],
    "zookeeper": [
        *JAVA,
        "-Xmx256m",
        "-Dreadonlymode.enabled=true",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "-cp",
        "/usr/share/java/zookeeper.jar:/usr/share/java/slf4j-simple.jar",
        "org.apache.zookeeper.server.quorum.QuorumPeerMain",
    ],
}
SETTINGS = {
    "tickTime": 2000,
    "initLimit": 10,
    "syncLimit": 5,
    "clientPortAddress": "127.0.0.1",
    "maxClientCnxns": 0,
    "admin.enableServer": "false",
    "4lw.commands.whitelist": "*",
}


class Ensemble:
    """Servers 1 to `size`, of which the last `observers` observe. One server stands alone.

    Entering starts them and waits until all serve. `settings` adds lines to each zoo.cfg.
    """

    def __init__(self, root, size=3, server="zabfast", settings=None, observers=0):
        self.root = Path(root)
        self.command = SERVERS[server]
        self.ids = range(1, size + 1)
        self.processes = {}
        ports = iter(free_ports(3 * size))
        self.ports = {id: next(ports) for id in self.ids}
        self.peer_ports = {id: next(ports) for id in self.ids}
        shared = SETTINGS | (settings or {})
        if server == "zookeeper":
            # It takes some settings only as properties of its JVM.
            properties = [f"-D{key}={value}" for key, value in (settings or {}).items()]
            self.command = ["java", *properties, *self.command[1:]]
        for id in self.ids if size > 1 else ():
            role = "observer" if id > size - observers else "participant"
            peer = f"127.0.0.1:{self.peer_ports[id]}:{next(ports)}"
            shared[f"server.{id}"] = f"{peer}:{role};127.0.0.1:{self.ports[id]}"
        for id in self.ids:
            data_dir = self.root / str(id)
            data_dir.mkdir(parents=True)
            (data_dir / "myid").write_text(f"{id}\n")
            lines = shared | {"dataDir": data_dir, "clientPort": self.ports[id]}
            (self.root / f"{id}.cfg").write_text("".join(f"{k}={v}\n" for k, v in lines.items()))

    def __enter__(self):
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            for id in self.ids:
                self.start(id)
            self.leader()
            on_failure.pop_all()
        return self

    def __exit__(self, error_type, *_):
        for id in list(self.processes):
            self.stop(id)
        if error_type:
            print_log_tails(self.root)

    @property
    def hosts(self):
        """The connect string."""
        return ",".join(f"127.0.0.1:{port}" for port in self.ports.values())

    def start(self, id):
        command = [*self.command, self.root / f"{id}.cfg"]
        self.processes[id] = Child(command, self.root / f"{id}.log")

    def stop(self, id, how=signal.SIGKILL):
        """End a server, and return its exit status."""
        self.processes[id].send_signal(how)
        status = self.processes[id].wait(60)
        del self.processes[id]
        return status

    @contextlib.contextmanager
    def paused(self, id):
        self.processes[id].pause()
        try:
            yield
        finally:
            self.processes[id].resume()

    def ask(self, id, word):
        """The answer to a four-letter word."""
        with socket.create_connection(("127.0.0.1", self.ports[id]), timeout=5) as connection:
            connection.sendall(word.encode())
            return connection.makefile().read()

    def mode(self, id):
        """What `zkServer.sh status` would say: None unless the server is serving."""
        if (status := self.processes[id].poll()) is not None:
            raise RuntimeError(f"server {id} exited with status {status}")
        with contextlib.suppress(OSError):
            return self.ask(id, "srvr").partition("\nMode: ")[2].partition("\n")[0] or None
        return None

    def leader(self):
        """Wait until every running server serves writes, and return the id of the one leading."""

        def agreed():
            modes = {id: self.mode(id) for id in self.processes}
            leading = [id for id, mode in modes.items() if mode not in ("follower", "observer")]
            return len(leading) == 1 and modes[leading[0]] in ("leader", "standalone") and leading

        return wait_for(agreed, "every server to follow one leader")[0]
