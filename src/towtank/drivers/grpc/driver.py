"""The driver of a gRPC agent: each turn is one call of its method."""

import asyncio
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor

from towtank.core.agent import Answer, Driver, Session, SessionOptions
from towtank.core.errors import AgentFailure, CannotTest, InputError
from towtank.core.matching.http import host_in, is_this_machine
from towtank.core.sentences import Sentence, lines, msg
from towtank.core.settings.variables import expand
from towtank.drivers.answers import over_size_limit, stream_too_large
from towtank.drivers.grpc import schema
from towtank.drivers.grpc.settings import GrpcSettings, Tls
from towtank.drivers.remote.base import TemplateSession, redactor_for
from towtank.drivers.remote.templates import fill, fill_text, placeholders
from towtank.redaction import Redactor, environment_secrets
from towtank.runtime.recorder import unwatched

CONNECT_SECONDS = 10.0
Metadata = tuple[tuple[str, str], ...]
_SAMPLE: dict[str, Any] = {"input": "text", "session_id": "session", "user_id": "user", "history": [], "messages": []}


class GrpcDriver(Driver):
    """The driver of a gRPC agent. It learns the method's types from a file or from the server."""

    in_process = False
    redactor: Redactor
    method: MethodDescriptor

    def __init__(self, spec: GrpcSettings, folder: Path) -> None:
        self.spec, self._folder = spec, folder
        self._is_described = False
        self._sample = dict.fromkeys(placeholders(spec.written_settings())) | _SAMPLE
        """Stands in for a turn, so that a request that cannot fit is refused before any trial."""

    def start(self, variables: Mapping[str, str]) -> None:
        spec = self.spec
        try:
            self._target, settings = expand([spec.target, spec.written_settings()], variables)
            self.request, self._metadata = settings["body"], settings["headers"]
            self.redactor = redactor_for(spec.written_settings(), settings | {"url": ""}, variables)
            self._tls = expand(vars(spec.tls), variables) if isinstance(spec.tls, Tls) else {}
            pems = [self._read_pem(self._tls[key]) if self._tls.get(key) else None for key in ("ca", "key", "cert")]
            self._credentials = grpc.ssl_channel_credentials(*pems) if spec.tls else None
            self.metadata(self._sample, {})
            if spec.tls is None and _is_remote(self._target) and _holds_credential(settings, variables):
                raise InputError(_credential_in_plaintext(self._target))
            # A server that cannot be reached makes each trial an error, so that is left to `open`.
            with suppress(CannotTest):
                if spec.descriptor:
                    self._adopt(schema.methods_in_file(self._find(expand(spec.descriptor, variables))))
                else:
                    self._reflect()
        except InputError as error:
            raise InputError(error.sentence, spec.source) from None

    async def open(self, options: SessionOptions) -> Session:
        if not self._is_described:
            with _as_cannot_test():
                await asyncio.to_thread(self._reflect)
        return GrpcSession(self, options)

    def channel(self, api: Any, *options: tuple[str, Any]) -> Any:
        """`api` is `grpc` or `grpc.aio`."""
        # With a shared pool, one refused connection would make later sessions fail during its back-off.
        settings = [*options, ("grpc.use_local_subchannel_pool", 1)]
        # Despite its name, this limits one attempt to connect.
        settings.append(("grpc.min_reconnect_backoff_ms", int(CONNECT_SECONDS * 1000)))
        if self._tls.get("server_name"):
            settings.append(("grpc.ssl_target_name_override", self._tls["server_name"]))
        if re.match(r"(localhost|127\.[\d.]+|\[::1\]):", self._target):
            settings.append(("grpc.enable_http_proxy", 0))
        if self._credentials:
            return api.secure_channel(self._target, self._credentials, settings)
        return api.insecure_channel(self._target, settings)

    def unreachable(self, error: Any) -> CannotTest:
        facts = {"target": self._target, "status": _status(error)}
        problem = msg("grpc_unreachable", "cannot reach the gRPC server at {target}: {status}", **facts)
        remedy = msg("check_target", 'Check that it is running, and check "target" and "tls".')
        return CannotTest(lines(problem, remedy))

    def metadata(self, values: Mapping[str, Any], headers: Mapping[str, str]) -> Metadata:
        """The values are left out of errors, since they are often secrets."""
        headers = {**headers, **{name: fill_text(text, values) for name, text in self._metadata.items()}}
        for name, value in headers.items():
            if not re.fullmatch(r"[0-9A-Za-z_.-]+", name):
                problem = msg("metadata_bad_name", '"{name}" cannot be a metadata name.', name=name)
                raise InputError(problem + msg("use_ascii_name", ' Use ASCII letters, digits, "-", "_" and ".".'))
            if not name.lower().endswith("-bin") and not re.fullmatch(r"[ -~]*", value):
                problem = msg("metadata_not_ascii", 'the metadata "{name}" must be printable ASCII.', name=name)
                raise InputError(problem + msg("use_binary_metadata", ' For other text, end its name in "-bin".'))
        lowered: dict[str, Any] = {name.lower(): value for name, value in headers.items()}
        return tuple((name, value.encode() if name.endswith("-bin") else value) for name, value in lowered.items())

    def _reflect(self) -> None:
        try:
            with self.channel(grpc) as channel:
                self._adopt(schema.methods_by_reflection(channel, self.metadata(self._sample, {})))
        except grpc.RpcError as error:
            if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
                raise self.unreachable(error) from None
            status = self.redactor.message(_status(error))
            refusal = msg("reflection_refused", "the gRPC server refused reflection with {status}", status=status)
            raise CannotTest(lines(refusal, msg("check_metadata", 'Check "metadata", or set "descriptor".'))) from None

    def _adopt(self, methods: list[MethodDescriptor]) -> None:
        spec, method = self.spec, schema.choose(methods, self.spec.method)
        takes, gives = method.input_type, method.output_type
        if spec.request is None:
            if "input" not in takes.fields_by_name:
                example = 'request: {FIELD: "{{input}}"}'
                remedy = msg("say_request_field", " Say where the text goes, as in {example}.", example=example)
                raise InputError(schema.no_such_field(takes, "input") + remedy)
            self.request = {name: f"{{{{{name}}}}}" for name in ("input", "session_id") if name in takes.fields_by_name}
        schema.encode(takes, fill(self.request, self._sample))
        paths = {key: getattr(spec, key) for key in ("route", "state", "conversation_id", "error")}
        paths |= {"reply": spec.reply or "$.reply", "tool_calls": spec.tool_calls and spec.tool_calls.path}
        for key, path in paths.items():
            schema.require_path(gives, key, path or "")
        self.method, self._is_described = method, True

    def _find(self, name: str) -> Path:
        return Path(name) if Path(name).exists() and not (self._folder / name).exists() else self._folder / name

    def _read_pem(self, name: str) -> bytes:
        try:
            content = self._find(name).read_bytes()
        except OSError as error:
            remedy = msg("check_tls_path", ' Check the path under "tls".')
            raise InputError(schema.cannot_read(name, error) + remedy) from None
        if b"-----BEGIN " not in content:
            raise InputError(msg("not_pem", "{name} is not in PEM. Convert it, with openssl for instance.", name=name))
        return content


class GrpcSession(TemplateSession):
    """A session with a channel of its own: a channel belongs to one event loop, and each async test has one."""

    driver: GrpcDriver
    spec: GrpcSettings
    whole_request = "request"

    def __init__(self, driver: GrpcDriver, options: SessionOptions) -> None:
        super().__init__(driver, options)
        self._channel = driver.channel(grpc.aio, ("grpc.max_receive_message_length", self.spec.max_bytes))

    async def ask(self, text: str) -> Answer:
        driver = self.driver
        with _as_cannot_test():
            request = schema.encode(driver.method.input_type, fill(driver.request, self.values))
            metadata = driver.metadata(self.values, self.options.headers)
        with unwatched():
            was_reached = await _connects(self._channel)
            # On the wire a unary method is a stream of one message.
            call = self._channel.unary_stream(f"/{schema.name_of(driver.method)}")(request, metadata=metadata)
            try:
                received = await self._receive(call)
            except grpc.aio.AioRpcError as error:
                raise _blamed(error) if was_reached else driver.unreachable(error) from None
            finally:
                call.cancel()
        answer = self.spec.read(received, is_stream=driver.method.server_streaming)
        answer.route = answer.route or None
        self.conversation_id = self.spec.read_conversation_id(received, None) or self.conversation_id
        return answer

    async def _receive(self, call: Any) -> list[Any]:
        spec, size, most = self.spec, 0, self.spec.max_messages
        received: list[Any] = []
        async for data in call:
            size += len(data)
            if size > spec.max_bytes:
                raise over_size_limit(stream_too_large(spec.max_bytes), "max_bytes")
            if len(received) >= most:
                problem = msg("stream_too_long", "the agent's stream did not end within {most:,} messages.", most=most)
                raise over_size_limit(problem, "max_messages")
            received.append(schema.decode(self.driver.method.output_type, data, with_unset=not received))
            if spec.error:
                spec.raise_reported_error(received[-1])
        if not received:
            raise AgentFailure(msg("grpc_no_message", "the agent's gRPC call ended without a message"))
        return received

    async def close(self) -> None:
        await self._channel.close(None)


def _is_remote(target: str) -> bool:
    """A target may name its resolver, as in `dns:///host:50051` and `ipv4:10.0.0.1:50051,10.0.0.2:50051`."""
    if target.startswith(("unix:", "unix-abstract:")):
        return False
    addresses = re.sub(r"^(?:dns|ipv4|ipv6):(?://[^/]*/)?", "", target).split(",")
    return not all(is_this_machine(host_in(address)) for address in addresses)


def _holds_credential(settings: dict[str, Any], variables: Mapping[str, str]) -> bool:
    redactor = Redactor(environment_secrets(variables))
    redactor.learn_headers({name.lower(): value for name, value in settings["headers"].items()})
    return bool(redactor.redact(settings) != settings)


def _credential_in_plaintext(target: str) -> Sentence:
    return msg(
        "grpc_credential_in_plaintext",
        'a credential would go to {target} unencrypted. Add "tls: true", or "tls: false" if the network is trusted.',
        target=target,
    )


@contextmanager
def _as_cannot_test() -> Iterator[None]:
    """Once trials run, a slip in the settings is an error of each."""
    try:
        yield
    except InputError as error:
        raise CannotTest(error.sentence) from None


def _blamed(error: Any) -> Exception:
    """For a call that has reached the server."""
    status = _status(error)
    if error.code() in (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED):
        return CannotTest(msg("grpc_login_refused", "the agent refused the credentials with {status}", status=status))
    failure = msg("grpc_call_failed", "the agent's gRPC call ended with {status}", status=status)
    if "larger than max" in status:
        failure += msg("grpc_raise_max_bytes", '\nIf an answer of that size is right, raise "max_bytes".')
    return AgentFailure(failure)


async def _connects(channel: grpc.aio.Channel) -> bool:
    """An agent can answer UNAVAILABLE too, so the status alone does not show whether it was reached."""
    states = grpc.ChannelConnectivity
    while (state := channel.get_state(try_to_connect=True)) in (states.IDLE, states.CONNECTING):
        await channel.wait_for_state_change(state)
    return state == states.READY


def _status(error: Any) -> str:
    return f"{error.code().name}: {error.details()}" if error.details() else str(error.code().name)
