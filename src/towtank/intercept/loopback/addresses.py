"""The gateway's addresses: what an agent is told, who is let in, and what each path stands for."""

import hmac
import importlib.util
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import unquote, urlsplit

from towtank.core.errors import InputError, missing_extra
from towtank.core.lazy_pattern import lazy_pattern
from towtank.core.sentences import msg, sentence_of
from towtank.core.settings.services import GatewaySettings, is_loopback
from towtank.core.settings.variables import expand
from towtank.intercept.environment import telemetry_variables
from towtank.intercept.stand_in_keys import stand_in_keys
from towtank.protocols.apis import ModelApi, named_apis, offline_variables
from towtank.protocols.codec import BadRequest
from towtank.runtime.frameworks import all_frameworks

TOKEN_HEADER = "x-towtank-token"
_PREFIX = lazy_pattern(r"/(?P<kind>[kt])/(?P<value>[^/?]+)(?=/)")


def resolved(settings: GatewaySettings, *, forwards_models: bool = True) -> GatewaySettings:
    """With `${NAME}` filled in. An upstream that comes out empty is not configured."""
    source = settings.source

    def urls(written: dict[str, str]) -> dict[str, str]:
        found = {name: url.rstrip("/") for name, url in expand(written, source=source).items() if url}
        for name, url in found.items():
            if not re.fullmatch(r"https?://[^/?#\s]+[^?#\s]*", url):
                reason = msg(
                    "bad_base_url",
                    '"{name}" needs a base URL such as https://example.com/v1, with no query.',
                    name=name,
                )
                raise InputError(reason, source)
        return found

    token = expand(settings.token, source=source)
    if token and not re.fullmatch(r"[\w.~-]+", token, re.A):
        problem = msg("bad_gateway_token", 'the token goes into URLs. Use only A-Z, a-z, 0-9, "_", ".", "~" and "-".')
        raise InputError(problem, source)
    upstreams = urls(settings.upstreams) if forwards_models else {}
    try:
        return replace(settings, token=token, upstreams=upstreams, http=urls(settings.http))
    except ValueError as error:
        raise InputError(sentence_of(error), source) from None


def base_url(settings: GatewaySettings, port: int) -> str:
    """The token is in the path, since a base URL is all that an unedited agent can be given."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    root = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    return f"{root}/k/{settings.token}" if settings.token else root


def variables_for(settings: GatewaySettings, url: str, *, every_api: bool, offline: bool) -> dict[str, str]:
    """Without `every_api`, an API that has no upstream is left pointing where it did."""
    variables = {"TOWTANK_URL": url}
    apis = named_apis()
    for name in apis if every_api else settings.upstreams:
        variables |= dict.fromkeys(apis[name].base_url_variables, url + apis[name].base_path)
    for kind, names in (("http", settings.http), ("mcp", settings.mcp)):
        variables |= {f"TOWTANK_{kind}_{name}".upper().replace("-", "_"): f"{url}/{kind}/{name}" for name in names}
    if every_api:
        for framework in all_frameworks():
            variables |= framework.cache_variables
    if offline:
        variables |= telemetry_variables() | stand_in_keys(os.environ) | offline_variables(os.environ, is_remote=True)
    if settings.otlp:
        variables |= {
            "OTEL_TRACES_EXPORTER": "otlp",
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{url}/v1/traces",
            "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf",
            "OTEL_EXPORTER_OTLP_ENDPOINT": url,
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
            "OTEL_BSP_SCHEDULE_DELAY": "50",
        }
    return variables


def split_prefixes(path: str) -> tuple[str, str | None, str | None]:
    """The route, the token of /k/TOKEN and the trial of /t/ID."""
    found: dict[str, str] = {}
    while (prefix := _PREFIX.match(path)) and prefix["kind"] not in found:
        found[prefix["kind"]], path = prefix["value"], path[prefix.end() :]
    return path, found.get("k"), found.get("t")


def admit(settings: GatewaySettings, path: str, headers: Mapping[str, str], token: str | None) -> None:
    """Raises `BadRequest` for a request that is not let in."""
    # A web page can send requests to loopback, directly or through a DNS name of its own.
    if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
        raise BadRequest("requests from web pages are refused", 403)
    if settings.token:
        given = (token or headers.get(TOKEN_HEADER, "")).encode("utf-8", "replace")
        if not hmac.compare_digest(given, settings.token.encode()):
            raise BadRequest(
                f"the token is missing or wrong. Begin the path with /k/TOKEN, or send {TOKEN_HEADER}.", 401
            )
    elif not is_loopback(_host_name(headers.get("host", ""))):
        raise BadRequest("the Host header must name loopback. Give the gateway a token to allow other names.", 403)
    if not path.startswith("/") or ".." in re.split(r"[/\\]", unquote(path.partition("?")[0])):
        raise BadRequest('a path must begin with "/" and may not hold ".."')


def model_url(settings: GatewaySettings, api: ModelApi, path: str) -> str:
    """An API with no upstream gets a name that cannot resolve, and is never sent on."""
    if api.name not in settings.upstreams:
        return f"http://{api.name}.invalid{path}"
    return settings.upstreams[api.name] + re.sub(f"^{re.escape(api.base_path)}(?=/)", "", path)


def _host_name(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


def require_sdk() -> None:
    if importlib.util.find_spec("mcp") is None:
        raise missing_extra(msg("feature_mcp_proxy", "The MCP proxy"), "mcp")
    if importlib.util.find_spec("mcp_types") is None:
        raise InputError(
            msg("mcp_too_old", "the MCP proxy needs version 2 of `mcp`. Upgrade it with: pip install 'towtank[mcp]'")
        )
