"""A key-value store over HTTP, with linearizable reads and compare-and-set.

Run `python kv_store.py ID` for 1, 2 and 3, then use any node:

    curl -i -X PUT --data blue 127.0.0.1:8001/colour
    curl -i 127.0.0.1:8002/colour
    curl -i -X PUT --data red -H 'If-Match: "THE-ETAG"' 127.0.0.1:8003/colour
"""

import asyncio
import logging
import sys
from dataclasses import dataclass

from aiohttp import web
from aiohttp.typedefs import Handler

import zabfast
from zabfast import command, query


@dataclass
class Item:
    value: bytes
    etag: str


class Store(zabfast.Replicated):
    items: dict[str, Item] = {}

    @command
    def put(self, key: str, value: bytes, if_match: str | None = None) -> str | None:
        """The new ETag, or None if the old one is not `if_match`."""
        old = self.items.get(key)
        if if_match is not None and (old is None or old.etag != if_match):
            return None
        self.items[key] = Item(value, f'"{self.zxid:x}"')
        return self.items[key].etag

    @command
    def delete(self, key: str) -> bool:
        return self.items.pop(key, None) is not None

    @query
    def get(self, key: str) -> Item | None:
        return self.items.get(key)


@web.middleware
async def report_outages(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except (zabfast.NotCommitted, zabfast.Stopped) as error:  # safe to send again
        raise web.HTTPServiceUnavailable(text=str(error)) from error
    except (zabfast.OutcomeUnknown, zabfast.ResultLost) as error:  # read before sending again
        raise web.HTTPGatewayTimeout(text=str(error)) from error


def make_app(node: zabfast.Node[Store]) -> web.Application:
    routes = web.RouteTableDef()

    @routes.get("/{key}")
    async def get(request: web.Request) -> web.Response:
        item = await node.read(Store.get, request.match_info["key"])
        if item is None:
            raise web.HTTPNotFound
        return web.Response(body=item.value, headers={"ETag": item.etag})

    @routes.put("/{key}")
    async def put(request: web.Request) -> web.Response:
        key, if_match = request.match_info["key"], request.headers.get("If-Match")
        etag = await node.call(Store.put, key, await request.read(), if_match)
        if etag is None:
            raise web.HTTPPreconditionFailed
        return web.Response(status=204, headers={"ETag": etag})

    @routes.delete("/{key}")
    async def delete(request: web.Request) -> web.Response:
        found = await node.call(Store.delete, request.match_info["key"])
        return web.Response(status=204 if found else 404)

    app = web.Application(middlewares=[report_outages])
    app.add_routes(routes)
    return app


async def main(id: int) -> None:
    voters = {1: "127.0.0.1:7001", 2: "127.0.0.1:7002", 3: "127.0.0.1:7003"}
    async with zabfast.Node(zabfast.Config(id, f"kv/{id}", voters), Store()) as node:
        runner = web.AppRunner(make_app(node))
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 8000 + id).start()
            await node.wait_stopped()  # so that the process ends if the replica halts
        finally:
            await runner.cleanup()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    asyncio.run(main(int(sys.argv[1])))
