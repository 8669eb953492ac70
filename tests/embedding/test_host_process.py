"""How zabfast behaves towards the program around it."""

import asyncio
import logging
import re
import time

from support.embedding import configs, run_script, running

FORK_HELPERS = """
    import os, sys, time

    def fork(check):
        '''Runs `check` in a child, which then stays alive. Gives a function that ends it.'''
        checked, finish = os.pipe(), os.pipe()
        if not (pid := os.fork()):
            try:
                os.close(finish[1])
                check()
                sys.stdout.flush()
                os.write(checked[1], b"x")
                os.read(finish[0], 1)
            finally:
                os._exit(0)
        os.close(checked[1])
        os.read(checked[0], 1)
        return lambda: (os.close(finish[1]), os.waitpid(pid, 0))

    def refused(use):
        try:
            use()
        except zabfast.Stopped as error:
            print("refused" if "fork" in str(error) else error)
"""


def test_importing_starts_no_thread_and_sets_no_handler(tmp_path):
    # The prelude imports zabfast, so the comparison is with what a bare interpreter has.
    script = """
        import logging, os, signal
        print(len(os.listdir("/proc/self/task")), logging.root.handlers)
        defaults = signal.SIG_DFL, signal.SIG_IGN, signal.default_int_handler
        print([n for n in signal.valid_signals() if signal.getsignal(n) not in defaults])
        print(signal.set_wakeup_fd(-1))
    """
    assert run_script(script, tmp_path) == ["1 []", "[]", "-1"]


def test_a_child_of_a_blocking_node_is_refused_and_holds_nothing(tmp_path):
    script = """
    def check():
        for use in lambda: node.submit(b"child"), node.sync, node.status:
            refused(use)
        node.close()

    with zabfast.BlockingNode(config) as node:
        node.propose(b"before")
        end_child = fork(check)
        node.propose(b"after")
    with zabfast.BlockingNode(config) as node:  # needs the port and the directory's lock
        batches = node.subscribe()
        print(*next(batches), *next(batches))
    end_child()
    """
    assert run_script(FORK_HELPERS + script, tmp_path) == ["refused"] * 3 + ["b'before' b'after'"]


def test_a_child_of_a_node_is_refused_and_holds_nothing(tmp_path):
    script = """
    import asyncio

    async def main():
        async with zabfast.Node(config) as node:
            await node.propose(b"before")
            end_child = fork(lambda: refused(lambda: node.propose(b"child")))
            await node.propose(b"after")
        async with zabfast.Node(config) as node:
            batches = node.subscribe()
            print(*await anext(batches), *await anext(batches))
        end_child()

    asyncio.run(main())
    """
    assert run_script(FORK_HELPERS + script, tmp_path) == ["refused", "b'before' b'after'"]


def test_a_child_that_exits_normally_leaves_the_parent_working(tmp_path):
    script = """
        import os, sys
        with zabfast.BlockingNode(config) as node:
            node.propose(b"before")
            if not (pid := os.fork()):
                sys.exit()
            print(os.waitpid(pid, 0)[1], len(node.propose_many([b"after"])))
    """
    assert run_script(script, tmp_path) == ["0 1"]


def test_a_child_of_a_node_on_uvloop_exits_cleanly(tmp_path):
    script = """
        import asyncio, os, sys, uvloop
        node = zabfast.Node(config)
        with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
            runner.run(node.start())
            runner.run(node.close())
        if not (pid := os.fork()):
            sys.exit()
        print(os.waitpid(pid, 0)[1])
    """
    assert run_script(script, tmp_path) == ["0"]


def test_a_program_that_forgets_to_close_still_exits(tmp_path):
    script = """
        node = zabfast.BlockingNode(config)
        node.start()
        print(len(node.propose_many([b"a"])))
    """
    assert run_script(script, tmp_path) == ["1"]


async def test_a_blocked_loop_is_logged_with_its_duration(tmp_path, caplog):
    def durations():
        warnings = [each.message for each in caplog.records if each.levelno >= logging.WARNING]
        return [float(n) for n in re.findall(r"blocked for ([\d.]+) s", "\n".join(warnings))]

    async with running(configs(tmp_path, 1, timeout=0.3)) as [node]:
        await node.sync()
        time.sleep(0.5)
        async with asyncio.timeout(30):
            while not any(seconds >= 0.3 for seconds in durations()):
                await asyncio.sleep(0.01)
    assert {each.name.split(".")[0] for each in caplog.records} <= {"zabfast", "asyncio"}
