"""The live instances of a service. Each is a shared holder of one lock, with a value."""

import asyncio
from contextlib import suppress
from copy import deepcopy
from typing import Any

from zabfast import NotCommitted, Stopped
from zabfast.recipes._claims import Claims
from zabfast.recipes._recipe import Async, Blocking, C, Named, Recipe, either, watching
from zabfast.recipes._tenant import Tenant, spawn, tenant_of

_RETRY_SECONDS = 1.0


class Registration(Recipe[C]):
    """It goes if its process is silent for the ttl, and comes back by itself if that lives on."""

    _keeper: asyncio.Task[None]

    def __init__(self, registry: "Registry[C]", instance: str) -> None:
        self._owner, self._registry, self.instance = registry._owner, registry, instance
        self._metadata: Any = None
        self._tenant: Tenant | None = None
        self._number = 0
        self._turn = asyncio.Lock()  # so that an older value never overtakes a newer
        self._is_listed = self._is_closed = False

    @either
    async def update(self, caller: Async, metadata: Any) -> None:
        """Replace its metadata. It waits for a quorum."""
        async with self._turn:
            if self._is_closed:
                raise RuntimeError(f"the registration of {self.instance!r} is closed")
            await self._claim(caller, deepcopy(metadata))

    @either
    async def close(self, _: Async) -> None:
        """With no quorum it raises nothing, and returns when the lease ends."""
        if not self._is_closed and self._tenant:
            self._is_closed = True
            self._keeper.cancel()
            await self._tenant.let_go(Claims.recipe_release, self._number)

    def __enter__(self: "Registration[Blocking]") -> "Registration[Blocking]":
        self._check_with(blocking=True)
        return self

    def __exit__(self: "Registration[Blocking]", *exception: object) -> None:
        with suppress(Stopped):  # closing has ended the session
            self.close()

    async def __aenter__(self: "Registration[Async]") -> "Registration[Async]":
        self._check_with(blocking=False)
        return self

    async def __aexit__(self: "Registration[Async]", *exception: object) -> None:
        await self.close()

    async def _begin(self, caller: Async, metadata: Any) -> None:
        try:
            await self._claim(caller, deepcopy(metadata))
        except BaseException:
            if self._tenant:
                self._tenant.send(Claims.recipe_release, self._number)
            raise
        self._keeper = spawn(self._keep(caller))

    async def _claim(self, caller: Async, metadata: Any) -> None:
        key, value = self._registry._key, (self.instance, metadata)
        while True:
            tenant = await tenant_of(caller, self._registry.ttl)
            if self._is_closed:
                return
            if tenant is not self._tenant:
                self._tenant, self._number, self._is_listed = tenant, tenant.next_number(), False
            if await tenant.insist(Claims.recipe_claim, key, self._number, True, True, value):
                self._metadata, self._is_listed = metadata, True
                if self._is_closed:  # meanwhile, and a repeat of the claim may have come after that
                    tenant.send(Claims.recipe_release, self._number)
                return

    async def _keep(self, caller: Async) -> None:
        while tenant := self._tenant:
            if self._is_listed:
                await tenant.session.wait_lost()
            try:
                async with self._turn:
                    await self._claim(caller, self._metadata)
            except NotCommitted:  # such as for want of room for a session
                await asyncio.sleep(_RETRY_SECONDS)


class Registry(Named[C]):
    _kind = "registry"

    @either
    async def register(
        self, caller: Async, instance: str, metadata: Any = None
    ) -> Registration[Any]:
        """Returns once it is listed. `metadata` is plain data."""
        if not isinstance(instance, str):
            raise TypeError(f"an instance's name must be text, not {instance!r}")
        registration = Registration(self, instance)
        await registration._begin(caller, metadata)
        return registration

    @either
    async def instances(self, caller: Async) -> dict[str, Any]:
        """Each live instance's metadata, by its name."""
        return await caller.read(Claims.recipe_instances, self._key)

    watch = watching(Claims.recipe_instances)
    """`instances`, now and after each change."""
