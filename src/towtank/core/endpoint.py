"""A model that towtank itself calls."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from towtank.core.errors import Source
from towtank.core.shape import BadKey, source_field

STAND_IN = "towtank-has-no-"
"""Begins the dummy key that a scripted agent is given in place of one that is not set."""


@dataclass(slots=True)
class Endpoint:
    """`${NAME}` is filled in when a request is sent, so a replay needs no key and no address."""

    model: str
    base_url: str | None = None
    _: KW_ONLY
    api: Literal["openai", "anthropic"] = "openai"
    api_key: str | None = field(default=None, repr=False)
    """Write `${NAME}`. The default is the variable that the API's own SDK reads."""
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    params: dict[str, Any] = field(default_factory=dict)
    """Further fields for each request's body. A null removes a field."""
    timeout: float | None = None
    """Seconds for one attempt. Without it, the trial's time limit applies."""
    retries: int = 2
    """Further attempts after a timeout, a broken connection, HTTP 429 or a server error."""
    requests_per_minute: float | None = None
    cache: Literal["run", "disk", "none"] = "run"
    source: Source | None = source_field()

    def __post_init__(self) -> None:
        if not self.model.strip():
            raise BadKey("model", '"model" is empty. Write the name that the endpoint knows the model by.')
        if self.base_url and "${" not in self.base_url and not self.base_url.startswith(("http://", "https://")):
            raise BadKey("base_url", '"base_url" must begin with http:// or https://.')
        for key in ("timeout", "requests_per_minute"):
            if (value := getattr(self, key)) is not None and value <= 0:
                raise BadKey(key, f'"{key}" must be more than 0, but is {value}.')
        if not 0 <= self.retries <= 10:
            raise BadKey("retries", f'"retries" must be from 0 to 10, but is {self.retries}.')
