"""What the files in deploy/ ask for, run as real processes with no container engine.

Each has a network namespace, and through bubblewrap a container's mounts, user and process ids.
The image's own Python and zabfast are replaced by those that run the tests.
"""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from support.child import Child
from support.namespaces import inside

import zabfast

ROOT = Path(__file__).parents[2]
IMAGE = [
    line.split(maxsplit=1)
    for line in (ROOT / "Dockerfile").read_text().rpartition("\nFROM ")[2].splitlines()[1:]
    if not line.startswith("#")
]
SECRETS = {"members": "between members", "clients": "for clients"}
_FETCH = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1], timeout=5)"


def in_image(instruction):
    return [rest for name, rest in IMAGE if name == instruction]


@dataclass
class Container:
    name: str  # as others look it up
    command: list
    environment: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)
    volume: tuple = ()  # its name, and where it is mounted
    probes: list = field(default_factory=list)  # each a command, or the port and path of a URL


def only_listing(count, path):
    """A file as its user would edit it for that many voters."""
    text = (ROOT / "deploy" / path).read_text().replace("replicas: 3", f"replicas: {count}")
    for id in range(count + 1, 4):
        text = re.sub(rf",{id}=[\w.-]+:\d+| *server\.{id}=.*\n", "", text)
    return text


def from_compose(kind, count):
    compose = yaml.safe_load(only_listing(count, "compose.yaml").replace("$$", "$"))
    chosen = [(name, it) for name, it in compose["services"].items() if kind in it["profiles"]]
    for name, service in chosen[:count]:
        files = {f"/run/secrets/{each}": SECRETS[each] for each in service["secrets"]}
        for each in service.get("configs", ()):
            files[each["target"]] = compose["configs"][each["source"]]["content"]
        [volume] = service["volumes"]
        form, *check = service["healthcheck"]["test"]
        assert form == "CMD"
        command = _command(service.get("entrypoint"), service["command"])
        yield Container(name, command, service["environment"], files, volume.split(":"), [check])


def from_kubernetes(kind, count):
    objects = list(yaml.safe_load_all(only_listing(count, f"kubernetes-{kind}.yaml")))

    def named(kind, name):
        return next(it for it in objects if (it["kind"], it["metadata"]["name"]) == (kind, name))

    [stateful] = [each for each in objects if each["kind"] == "StatefulSet"]
    spec, pod = stateful["spec"], stateful["spec"]["template"]["spec"]
    # Without these, pods that are not ready could neither start nor find each other.
    assert spec["podManagementPolicy"] == "Parallel"
    assert named("Service", spec["serviceName"])["spec"]["publishNotReadyAddresses"]
    [container], [claim] = pod["containers"], spec["volumeClaimTemplates"]
    assert container["image"] == f"zabfast:{zabfast.__version__}"
    mounts = {each["name"]: each["mountPath"] for each in container["volumeMounts"]}
    files = {}
    for each in pod["volumes"]:
        data = (
            SECRETS if "secret" in each else named("ConfigMap", each["configMap"]["name"])["data"]
        )
        files |= {f"{mounts[each['name']]}/{name}": text for name, text in data.items()}
    probes = [container[f"{each}Probe"] for each in ("readiness", "liveness", "startup")]
    probes = [each.get("httpGet") or each["exec"]["command"] for each in probes]
    command = _command(container.get("command"), container["args"])
    for ordinal in range(spec["ordinals"]["start"], spec["ordinals"]["start"] + spec["replicas"]):
        fields = {"metadata.labels['apps.kubernetes.io/pod-index']": str(ordinal)}
        environment = {
            each["name"]: each.get("value") or fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
            for each in container["env"]
        }
        name = f"{stateful['metadata']['name']}-{ordinal}.{spec['serviceName']}"
        volume = name, mounts[claim["metadata"]["name"]]
        yield Container(name, command, environment, files, volume, probes)


def _command(entrypoint, arguments):
    return [*(entrypoint or json.loads(*in_image("ENTRYPOINT"))), *arguments]


class Engine:
    """Each start takes the next of the `namespaces`, and so a new address, as a pod's does."""

    def __init__(self, root, namespaces):
        self._root, self._free = root, list(namespaces)
        self._outside = self._free.pop()
        self._running = {}
        self._publish_names()

    def start(self, container):
        place = self._free.pop(0)
        process = Child(self._sandboxed(container, place), self._root / f"{container.name}.log")
        self._running[container.name] = container, place, process
        self._publish_names()

    def stop(self, name, how=signal.SIGTERM):
        """Signals the container's first process, as an engine does. Gives its exit status."""
        process = self._running.pop(name)[2]
        with suppress(FileNotFoundError, ProcessLookupError):
            for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split():
                os.kill(int(pid), how)
        status = process.wait(60)
        self._publish_names()
        return status

    def close(self):
        for name in list(self._running):
            self.stop(name, signal.SIGKILL)  # it would outlive its sandbox

    def volume(self, container):
        """As a new file system would be, once Kubernetes has given it to the pod's group."""
        path = self._root / f"volume-{container.volume[0]}"
        if not path.exists():
            (path / "lost+found").mkdir(0o700, parents=True)
            os.chown(path, 0, int(in_image("USER")[0].partition(":")[2]))
            path.chmod(0o2775)
        return path

    def probe(self, name):
        """Whether each passes. The first is that of readiness."""
        container, place, process = self._running[name]
        assert process.poll() is None, f"{name} has exited"
        for probe in container.probes:
            if isinstance(probe, dict):
                url = f"http://192.0.2.{place}:{probe['port']}{probe['path']}"
                command = [*inside(self._outside), sys.executable, "-ISc", _FETCH, url]
            else:
                command = self._sandboxed(container, place, probe)
            yield subprocess.run(command, capture_output=True, env=_PATH).returncode == 0

    def python(self, program, *arguments):
        """Runs in a container of its own, and gives what it prints."""
        client = Container("client", ["python", "-c", program, *arguments])
        return subprocess.check_output(self._sandboxed(client, self._outside), text=True)

    def _publish_names(self):
        lines = [f"192.0.2.{place} {name}\n" for name, (_, place, _) in self._running.items()]
        (self._root / "hosts").write_text("".join(["127.0.0.1 localhost\n", *lines]))

    def _sandboxed(self, container, place, command=None):
        words = [*inside(place), "bwrap", "--unshare-pid", "--as-pid-1", "--die-with-parent"]
        words += ["--cap-add", "ALL", "--proc", "/proc", "--dev", "/dev", "--clearenv"]
        system = [path for path in ("/usr", "/bin", "/lib", "/lib64") if os.path.exists(path)]
        python = sys.prefix, sys.base_prefix, Path(zabfast.__file__).parent
        mounts = {str(path): path for path in (*system, *python)}
        mounts["/etc/hosts"] = self._root / "hosts"
        for source, folder in (each.split() for each in in_image("COPY") if "--from" not in each):
            mounts[folder + Path(source).name] = ROOT / source
        for path, text in (container.files | {"/etc/nsswitch.conf": "hosts: files\n"}).items():
            mounts[path] = self._root / f"file-{hash(text):x}"
            if not mounts[path].exists():
                mounts[path].write_text(text)
        for path, source in mounts.items():
            words += ["--perms", "755", "--dir", Path(path).parent, "--ro-bind", source, path]
        if container.volume:
            words += ["--bind", self.volume(container), container.volume[1]]
        environment = dict(each.split("=", 1) for each in in_image("ENV")) | container.environment
        environment["PATH"] = environment["PATH"].replace("/opt/zabfast", sys.prefix)
        for name, value in environment.items():
            words += ["--setenv", name, value]
        user, group = in_image("USER")[0].split(":")
        words += ["--remount-ro", "/", "--chdir", *in_image("WORKDIR")]
        words += ["setpriv", "--reuid", user, "--regid", group, "--clear-groups"]
        return [*words, "--pdeathsig", "KILL", *(command or container.command)]


_PATH = {"PATH": os.environ["PATH"]}  # and so no proxy
