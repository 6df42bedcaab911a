"""The ways into the gateway from inside the process: one hook for each HTTP library, by the module that it patches."""

from collections.abc import Callable
from types import ModuleType

from towtank.stubs import stubbed_hosts
from towtank.stubs.doors import aiohttp_door, httpx_door, urllib3_door, urllib_door
from towtank.stubs.patches import Patches

Install = Callable[[Patches, ModuleType], None]


def _door(install: Install) -> Install:
    def guarded(patches: Patches, module: ModuleType) -> None:
        patches.on_undo.add(stubbed_hosts.forget)
        install(patches, module)

    return guarded


DOORS = {
    "aiohttp": _door(aiohttp_door.install),
    "httpx2": _door(httpx_door.install),
    "httpx": _door(httpx_door.install),
    "urllib3": _door(urllib3_door.install),
    "urllib.request": _door(urllib_door.install),
}
