"""What an HTTP request can be seen to do without a codec: read, ask a model and be billed, offer tools, call one."""

import re
from typing import Any, NamedTuple
from urllib.parse import unquote

from towtank.core.errors import OverLimit
from towtank.core.lazy_pattern import lazy_pattern
from towtank.core.messages import estimate_tokens
from towtank.core.values import as_text, parse_json
from towtank.protocols import sse
from towtank.protocols.apis import codec_of, is_other_model_route
from towtank.protocols.codec import json_object
from towtank.protocols.http import HttpRequest, HttpResponse, json_response
from towtank.protocols.reading import as_list
from towtank.protocols.usage import read_usage

READING_METHODS = ("GET", "HEAD", "OPTIONS")
_MCP_SESSION = ("initialize", "ping", "server/discover", "tools/list", "logging/setLevel", "completion/complete")
_MCP_LOOKUPS = lazy_pattern(
    r"notifications/(initialized|cancelled|progress|roots/list_changed|tasks/status)"
    r"|resources/((templates/)?list|read)|prompts/(list|get)|tasks/(get|result)"
)
_GRAPHQL_QUERY = lazy_pattern(r"\s*(query\b[^{]*)?\{")
_FUNCTION_WRAPPERS = ("function", "custom", "toolSpec")
_TOOL_GROUPS = ("functionDeclarations", "function_declarations")
_PROMPT_KEYS = ("messages", "prompt", "input", "inputs", "contents", "documents", "texts")
_COUNTS_TOKENS = lazy_pattern(r"(/count_tokens|/input_tokens|:countTokens|/tokenize)/?$")
"""Vendors count tokens for nothing."""
_GENERATES_NOTHING = lazy_pattern(r"embed|rerank", re.I)
_MODEL_IN_PATH = lazy_pattern(r"/(?:models?|deployments)/([^/]+?)(?:/|:\w+$|$)")


class Offer(NamedTuple):
    """The tools in a request to a model."""

    functions: list[str]
    """Tools that the agent would run."""
    hosted: list[str]
    """Tools that the provider would run. They have no name, so they go by their server's label or their type."""


def only_reads(request: HttpRequest) -> bool:
    """Going by the protocol alone. A path that ends in /search proves nothing."""
    if request.method in READING_METHODS:
        return True
    if request.method == "DELETE":
        return "mcp-session-id" in request.headers
    body = json_object(request) or {}
    if "jsonrpc" in body and "method" not in body:
        # It answers a request of the server's. Some services take a call with no method, and go by the path.
        return "result" in body or "error" in body
    if "jsonrpc" in body:
        method = str(body["method"])
        return method in _MCP_SESSION or bool(_MCP_LOOKUPS.fullmatch(method))
    return is_graphql_query(request.path, body)


def is_graphql_query(address: str, body: dict[str, Any]) -> bool:
    query = body.get("query")
    is_graphql = "graphql" in address.lower() and isinstance(query, str)
    return is_graphql and bool(_GRAPHQL_QUERY.match(str(query))) and "mutation" not in str(query)


def asks_a_model(request: HttpRequest) -> bool:
    """An ordinary service may have a path such as /completions too, so a model must be named."""
    if codec_of(request):
        return True
    if not is_other_model_route(request.method, request.path):
        return False
    body = json_object(request)
    if body is None:
        return b'name="model"' in request.body
    return "model" in body or bool(re.search("/(models?|deployments)/", request.path))


def estimated_count(request: HttpRequest) -> HttpResponse | None:
    """A made-up answer, with each vendor's key, if the request asks a model's API how many tokens a prompt has."""
    if not (_COUNTS_TOKENS.search(request.path) and asks_a_model(request)):
        return None
    count = estimate_tokens(as_text(json_object(request)))
    return json_response({"input_tokens": count, "totalTokens": count})


def mcp_tool_called(request: HttpRequest) -> str:
    """Empty for any other request."""
    body = json_object(request) or {}
    params = body.get("params")
    if "jsonrpc" in body and body.get("method") == "tools/call" and isinstance(params, dict):
        return str(params.get("name"))
    return ""


def tools_offered(request: HttpRequest) -> Offer | None:
    """The tools in a model request of any API, or None if its body cannot be read."""
    offer = Offer([], [])
    body = json_object(request)
    if body is None:
        return offer if "multipart/" in request.headers.get("content-type", "") else None
    # DashScope and Bedrock keep them one level down.
    for part in (body, *(value for value in body.values() if isinstance(value, dict))):
        for tool in (*as_list(part.get("tools")), *as_list(part.get("functions"))):
            _note_tool(tool, offer)
        for server in as_list(part.get("mcp_servers")):
            offer.hosted.append(str(server.get("name")) if isinstance(server, dict) else "mcp_servers")
    return offer


def _note_tool(tool: Any, offer: Offer) -> None:
    if not isinstance(tool, dict):
        offer.hosted.append(str(tool))
        return
    wrapped = next((tool[key] for key in _FUNCTION_WRAPPERS if isinstance(tool.get(key), dict)), tool)
    if tool.get("type") == "namespace":
        for member in as_list(tool.get("tools")):
            _note_tool(member, offer)
    elif "name" in wrapped:
        offer.functions.append(str(wrapped["name"]))
    elif "type" in tool:
        offer.hosted.append(str(tool.get("server_label") or tool.get("mcp_server_name") or tool["type"]))
    else:
        offer.hosted.extend(sorted(tool.keys() - {*_TOOL_GROUPS, "cachePoint"}))
        for member in (member for key in _TOOL_GROUPS for member in as_list(tool.get(key))):
            _note_tool(member, offer)


def is_billed(request: HttpRequest) -> bool:
    """Whether it asks a model, going by its route, or else by a body that names a model and gives it something."""
    if request.method != "POST" or _COUNTS_TOKENS.search(request.path):
        return False
    if asks_a_model(request):
        return True
    body = json_object(request) or {}
    is_named = isinstance(body.get("model"), str) or is_other_model_route(request.method, request.path)
    return is_named and any(key in body for key in _PROMPT_KEYS)


def generates(request: HttpRequest) -> bool:
    return not _GENERATES_NOTHING.search(request.path)


def model_of(request: HttpRequest) -> str:
    """The name to look a price up by: the address, if the request names no model."""
    name = (json_object(request) or {}).get("model")
    if name and isinstance(name, str):
        return name
    in_path = _MODEL_IN_PATH.search(request.path)
    return unquote(in_path[1]) if in_path else f"{request.host}{request.path}"


def usage_of(request: HttpRequest, response: HttpResponse) -> dict[str, Any] | None:
    """The last counts in the reply, which may be JSON, JSON Lines or an event stream."""
    if response.dropped:
        return None
    has_output = generates(request)
    for document in reversed(_documents(response)):
        for holder in (document.get("usage"), document.get("usageMetadata"), document):
            if usage := read_usage(holder, has_output=has_output):
                return usage
    return None


def _documents(response: HttpResponse) -> list[dict[str, Any]]:
    try:
        text = response.body.decode("utf-8", "replace")
    except OverLimit:
        return []
    if sse.is_event_stream(response):
        values = [parse_json(event.data) for event in sse.read_events(response.body)]
    else:
        whole = parse_json(text)
        values = [whole] if isinstance(whole, dict) else [parse_json(line) for line in text.split("\n")]
    return [value for value in values if isinstance(value, dict)]
