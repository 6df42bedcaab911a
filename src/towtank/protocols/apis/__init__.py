"""The model APIs, and which of them a request is for. That is told by its path, so that any host works.

Each folder here is one API. Its `__init__` has `API`, a `ModelApi`, and must be cheap to import. Its `codec` module
has `CODEC`, and is imported at the first request, since a run may make none.

Under a script, a codec refuses what its provider would, with a 400. All but Ollama refuse a tool call without its
result, and the reverse. Beyond that:

- DeepSeek refuses tool calls that are sent back without `reasoning_content`, and DashScope refuses `enable_thinking`
  unstreamed for open Qwen3 models.
- Responses refuses a final reasoning item, a `previous_response_id` that is unknown or beside `conversation`, and an
  unknown item (404).
- Anthropic refuses an unknown `thread` (404). Version 2026-10-21 refuses `temperature`, `top_p` and `top_k`, so a
  variant with those uses 2023-06-01.
- Bedrock refuses tool results without `toolConfig`.

In every API's step, input tokens include the cache and output tokens the thoughts.
"""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import Struct, field

from towtank.core.errors import InputError, unknown_name
from towtank.core.registry import declarations
from towtank.core.sentences import msg
from towtank.core.settings.models import Endpoint
from towtank.core.settings.services import GatewaySettings
from towtank.protocols.codec import Codec, json_object
from towtank.protocols.http import HttpRequest
from towtank.runtime.frameworks import Hook


class Dialect(NamedTuple):
    """How towtank's own client, such as the judge's, asks one API for an answer. The API's codec reads that."""

    default_url: str
    path: str
    body: Callable[[dict[str, Any], str | None], dict[str, Any]]
    """Takes the arguments of `ModelClient.chat`, and how to ask for structure: "schema", the plainer "json", or not."""
    headers: Callable[[str], dict[str, str]] = lambda key: {}
    """Those beside the bearer token. The key may be empty."""


class ModelApi(Struct, frozen=True):
    """All that towtank knows of an API without reading its messages."""

    name: str = ""
    """Under `gateway.upstreams`, and as a judge's `api`. Empty for one that shares the default's base URL."""
    is_default: bool = False
    """It gets the requests to the gateway that no other API claims."""
    claimed_header: str = ""
    claimed_paths: str = ""
    """A regular expression. A request to the gateway with such a path, or with that header, is for this API."""
    base_url_variables: tuple[str, ...] = ()
    """They point its SDKs at the gateway. The judge reads the first."""
    base_path: str = ""
    """What those SDKs expect a base URL to end in."""
    keys: Mapping[str, str] = field(default_factory=dict)
    """The variables that get a stand-in key, each with another that may hold a real one. The judge reads the first."""
    offline_variables: Callable[[Mapping[str, str], bool], dict[str, str]] = lambda environment, is_remote: {}
    """What else its SDKs need under a script or replay. It is told whether the agent is in another process."""
    offline_hooks: Sequence[Hook] = ()
    """The same for an agent in this process, where a variable will not do."""
    hooks: Sequence[Hook] = ()
    """Those that every run needs on its SDKs."""
    other_routes: str = ""
    """A regular expression for the paths that ask a model, and that no codec reads."""
    usage: Mapping[str, str] = field(default_factory=dict)
    """Its names for the token counts, separated by spaces, under the keys of `protocols.usage`."""
    dialect: Dialect | None = None


def model_apis() -> list[ModelApi]:
    """The default comes first."""
    return sorted(declarations(__name__, "API"), key=lambda api: not api.is_default)


def named_apis() -> dict[str, ModelApi]:
    return {api.name: api for api in model_apis() if api.name}


def askable_apis() -> list[str]:
    """The names of those that towtank's own client can ask."""
    return [name for name, api in named_apis().items() if api.dialect]


def require_known_apis(*settings: object) -> None:
    """Refuses an endpoint or a gateway among these that names an API which is not here."""
    for each in settings:
        if isinstance(each, Endpoint) and each.api not in askable_apis():
            raise InputError(unknown_name("api", each.api, askable_apis()), each.key_source)
        if isinstance(each, GatewaySettings) and (unknown := each.upstreams.keys() - named_apis()):
            problem = unknown_name(msg("noun_model_api", "model API"), min(unknown), named_apis())
            raise InputError(problem, each.key_source)


def api_at_gateway(path: str, headers: Mapping[str, str]) -> ModelApi:
    default, *others = model_apis()
    for api in others:
        if api.claimed_header in headers or (api.claimed_paths and re.search(api.claimed_paths, path)):
            return api
    return default


def key_variables() -> dict[str, str]:
    """The `ModelApi.keys` of all APIs."""
    return {name: alternative for api in model_apis() for name, alternative in api.keys.items()}


def offline_variables(environment: Mapping[str, str], *, is_remote: bool) -> dict[str, str]:
    """The `ModelApi.offline_variables` of all APIs."""
    given = (api.offline_variables(environment, is_remote) for api in model_apis())
    return {name: value for variables in given for name, value in variables.items()}


def codecs() -> list[Codec]:
    return declarations(__name__, "CODEC", "codec")


@functools.lru_cache(256)
def codec_for(method: str, path: str) -> Codec | None:
    if method != "POST":
        return None
    return next((codec for codec in codecs() if codec.paths.search(path)), None)


def codec_of(request: HttpRequest) -> Codec | None:
    """As `codec_for`, but the body decides where an ordinary service might have the path, as with /v1/messages."""
    codec = codec_for(request.method, request.path)
    if codec is None:
        return None
    body = json_object(request) or {}
    return codec.fitted_to(body) if codec.is_meant(body) else None


def is_other_model_route(method: str, path: str) -> bool:
    """A model request that no codec reads, so that a script cannot answer it."""
    routes = [api.other_routes for api in model_apis() if api.other_routes]
    return method == "POST" and any(re.search(route, path) for route in routes)


def is_model_route(method: str, path: str) -> bool:
    return codec_for(method, path) is not None or is_other_model_route(method, path)
