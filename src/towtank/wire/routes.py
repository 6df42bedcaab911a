"""Which requests go to a model. They are told by their path, so that any host works."""

import re

from towtank.wire.chat import ChatCodec
from towtank.wire.codec import Codec

CODECS: tuple[Codec, ...] = (ChatCodec(),)

_OTHER_MODEL_ROUTES = re.compile(
    r"/(embeddings|completions|moderations|rerank|audio/\w+|images/(generations|edits)|messages/count_tokens)/?$"
    r"|/v1/(responses|messages)(/\w+)?/?$"
    r"|:(\w*[gG]enerateContent|\w*[eE]mbedContents?|countTokens|predict)$"
    r"|/model/[^/]+/(converse|invoke)[\w-]*$"
    r"|/services/(aigc|embeddings)/"
)


def codec_for(method: str, path: str) -> Codec | None:
    return next((codec for codec in CODECS if codec.recognises(path)), None) if method == "POST" else None


def is_other_model_route(method: str, path: str) -> bool:
    """A model request that no codec reads, so that a script cannot answer it."""
    return method == "POST" and bool(_OTHER_MODEL_ROUTES.search(path))
