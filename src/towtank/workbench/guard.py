"""The server's access checks. It runs the user's code, so other sites and other users of the machine are refused."""

import re
import secrets

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from towtank.core.sentences import Sentence, msg

_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]{1,5})?")
"""With any port, since SSH or an editor may forward the server's to another."""
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def guard(token: str) -> Middleware:
    """The token is never put in a cookie, which a browser would also send to the machine's other ports."""

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if reason := _objection(request, token):
            return web.Response(status=403, text=str(reason))
        return await handler(request)

    return check


def _objection(request: web.Request, token: str) -> Sentence | None:
    host = request.headers.get("Host", "").lower()
    if not _LOOPBACK_HOST.fullmatch(host):
        return msg("workbench_foreign_host", "The workbench answers only at 127.0.0.1 and localhost.")
    if any(origin != f"http://{host}" for origin in request.headers.getall("Origin", ())):
        return msg("workbench_foreign_origin", "The workbench answers only its own page.")
    given = request.query.get("token", "")
    if not (given.isascii() and secrets.compare_digest(given, token)):
        return msg("workbench_needs_token", "Open the whole address that `towtank ui` printed, with its token.")
    return None


def content_policy(source: str) -> str:
    """`source` is where scripts and styles may come from."""
    return (
        f"default-src 'none'; script-src {source}; style-src {source}; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    )


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.setdefault("Content-Security-Policy", content_policy("'none'"))
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
