"""AWS Signature Version 4, for a request whose address or body is no longer what its client signed."""

import hashlib
import hmac
import re
from dataclasses import replace
from urllib.parse import quote, urlsplit

from towtank.protocols.apis.bedrock.credentials import secret_of
from towtank.protocols.http import HttpRequest

_ALGORITHM = "AWS4-HMAC-SHA256"
_AUTHORIZATION = re.compile(
    rf"{_ALGORITHM} Credential=(?P<key>[^/]+)/(?P<scope>[^,\s]+), ?SignedHeaders=(?P<names>[^,\s]+), ?"
    r"Signature=(?P<signature>[0-9a-f]{64})"
)


def signed_again(request: HttpRequest, original: HttpRequest) -> HttpRequest:
    """Only if the known secret signed the original. Anyone who can reach the gateway could otherwise use it."""
    found = _AUTHORIZATION.match(original.headers.get("authorization", ""))
    secret = secret_of(found["key"]) if found else None
    if not (found and secret):
        return request
    key, scope = found["key"], found["scope"]
    if not hmac.compare_digest(found["signature"], _signature(original, found["names"].split(";"), scope, secret)):
        return request
    headers = request.headers | {"host": urlsplit(request.url).netloc}
    if "x-amz-content-sha256" in headers:
        headers["x-amz-content-sha256"] = hashlib.sha256(request.body).hexdigest()
    names = sorted(name for name in headers if name in ("host", "content-type") or name.startswith("x-amz-"))
    signature = _signature(replace(request, headers=headers), names, scope, secret)
    authorization = f"{_ALGORITHM} Credential={key}/{scope}, SignedHeaders={';'.join(names)}, Signature={signature}"
    return replace(request, headers=headers | {"authorization": authorization})


def _signature(request: HttpRequest, names: list[str], scope: str, secret: str) -> str:
    url = urlsplit(request.url)
    headers = {"host": url.netloc.removesuffix(":443")} | request.headers
    lines = [f"{name}:{headers.get(name, '')}" for name in names]
    digest = hashlib.sha256(request.body).hexdigest()
    canonical = "\n".join([request.method, quote(url.path), url.query, *lines, "", ";".join(names), digest])
    text = "\n".join([_ALGORITHM, headers.get("x-amz-date", ""), scope, hashlib.sha256(canonical.encode()).hexdigest()])
    signature = f"AWS4{secret}".encode()
    for part in (*scope.split("/"), text):
        signature = hmac.digest(signature, part.encode(), "sha256")
    return signature.hex()
