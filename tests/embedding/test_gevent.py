"""Nodes in a process that gevent has patched, where `threading` makes greenlets."""

import textwrap

import pytest
from support.embedding import run_script

PATCH = "import gevent.monkey; gevent.monkey.patch_all()\n"


@pytest.fixture(params=["before the import", "after the import"])
def run(request, tmp_path):
    def run(script):
        script = textwrap.dedent(script)
        if request.param == "before the import":
            return run_script(script, tmp_path, first=PATCH)
        return run_script(PATCH + script, tmp_path)

    return run


def test_greenlets_write_side_by_side_and_wait_in_every_way(run):
    script = """
        import concurrent.futures as futures

        def write():
            return [node.propose(b"a") for _ in range(20)]

        with zabfast.BlockingNode(config) as node:
            writers = [gevent.spawn(write) for _ in range(100)]
            print(len({zxid for each in writers for zxid in each.get()}))
            print(len(next(node.subscribe())) > 1)  # so a waiting greenlet let the others run
            print(len(futures.wait([node.submit(b"b") for _ in range(50)]).done))
            print(node.while_leader(lambda epoch, lost: epoch), node.sync() > 0)
            waiting = gevent.spawn(node.while_leader, lambda epoch, lost: lost.wait())
            gevent.get_hub().NOT_ERROR += (zabfast.Stopped,)
            node.sync()
        waiting.join()
        print(type(waiting.exception).__name__, gevent.wait(timeout=60))
    """
    assert run(script) == ["2000", "True", "50", "1 True", "Stopped True"]


def test_a_writer_that_waits_for_room_can_be_timed_out_by_gevent(run):
    script = """
        import dataclasses, math
        voters = config.voters | {2: config.voters[1].replace("127.0.0.1", "127.0.0.2")}
        with zabfast.BlockingNode(dataclasses.replace(config, voters=voters)) as node:
            with gevent.Timeout(0.5, False):
                while True:
                    node.submit(bytes(1 << 22), math.inf)
            print(node.status().role)
    """
    assert run(script) == ["looking"]


def test_a_failed_start_raises_and_an_asyncio_node_works(run):
    script = """
        import asyncio

        async def main():
            async with zabfast.Node(config) as node:
                print(len(await node.propose_many([b"a"])))
                try:
                    zabfast.BlockingNode(config).start()
                except zabfast.ConfigError as error:
                    print("in use" in str(error))

        asyncio.run(main())
    """
    assert run(script) == ["1", "True"]
