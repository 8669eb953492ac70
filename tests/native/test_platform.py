"""Both forms of the platform module, watched from outside."""

import re
import shutil

import pytest
from support.processes import Cluster
from support.waiting import until

pytestmark = pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")

LINUX_CALLS = {"fdatasync", "fadvise64"}


@pytest.mark.parametrize(("first", "second"), [("posix", "linux"), ("linux", "posix")])
async def test_each_form_makes_its_own_calls_and_opens_what_the_other_wrote(
    tmp_path, first, second
):
    trace = tmp_path / "trace"
    options = ["--daemonize", "--follow-forks", "--seccomp-bpf", "--decode-fds=path", "-o", trace]
    watch = ["strace", *options, f"--trace=fsync,write,{','.join(LINUX_CALLS)}"]
    async with Cluster(tmp_path, voters=1) as cluster:
        for form, wrapper in (first, []), (second, watch):
            await cluster.start(wrapper=["env", f"ZABFAST_PLATFORM={form}", *wrapper])
            await cluster.load()
            await cluster.progress()
            await cluster.kill()
        await cluster.start()
        await cluster.verify()
    await until(lambda: "killed by SIGKILL" in trace.read_text(), "strace to end")
    text = trace.read_text()
    calls = set(re.findall(r"^\d+ +(\w+)\(", text, re.M))
    assert calls & LINUX_CALLS == (LINUX_CALLS if second == "linux" else set())
    syncs = re.findall(r"^(\d+) +f(?:data)?sync\(\d+<.*/log-\d+>", text, re.M)
    assert len(syncs) >= 8  # for 32 calls, of which at most 4 were in flight
    bells = re.findall(rf"^{syncs[-1]} +write\(\d+<(anon_inode:\[eventfd|pipe)", text, re.M)
    assert set(bells) == {"anon_inode:[eventfd" if second == "linux" else "pipe"}
