"""One of several settings under which a whole suite runs."""

import re
from dataclasses import dataclass, field
from typing import Any

from towtank.core.errors import Source
from towtank.core.shape import BadKey, source_field
from towtank.core.values import as_text
from towtank.core.written import written

_SECRET = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)[}:]", re.I)


@dataclass(slots=True)
class Variant:
    name: str = ""
    model: str | None = None
    temperature: float | None = None
    params: dict[str, Any] = field(default_factory=dict)
    """Further fields of the request's body. `null` removes one."""
    base_url: str | None = None
    """Another server of the same API."""
    api_key_env: str | None = None
    """The variable that holds that server's key."""
    args: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments for the agent's factory or function."""
    source: Source | None = source_field()

    def __post_init__(self) -> None:
        if self.api_key_env and not self.base_url:
            raise BadKey("api_key_env", '"api_key_env" needs the "base_url" that the key is for.')
        if self.base_url and not self.base_url.startswith(("http://", "https://")):
            raise BadKey("base_url", f'"base_url" must start with http:// or https://, but is "{self.base_url}".')

    @property
    def label(self) -> str:
        settings = {"temperature": self.temperature, **self.params, **self.args}
        named = [f"{key}={_shown(value)}" for key, value in settings.items() if value is not None]
        return str(self.name) or ",".join(filter(None, [self.model, *named])) or "as-written"

    @property
    def changes_requests(self) -> bool:
        return bool(self.model or self.params or self.base_url) or self.temperature is not None


def _shown(value: Any) -> str:
    """A label ends up in case ids and reports, where a key must not."""
    spelling = as_text(written(value))
    return spelling if _SECRET.search(spelling) else as_text(value)
