"""The state probe, which reads the agent's memory through a function or over HTTP."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from towtank.core.errors import CannotTest, InputError, unknown_name
from towtank.core.sentences import msg
from towtank.core.settings.services import StateProbe
from towtank.core.settings.variables import expand
from towtank.core.values import parse_json, plain
from towtank.drivers.in_process.function import accepted_arguments
from towtank.drivers.remote.templates import fill_text, fill_url, placeholders, url_problem
from towtank.protocols.http import HttpRequest
from towtank.runtime.imports import resolve
from towtank.runtime.threads import in_thread

_IDS = ("session_id", "user_id")
_MAX_BYTES = 16_000_000


class Probe:
    """A suite's `state`, loaded and ready to read.

    A URL is never recorded. Even its 404 is an error, so that a mistyped one cannot pass for empty memory.
    """

    def __init__(self, written: StateProbe, folder: Path) -> None:
        """Raises `InputError` for a probe that could never be read."""
        self._written, source = written, written.source
        self._function: Any = None
        if written.url is not None:
            problem = "" if "${" in written.url else url_problem(written.url)
            if problem:
                raise InputError(msg("bad_probe_url", 'the state probe\'s "url" {problem}', problem=problem), source)
            for name in sorted(placeholders([written.url, written.headers]).difference(_IDS)):
                unknown = unknown_name(msg("noun_placeholder", "placeholder"), name, _IDS)
                raise InputError(msg("bad_probe_placeholder", "the state probe uses an {name}", name=unknown), source)
            return
        self._function = resolve(written.at or "", folder, source)
        try:
            arguments = accepted_arguments(self._function, agent=None, **dict.fromkeys(_IDS))
            inspect.signature(self._function).bind(**arguments)
        except (TypeError, ValueError) as error:
            reason = msg(
                "probe_not_callable",
                'the state probe "{at}" cannot be called: {error}. '
                "Name a function that takes nothing but session_id, user_id or agent.",
                at=written.at,
                error=error,
            )
            raise InputError(reason, source) from None

    async def read(self, session_id: str, user_id: str, agent: object, variables: Mapping[str, str]) -> Any:
        """A copy of the state, as JSON."""
        ids = {"session_id": session_id, "user_id": user_id}
        if self._function is None:
            return await self._get(ids, variables)
        arguments = accepted_arguments(self._function, agent=agent, **ids)
        found = await in_thread(self._function, **arguments)
        return plain(await found if inspect.isawaitable(found) else found)

    async def _get(self, ids: dict[str, str], variables: Mapping[str, str]) -> Any:
        from towtank.drivers.remote.client import Client, Pool

        url, headers = expand([self._written.url, self._written.headers], variables, self._written.source)
        if problem := url_problem(url):
            reason = msg("bad_filled_probe_url", 'with its variables filled in, "url" {problem}', problem=problem)
            raise CannotTest(reason)
        sent = {name.lower(): fill_text(value.strip(), ids) for name, value in headers.items()}
        pool = Pool()
        try:
            async with Client(pool, _MAX_BYTES).send(HttpRequest("GET", fill_url(url, ids), sent)) as response:
                return await response.json() if "json" in response.content_type else parse_json(await response.text())
        finally:
            await pool.close()
