"""How a suite names its embedding model."""

from dataclasses import KW_ONLY, dataclass

from towtank.core.endpoint import Endpoint
from towtank.core.shape import BadKey


@dataclass(slots=True)
class Embeddings(Endpoint):
    _: KW_ONLY
    local: bool = False
    """`model` is a sentence-transformers model or its folder, and runs in this process."""

    def __post_init__(self) -> None:
        Endpoint.__post_init__(self)
        if self.api != "openai":
            raise BadKey("api", f"the {self.api} API has no embeddings. Name an OpenAI-compatible endpoint.")
        for key in ("base_url", "api_key", "headers", "params", "timeout", "requests_per_minute"):
            if self.local and getattr(self, key):
                raise BadKey(key, f'"{key}" has no effect on a local model. Remove it, or remove "local".')
