"""Name servers that are slow or fail, addresses that lead nowhere, and encrypted links."""

import asyncio
import socket
from ipaddress import IPv4Address

import pytest
from support.schedules import crash, scenario, start, start_over, undisturbed

from zabfast import ConfigError
from zabfast._driver.links import PeerLinks
from zabfast.testing._network import Socket


async def mend_names(c):
    c.network.lookup_seconds.clear()
    c.network.lookup_errors.clear()
    await c.until(lambda: not c.network.lookups.total())


def record_deaths(c):
    dead = []
    c.before(PeerLinks, "on_peer_down", lambda _, peer: dead.append(peer))
    return dead


@scenario(leader=None)
async def test_lookups_slower_than_every_timeout_still_connect(c):
    await start_over(c)
    c.network.lookup_seconds = dict.fromkeys(c.members, 15)
    await asyncio.gather(*map(c.start, c.members))
    await c.until(lambda: len(c.links(1)) == 2)
    await c.write(1)


@scenario
async def test_a_dead_name_has_one_lookup_at_a_time_and_delays_no_other(c):
    c.network.lookup_seconds[3] = 80
    crash(c, 3)
    await asyncio.sleep(70)
    assert c.network.lookups[1, 3] == c.network.lookups[2, 3] == 1
    c.network.reset(1)
    await asyncio.sleep(0.2)
    assert 2 in c.links(1)
    await mend_names(c)


@pytest.mark.parametrize("slow", [True, False])
@scenario
async def test_known_addresses_serve_while_the_name_server_is_down(c, slow):
    if slow:
        c.network.lookup_seconds = dict.fromkeys(c.members, 20)
    else:
        c.network.lookup_errors = dict.fromkeys(c.members, socket.EAI_AGAIN)
    dead = record_deaths(c)
    c.network.reset(1)
    crash(c, 3)
    await asyncio.sleep(1)
    assert 2 in c.links(1)
    assert "last known address" in c[1].status().peers[3].problem
    assert not dead  # it may have moved
    await c.write(1)
    await mend_names(c)


@scenario
async def test_a_name_that_is_gone_is_not_dialled_at_its_old_address(c):
    c.network.lookup_errors[3] = socket.EAI_NONAME
    crash(c, 3)
    await c.until(lambda: "cannot look up node-3" in str(c[1].status().peers[3].problem))
    await mend_names(c)


@scenario
async def test_addresses_that_lead_nowhere_cost_a_moment_each(c):
    c.network.dead_addresses = dict.fromkeys(c.members, 3)
    c.network.reset(1)
    await asyncio.sleep(0.5)
    assert len(c.links(1)) == 2


@pytest.mark.parametrize("silent", [0, 1])
@scenario
async def test_a_peer_is_known_to_be_down_only_if_every_address_refuses(c, silent):
    c.network.dead_addresses[3] = silent
    dead = record_deaths(c)
    crash(c, 3)
    await asyncio.sleep(5)
    assert set(dead) == (set() if silent else {3})


@scenario(secret="shared")
async def test_a_node_waits_a_minute_for_its_own_name(c):
    crash(c, 3)
    c.network.lookup_errors[3] = socket.EAI_NONAME
    with pytest.raises(ConfigError, match="cannot look up node-3"):
        await c.start(3)
    c.network.loop.call_later(45, c.network.lookup_errors.clear)
    await c.start(3)
    await c.write(3)


@pytest.mark.parametrize("subnet", ["127.0.0.0", "10.0.0.0"])
@scenario(leader=None, secret="shared")
async def test_beyond_loopback_no_entry_is_seen_on_the_wire(c, subnet):
    await start_over(c)
    c.network.subnet, wire = IPv4Address(subnet), []
    c.before(Socket, "write", lambda _, data: wire.append(bytes(data)))
    await start(c, *c.members)
    await c.write(1)
    await c.settle()
    assert (c.writes[-1].entries[0] in b"".join(wire)) == (subnet == "127.0.0.0")
    with undisturbed(c, *c.members):
        await asyncio.sleep(3)
