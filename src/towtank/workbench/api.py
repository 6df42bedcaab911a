"""The routes that the page calls: typed JSON in, JSON or a refusal out."""

import asyncio
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, get_type_hints

import msgspec
from aiohttp import web

from towtank.core.errors import InputError, describe_exception
from towtank.core.sentences import Text, as_sentence, msg
from towtank.redaction import Redactor, environment_secrets
from towtank.report.html.data import said
from towtank.store.records import dump
from towtank.workbench.bench import Workbench

Handler = TypeVar("Handler", bound=Callable[..., Any])


class Route:
    """A function of the workbench and, if it has a second parameter, of what was asked, in that parameter's type."""

    def __init__(self, method: str, path: str, handler: Callable[..., Any]) -> None:
        self.method, self.path, self._handler = method, path, handler
        _, *names = inspect.signature(handler).parameters
        self._asked_type = get_type_hints(handler)[names[0]] if names else None

    async def answer(self, bench: Workbench, request: web.Request) -> web.Response:
        try:
            arguments = [await self._read(request)] if self._asked_type else []
            if inspect.iscoroutinefunction(self._handler):
                result = await self._handler(bench, *arguments)
            else:
                result = await asyncio.to_thread(self._handler, bench, *arguments)
        except InputError as error:
            return refusal(error, 400)
        except Exception as error:
            request.app.logger.exception("%s %s", self.method, self.path)
            reason = msg("workbench_error", "the workbench could not do that: {error}", error=describe_exception(error))
            return refusal(InputError(reason), 500)
        if isinstance(result, web.Response):
            return result
        return web.Response(body=dump(result), content_type="application/json")

    async def _read(self, request: web.Request) -> Any:
        try:
            if self.method == "GET":
                query = {name: value for name, value in request.query.items() if name != "token"}
                return msgspec.convert(query, self._asked_type, strict=False)
            return msgspec.json.decode(await request.read() or b"{}", type=self._asked_type)
        except (msgspec.MsgspecError, UnicodeError, RecursionError, web.HTTPRequestEntityTooLarge) as error:
            reason = msg("workbench_bad_request", "the request is malformed: {error}", error=error)
            raise InputError(reason) from None


@dataclass
class Api:
    """The routes of one part of the workbench. A handler that is not `async` runs in a thread."""

    routes: list[Route] = field(default_factory=list)

    def get(self, path: str) -> Callable[[Handler], Handler]:
        return self._adding("GET", path)

    def post(self, path: str) -> Callable[[Handler], Handler]:
        return self._adding("POST", path)

    def _adding(self, method: str, path: str) -> Callable[[Handler], Handler]:
        def add(handler: Handler) -> Handler:
            self.routes.append(Route(method, path, handler))
            return handler

        return add


def shown(text: Text) -> Any:
    """Redacted, and in each of the page's languages."""
    return said(Redactor(environment_secrets()).sentence(as_sentence(text)))


def problem_data(error: InputError) -> dict[str, Any]:
    """The page's `Problem`."""
    file, line = error.source or ("", 0)
    return {"code": error.code, "text": shown(error.sentence), "file": file, "line": line}


def refusal(error: InputError, status: int) -> web.Response:
    return web.Response(status=status, body=dump({"error": problem_data(error)}), content_type="application/json")
