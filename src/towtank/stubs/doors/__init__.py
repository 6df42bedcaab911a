"""The ways into the gateway from inside the process: one hook for each HTTP library, by the module that it patches."""

from towtank.stubs.doors import aiohttp_door, httpx_door, urllib_door

DOORS = {
    "aiohttp": aiohttp_door.install,
    "httpx2": httpx_door.install,
    "httpx": httpx_door.install,
    "urllib.request": urllib_door.install,
}
