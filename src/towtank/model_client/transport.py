"""Sends JSON to a model's endpoint, with its key and bounded retries, and charges the run for each attempt."""

import os
import random
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from towtank.core.errors import CannotTest, InputError
from towtank.core.sentences import Sentence, Text, lines, msg, sentence_of
from towtank.core.settings.models import STAND_IN, Endpoint
from towtank.core.settings.variables import expand
from towtank.core.values import as_text, clip, parse_json
from towtank.files.limits import mebibytes
from towtank.model_client import pacing
from towtank.model_client.answers import Unreadable
from towtank.model_client.pacing import LONGEST_RETRY_AFTER, retry_after
from towtank.protocols.apis import named_apis, require_known_apis
from towtank.protocols.http import HttpRequest, encode_json, is_http_url, shown_url
from towtank.protocols.usage import read_usage
from towtank.redaction import Redactor
from towtank.redaction.names import REDACTED_IN_HTTP, is_distinctive
from towtank.runtime.cost_cap import Account, CapReached
from towtank.runtime.sizes import MAX_REPLY_BYTES

if TYPE_CHECKING:
    from towtank.protocols.http_client import Fetched

ATTEMPT_SECONDS = 600.0
FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 8.0


class AttemptFailed(CannotTest):
    """The endpoint refused a request and said this. One that timed out or broke counts as unavailable."""

    def __init__(self, message: Sentence, status: int = 503, said: str = "", retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status, self.said, self.retry_after = status, said, retry_after


def variables() -> dict[str, str]:
    """The environment, in which a scripted agent's dummy key counts as no key."""
    return {name: "" if value.startswith(STAND_IN) else value for name, value in os.environ.copy().items()}


class Transport:
    """The way to an endpoint, whose settings have their variables filled in."""

    def __init__(self, endpoint: Endpoint, known: Mapping[str, str], purpose: Text, account: Account | None) -> None:
        require_known_apis(endpoint)
        api, source = named_apis()[endpoint.api], endpoint.source
        assert api.dialect
        self.endpoint, self.dialect, self.purpose, self.account = endpoint, api.dialect, purpose, account
        self.model = expand(endpoint.model, known, source)
        base_url = expand(endpoint.base_url or "", known, source).strip()
        if endpoint.base_url and not base_url:
            empty = msg("base_url_empty", 'the variable in the {who}\'s "base_url" is empty. Set it.', who=purpose)
            raise InputError(empty, source)
        self.base_url = base_url or known.get(api.base_url_variables[0]) or api.dialect.default_url
        if not is_http_url(self.base_url):
            bad = msg("base_url_invalid", 'the {who}\'s "base_url" is not an http:// or https:// address.', who=purpose)
            raise InputError(bad, source)
        self._sign(f"${{{next(iter(api.keys))}:-}}" if endpoint.api_key is None else endpoint.api_key, known)

    async def post(self, path: str, body: dict[str, Any]) -> tuple[Any, dict[str, int]]:
        """The JSON of the answer, and its token counts."""
        request = HttpRequest("POST", self._url(path), self._headers, encode_json(body))
        limiter = pacing.rate_limiter_for(self.base_url, self.endpoint.model)
        attempt = 0
        while True:
            attempt += 1
            self._require_funds()
            await limiter.take_turn(self.endpoint.requests_per_minute)
            # Other calls may have reached the cost cap during the wait.
            self._require_funds()
            pacing.allow(self.endpoint.timeout or 0)
            tries = msg("after_attempts", " ({count} attempts)", count=attempt) if attempt > 1 else ""
            try:
                return self._read(request, await self._send(request, tries), tries)
            except AttemptFailed as failure:
                asked = _asked_wait(failure)
                if attempt > self.endpoint.retries:
                    raise
            if asked is None:
                # A generator of its own leaves an agent's seeded one as it was.
                jitter = random.SystemRandom().uniform(0.75, 1)
                await pacing.pause(min(FIRST_BACKOFF * 2 ** (attempt - 1), LONGEST_BACKOFF) * jitter)
            else:
                limiter.hold(asked)

    def _sign(self, written_key: str, known: Mapping[str, str]) -> None:
        """Sets the headers, what to hide in answers, and what to say when the key is refused."""
        endpoint, who, url = self.endpoint, self.purpose, urlsplit(self.base_url)
        key = expand(written_key, known, endpoint.source).strip()
        variable = re.search(r"\$\{(\w+)", written_key)
        name = variable[1] if variable else '"api_key"'
        own = {name.lower(): text for name, text in expand(endpoint.headers, known, endpoint.source).items()}
        advice = msg("set_api_key", 'Set {name}, or name another variable with "api_key: ${{NAME}}".', name=name)
        is_needed = endpoint.api_key or url.hostname == urlsplit(self.dialect.default_url).hostname
        if not key and not own and is_needed:
            raise CannotTest(msg("api_key_missing", "the {who} has no API key. ", who=who) + advice)
        headers = {"content-type": "application/json"} | self.dialect.headers(key)
        self._key_advice = msg("no_key_sent", "No key was sent. ") + advice
        if key:
            headers["authorization"] = f"Bearer {key}"
            self._key_advice = msg("check_api_key", "Check the key in {name}.", name=name)
        self._headers = headers | own
        if not all(text.isprintable() for pair in self._headers.items() for text in pair):
            bad = msg("bad_api_key", "the {who}'s key or headers hold a line break or a control character.", who=who)
            raise InputError(bad, endpoint.source)
        secrets = [key, url.password or "", *(text.rpartition(" ")[2] for text in own.values())]
        self._redactor = Redactor(tuple(filter(is_distinctive, secrets)), marker=REDACTED_IN_HTTP)

    def _url(self, path: str) -> str:
        parts = urlsplit(self.base_url)
        base = parts.path.rstrip("/")
        # Both the SDK's form of the address and the full one are in use.
        if not base.endswith(path):
            base = (base.removesuffix("/v1") if path.startswith("/v1/") else base) + path
        return parts._replace(path=base).geturl()

    def _hide(self, text: str) -> str:
        return str(self._redactor.without_known(text))

    async def _send(self, request: HttpRequest, tries: Text) -> "Fetched":
        from towtank.protocols.http_client import SendError, fetch

        who, seconds, may_have_cost = self._who(request), self.endpoint.timeout or ATTEMPT_SECONDS, True
        try:
            answer = await fetch(request, seconds, MAX_REPLY_BYTES + 1)
            if len(answer.body) > MAX_REPLY_BYTES:
                host, size = request.host, mebibytes(MAX_REPLY_BYTES)
                raise CannotTest(
                    msg("answer_too_long", "the answer from {host} is longer than {size}", host=host, size=size)
                )
            may_have_cost = False
            return answer
        except TimeoutError:
            late = msg("model_timed_out", "{who} did not answer within {seconds:g} s", who=who, seconds=seconds)
            raise AttemptFailed(late + tries) from None
        except SendError as error:
            may_have_cost = error.kind not in ("unreachable", "unsendable")
            if error.kind == "unreachable":
                failed = msg("model_unreachable", "cannot reach {who}", who=who)
                raise AttemptFailed(failed + tries + ": " + error.cause) from None
            cause = self._hide(str(error)) if error.kind == "broken" else type(error.__cause__).__name__
            failed = msg("model_request_broke", "the request to {who} broke", who=who)
            raise AttemptFailed(failed + tries + f": {cause}") from None
        finally:
            if may_have_cost:
                self._charge_lost()

    def _read(self, request: HttpRequest, answer: "Fetched", tries: Text) -> tuple[Any, dict[str, int]]:
        text, status = self._hide(answer.body.decode("utf-8-sig", "replace")), answer.status
        refusal = msg("model_refused", "{who} answered HTTP {status}", who=self._who(request), status=status)
        if 200 <= status < 300:
            value = parse_json(text)
            if not isinstance(value, dict | list):
                self._charge_lost()
                raise Unreadable(msg("answer_not_json", "{url} sent no JSON", url=shown_url(request.url)), text)
            counts = value.get("usage") if isinstance(value, dict) else None
            usage = read_usage(counts, has_output=not request.path.endswith("/embeddings")) or {}
            error = _error_in(value)
            # Before it is read, since an unreadable answer is paid for too. An error without usage is not.
            if self.account and (usage or error is None):
                self.account.charge(self.model, usage)
            if error is None:
                return value, usage
            refusal = msg("model_sent_error", "{who} answered HTTP {status} with an error", **refusal.values)
            status, text = _status_of(error), as_text({"error": error})
        advice = self._key_advice if status in (401, 403) else ""
        refusal = lines(refusal + tries + ": " + _complaint(text), advice)
        raise AttemptFailed(refusal, status, text, retry_after(answer.headers))

    def _who(self, request: HttpRequest) -> Sentence:
        return msg("model_at_url", "the {who} at {url}", who=self.purpose, url=shown_url(request.url))

    def _require_funds(self) -> None:
        if self.account and (refusal := self.account.refusal(self.model)):
            raise CapReached(refusal)

    def _charge_lost(self) -> None:
        """For an attempt that may have been paid for, though no JSON came of it."""
        if self.account:
            self.account.charge_lost(self.model)


def _asked_wait(refusal: AttemptFailed) -> float | None:
    """Raises if the request is not worth another attempt."""
    asked = refusal.retry_after
    if refusal.status not in (408, 409, 429) and refusal.status < 500:
        raise refusal
    if asked is not None and asked > LONGEST_RETRY_AFTER:
        wait = msg("retry_after_too_long", "It asks for a wait of {seconds:.0f} s, which is too long.", seconds=asked)
        raise CannotTest(lines(sentence_of(refusal), wait))
    return asked


def _error_in(answer: Any) -> Any:
    """A router sends status 200 before its provider has answered, and so reports a failure in the body."""
    if not isinstance(answer, dict):
        return None
    choices = answer.get("choices")
    choice = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}
    if choice.get("finish_reason") == "error":
        return choice.get("error") or answer.get("error") or "the model stopped with an error"
    error = answer.get("error") or choice.get("error")
    # Some servers give every answer an error whose fields are empty or zero.
    if isinstance(error, dict) and not any(error.values()):
        return None
    return error or None


def _status_of(error: Any) -> int:
    """The HTTP status that the error gives. One that gives none counts as a gateway's failure, which may pass."""
    for key in ("code", "status", "status_code"):
        code = parse_json(error.get(key)) if isinstance(error, dict) else None
        if isinstance(code, int) and 400 <= code < 600:
            return code
    return 502


def _complaint(text: str) -> Text:
    said = parse_json(text)
    for key in ("error", "message"):
        said = said.get(key, said) if isinstance(said, dict) else said
    words = (said if isinstance(said, str) else text).split()
    return clip(" ".join(words), 300) or msg("no_explanation", "no explanation")
