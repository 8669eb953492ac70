"""`zabfast run`, `Config.from_env`, and the examples that use a cluster from web workers."""

import asyncio
import contextlib
import itertools
import os
import re
import signal
import sys
from pathlib import Path

import aiohttp
import numpy
import pytest
from support.child import Child, free_ports, print_log_tails
from support.operations import COMMAND, command
from support.waiting import until

import zabfast

README = Path(__file__).parents[2] / "README.md"
EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
REQUIRED = {"ZABFAST_ID": "1", "ZABFAST_DATA_DIR": "data", "ZABFAST_VOTERS": "1=a:1"}


def test_settings_come_from_the_environment_as_people_write_them(tmp_path):
    (tmp_path / "secret").write_bytes(b"s3cret\r\n")
    config = zabfast.Config.from_env(
        {
            **REQUIRED,
            "ZABFAST_VOTERS": " 1 = a:1, 2=[::1]:2\n3=c:3,",
            "ZABFAST_OBSERVERS": "",
            "ZABFAST_SECRET_FILE": str(tmp_path / "secret"),
            "ZABFAST_CLIENT_SECRET": "other",
            "ZABFAST_TIMEOUT": "0.5",
            "ZABFAST_JOIN": "False",
            "ZABFAST_CERT": "own.pem",
            "ZABFAST_CA": "ca.pem",
            "ZABFAST_PLATFORM": "posix",
            "ZABFAST_SERVICE_HOST": "10.0.0.1",
            "ZABFAST_PORT": "tcp://10.0.0.1:7001",
        }
    )
    voters, tls = {1: "a:1", 2: "[::1]:2", 3: "c:3"}, zabfast.Tls("own.pem", "own.pem", "ca.pem")
    settings = {"secret": b"s3cret", "client_secret": b"other", "timeout": 0.5, "tls": tls}
    assert config == zabfast.Config(1, "data", voters, **settings)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"ZABFAST_ID": ""}, "set ZABFAST_ID"),
        ({"ZABFAST_ID": "one"}, "ZABFAST_ID must be an integer, not 'one'"),
        ({"ZABFAST_VOTERS": "a:1,b:2"}, "ZABFAST_VOTERS must be a list such as"),
        ({"ZABFAST_VOTERS": "1=a:1,1=b:2"}, "each id once"),
        ({"ZABFAST_TIMEOUT": "0"}, "ZABFAST_TIMEOUT must be from"),
        ({"ZABFAST_SECRETS": "x"}, "did you mean ZABFAST_SECRET"),
        ({"ZABFAST_SECRET": "x", "ZABFAST_SECRET_FILE": "y"}, "not both"),
        ({"ZABFAST_SECRET_FILE": "absent"}, "cannot read ZABFAST_SECRET_FILE"),
        ({"ZABFAST_CLIENT_CA": "ca.pem"}, "ZABFAST_CERT and ZABFAST_CA"),
    ],
)
def test_a_bad_setting_is_named(change, cause):
    with pytest.raises(zabfast.ConfigError, match=cause):
        zabfast.Config.from_env(REQUIRED | change)


async def test_a_machine_that_cannot_be_loaded_is_named(tmp_path):
    for name, cause in ("app", "MODULE:CLASS"), ("absent:Jobs", "No module named 'absent'"):
        assert cause in (await command("run", name, cwd=tmp_path, exits=1)).err


class Deployment(contextlib.AsyncExitStack):
    """Three members under `zabfast run`, and whatever else is started beside them."""

    def __init__(self, root, *machine):
        super().__init__()
        self.root, self.machine, self.members = root, machine, {}
        *ports, self.web_port = free_ports(7)
        self.at = {id: f"127.0.0.1:{ports[id - 1]}" for id in (1, 2, 3)}
        self.http = {id: f"127.0.0.1:{ports[id + 2]}" for id in self.at}

    async def __aenter__(self):
        self.push(lambda error_type, *_: error_type and print_log_tails(self.root))
        self.session = await self.enter_async_context(aiohttp.ClientSession())
        return self

    def spawn(self, name, command, **env):
        env = os.environ | {"PYTHONPATH": str(EXAMPLES)} | env
        options = {"cwd": self.root, "env": env, "start_new_session": True}
        child = self.enter_context(Child(command, self.root / f"{name}.log", **options))
        self.callback(lambda: child.poll() is None and os.killpg(child.pid, signal.SIGKILL))
        return child

    def start(self, id):
        self.members[id] = self.spawn(
            id,
            [*COMMAND, "run", *self.machine, f"--id={id}", f"--http={self.http[id]}"],
            ZABFAST_DATA_DIR=str(id),
            ZABFAST_VOTERS=",".join(f"{id}={at}" for id, at in self.at.items()),
            ZABFAST_TIMEOUT="3",
        )

    async def get(self, address, path):
        with contextlib.suppress(aiohttp.ClientConnectionError):
            async with self.session.get(f"http://{address}{path}") as response:
                return response.status, await response.text()
        return None, ""

    async def answers(self, address, path):
        async def is_well():
            await asyncio.sleep(0.05)
            return (await self.get(address, path))[0] == 200

        await until(is_well, f"{address}{path}")

    async def ready(self):
        for id in self.at.keys() - self.members.keys():
            self.start(id)
        for address in self.http.values():
            await self.answers(address, "/ready")


async def test_probes_a_hand_over_and_a_consumer_of_arrays(tmp_path):
    async with Deployment(tmp_path) as it:
        it.start(1)
        await it.answers(it.http[1], "/health")
        assert (await it.get(it.http[1], "/ready"))[0] == 503
        assert (await it.get(it.http[1], "/other"))[0] == 404
        await it.ready()
        it.spawn("consumer", [sys.executable, EXAMPLES / "tick_consumer.py", it.at[1]])
        ticks = numpy.ones(1000, [("price", "<f8"), ("size", "<u4")])

        async def publish(total):
            await client.propose_many(ticks)
            line = f"{total} ticks, volume {total}\n"
            await until(lambda: (tmp_path / "consumer.log").read_text().endswith(line), line)

        async with zabfast.Client(it.at.values(), call_timeout=60) as client:
            await publish(1000)
            _, metrics = await it.get(it.http[1], "/metrics")
            assert "zabfast_has_quorum 1.0" in metrics
            assert "zabfast_clients 0.0" not in metrics and "zabfast_clients " in metrics
            for total, id in (2000, 1), (3000, None):
                id = id or client.status().leader
                it.members[id].terminate()
                await publish(total)
                assert await asyncio.to_thread(it.members.pop(id).wait) == 0
                await it.ready()
        assert any("handing over" in (tmp_path / f"{id}.log").read_text() for id in it.at)


async def test_the_readme_s_server_and_client(tmp_path):
    queue, client = re.findall(r"```python\n(.*?)```", README.read_text(), re.DOTALL)[:2]
    (tmp_path / "app.py").write_text(queue.partition("voters =")[0])
    async with Deployment(tmp_path) as it:
        it.spawn("server", [*COMMAND, "run", "app:Jobs", "--listen", it.at[1]])
        await until(lambda: "is leading" in (tmp_path / "server.log").read_text())
        program = client.replace("127.0.0.1:7001", it.at[1])
        assert (
            await asyncio.to_thread(it.spawn("client", [sys.executable, "-c", program]).wait) == 0
        )
    assert (tmp_path / "client.log").read_text() == "resize cat.png\n"


SERVERS = {
    "gunicorn": "gunicorn --workers 4 --preload --bind 127.0.0.1:{} jobs_flask:app",
    "gevent": "gunicorn --workers 4 --preload -k gevent --bind 127.0.0.1:{} jobs_flask:app",
    "uvicorn": "uvicorn --workers 4 --no-access-log --timeout-worker-healthcheck 60 --port {}"
    " jobs_fastapi:app",
}


@pytest.mark.timeout(300)
@pytest.mark.parametrize("server", SERVERS)
async def test_four_workers_take_each_job_once_while_each_member_is_killed(tmp_path, server):
    async with Deployment(tmp_path, "jobs:Jobs") as it:
        words = SERVERS[server].format(it.web_port).split()
        cluster, web = ",".join(it.at.values()), f"127.0.0.1:{it.web_port}"
        await it.ready()
        it.spawn("web", [sys.executable, "-m", *words], JOBS_CLUSTER=cluster, HOME=str(tmp_path))
        await it.answers(web, "/size")
        numbers, put, taken, working = itertools.count(), [], [], True

        async def post(path):
            async with it.session.post(f"http://{web}{path}", raise_for_status=True) as response:
                return await response.json()

        async def work():
            while working:
                put.append(job := f"job{next(numbers)}")
                await post(f"/jobs/{job}")
                taken.append((await post("/take"))["job"])

        async def progress():
            goal = len(taken) + 50
            await until(lambda: len(taken) > goal, "more jobs")

        async with asyncio.TaskGroup() as workers:
            for _ in range(8):
                workers.create_task(work())
            for id in it.at:
                await progress()
                it.members.pop(id).kill()
                await progress()
                await it.ready()
            working = False
        assert sorted(taken) == sorted(put)
