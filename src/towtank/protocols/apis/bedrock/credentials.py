"""An AWS client's credentials: stand-ins, without which it sends nothing, and the real ones that it signs with."""

import functools
import os
import sys
from collections.abc import Mapping
from typing import Any

from towtank.core.settings.models import STAND_IN
from towtank.runtime.frameworks import Hook, Method

_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_REGIONS = ("AWS_REGION", "AWS_DEFAULT_REGION")
_REGION = "us-east-1"
_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}
_METADATA_SWITCH = "AWS_EC2_METADATA_DISABLED"
_signed_with: dict[str, str] = {}
"""The secret of each key that has signed for Bedrock in this process, whether from a profile, a role or the code."""


def variables(environment: Mapping[str, str], is_remote: bool) -> dict[str, str]:
    """In this process the hooks give the stand-ins, so that no other library takes them for a sign of AWS."""
    # A client that finds no credentials asks the metadata address for those of the machine.
    given = {_METADATA_SWITCH: environment.get(_METADATA_SWITCH) or "true"}
    has_profile = any(os.path.isfile(os.path.expanduser(environment.get(name, path))) for name, path in _FILES.items())
    # Keys in the environment would override a profile. One that uses SSO therefore needs its hosts allowed.
    if not is_remote or has_profile:
        return given
    if not environment.get(_KEYS[0]):
        given |= {name: STAND_IN + name for name in _KEYS}
    if not any(map(environment.get, _REGIONS)):
        given |= dict.fromkeys(_REGIONS, _REGION)
    return given


def secret_of(key: str) -> str | None:
    return _signed_with.get(key) or os.environ.get("AWS_SECRET_ACCESS_KEY")


def _noting_secret(sign: Method) -> Method:
    @functools.wraps(sign)
    def signature(signer: Any, string_to_sign: str, request: Any) -> Any:
        if "/bedrock/aws4_request" in string_to_sign:
            _signed_with[signer.credentials.access_key] = signer.credentials.secret_key
        return sign(signer, string_to_sign, request)

    return signature


def _or_stand_ins(load: Method) -> Method:
    @functools.wraps(load)
    def load_credentials(resolver: Any) -> Any:
        return load(resolver) or sys.modules["botocore.credentials"].Credentials(*(STAND_IN + name for name in _KEYS))

    return load_credentials


def _in_any_region(create: Method) -> Method:
    @functools.wraps(create)
    def create_client(session: Any, service_name: str, region_name: str | None = None, *args: Any, **more: Any) -> Any:
        try:
            return create(session, service_name, region_name, *args, **more)
        except sys.modules["botocore.exceptions"].NoRegionError:
            return create(session, service_name, _REGION, *args, **more)

    return create_client


SIGNING_HOOKS = (Hook("botocore.auth", "SigV4Auth.signature", _noting_secret, only_with="SigV4Auth.signature"),)
HOOKS = (
    Hook("botocore.credentials", "CredentialResolver.load_credentials", _or_stand_ins),
    Hook("botocore.session", "Session.create_client", _in_any_region),
)
