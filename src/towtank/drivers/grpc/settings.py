"""The keys of a gRPC agent in a suite."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from towtank.core.agent import AgentSpec
from towtank.core.sentences import msg
from towtank.core.shape import BadKey, require_within
from towtank.drivers.remote.paths import ReplyPaths
from towtank.drivers.remote.templates import INPUT_NOT_SENT, placeholders


@dataclass
class Tls:
    """The files for TLS, in PEM. Without `ca`, gRPC's own roots are trusted."""

    ca: str | None = None
    cert: str | None = None
    key: str | None = None
    server_name: str | None = None

    def __post_init__(self) -> None:
        if bool(self.cert) != bool(self.key):
            raise ValueError(msg("tls_half_given", 'a client certificate needs both "cert" and "key". Add the other.'))


@dataclass
class GrpcSettings(ReplyPaths, AgentSpec):
    """Where the method is, a template for its request, and JSONPaths into its answer."""

    shorthand: ClassVar[str] = "target"
    is_service: ClassVar[bool] = True

    target: str
    """`host:port`."""
    method: str | None = None
    """`package.Service/Method`, or a unique ending of it. It may be left out when there is only one."""
    request: dict[str, Any] | None = None
    """Protobuf's JSON form, with placeholders. By default `input`, and `session_id` if the message has it."""
    descriptor: str | None = None
    """A file from `protoc --include_imports --descriptor_set_out`, in place of reflection (v1 or v1alpha)."""
    metadata: dict[str, str] = field(default_factory=dict)
    """Sent with each call and reflection. A value beyond ASCII needs a name that ends in `-bin`."""
    tls: bool | Tls | None = None
    """True, or `server_name` and the PEM files `ca`, `cert` and `key`. Left out, it is plaintext, in which
    no credential is sent to another machine."""
    max_bytes: int = 16_000_000
    """For one turn."""
    max_messages: int = 20_000
    """For one turn."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.target.strip() or self.target.startswith(("http://", "https://", "grpc://", "grpcs://")):
            problem = msg(
                "bad_target", '"target" must be host:port, such as localhost:50051. For TLS, add "tls: true".'
            )
            raise BadKey("target", problem)
        for key in ("max_bytes", "max_messages"):
            require_within(key, getattr(self, key), 1, 2**31 - 1)
        used = placeholders(self.written_settings())
        if self.request is not None and not used & {"input", "messages"}:
            raise BadKey("request", INPUT_NOT_SENT + msg("put_input_in_request", ' Put "{{{{input}}}}" in it.'))
        self.require_conversation_id(used)

    def written_settings(self) -> dict[str, Any]:
        """The templates, under the names that HTTP has for them."""
        return {"headers": self.metadata, "body": self.request}
