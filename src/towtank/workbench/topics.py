"""State that is pushed to the page."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

_INTERVAL = 0.04
"""What changes faster than this is sent once."""


class Topics:
    """The newest value of each topic. A tab gets them all when it connects, and then each change.

    Only the event loop may use it.
    """

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}
        self._readers: list[asyncio.Queue[str]] = []

    def publish(self, topic: str, value: Any) -> None:
        """None drops the topic."""
        if value is None:
            self._values.pop(topic, None)
        else:
            self._values[topic] = value
        for changed in self._readers:
            changed.put_nowait(topic)

    def latest(self, topic: str) -> Any:
        return self._values.get(topic)

    async def changes(self) -> AsyncIterator[dict[str, Any]]:
        changed: asyncio.Queue[str] = asyncio.Queue()
        self._readers.append(changed)
        try:
            yield dict(self._values)
            while True:
                topics = [await changed.get(), *(changed.get_nowait() for _ in range(changed.qsize()))]
                yield {topic: self.latest(topic) for topic in topics}
                await asyncio.sleep(_INTERVAL)
        finally:
            self._readers.remove(changed)
