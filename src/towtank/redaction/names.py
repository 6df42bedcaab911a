"""What marks a credential: the name of its field, in English or Chinese, and the look of its value."""

import enum
import functools
import re

REDACTED = "REDACTED"
"""Letters only, so that it stays the same in a URL, a header or JSON."""
REDACTED_NUMBER = 73322833
"""For a credential that is a number, which a replay must hand back as one. It spells REDACTED on a keypad."""
REDACTED_IN_HTTP = "[redacted]"
"""In `http` steps, and in the errors of the services that towtank itself calls."""

VENDOR_PREFIXES = (
    *("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "xoxa-", "xoxb-", "xoxp-", "xoxr-", "xoxs-"),
    *("xapp-", "k_live_", "k_test_", "whsec_", "hf_", "gsk_", "xai-", "pplx-", "nvapi-", "tvly-", "pcsk_"),
    *("npm_", "pypi-", "shpat_", "shpss_", "dop_v", "dckr_pat_", "lsv2_", "ya29.", "GOCSPX-", "hvs.", "pat_"),
    *("sbp_", "ntn_", "lin_api_", "secret_", "bce-v"),
)
# `Redactor.may_find` leaves digits out, so a prefix that has some is also listed without them.
_HINTS = (
    *(f"pass{rest}" for rest in ("w", "p", "c", "_", "-", " p", " w", "'", '"', "\\", "=", ":", ">", "]", "\n")),
    *("pwd", "secret", "token", "key", "auth", "credential", "cookie", "pin", "otp", "cv", "jwt", "sig", "code"),
    *("mnemonic", "phrase", "sess", '"sk"', "sk\n", "密", "口令", "令牌", "钥", "凭", "码", "\\u", "%e", "@"),
    *("bearer", "basic ", "curl ", "sk-", "app-", "eyj", "aiza", "akia", "asia", "ltai", "akid", "aklt", "sg."),
    *("lsv_", "ya.", "hook", ":aa"),
    *(prefix.lower() for prefix in VENDOR_PREFIXES),
)


class Secrecy(enum.IntEnum):
    """What a field's name says of its value."""

    NONE = 0
    IF_RANDOM = 1
    """Such as `stripe_key`, which might as well name a row."""
    IF_OPAQUE = 2
    """Such as `token`, which might as well hold a word or a currency."""
    IF_CODE = 3
    """Such as `pin`."""
    ALWAYS = 4


_ALWAYS = (
    r"(?:pass_?(?:w(?:or)?d|phrase)s?|pwd|secret|(?<![a-z])cookie|authorization|mnemonic|(?:seed|recovery)_?phrase"
    r"|(?:api|app|access|secret|private|subscription|auth|signing|encrypt|encryption|master|aes|account)_?keys?"
    r"|(?:access|refresh|auth|session|api|bearer|oauth|bot|private|security|secret)_?tokens?|^id_?token|app_?code"
    r"|password_?(?:hash|confirm|confirmation|plain|\d)|secret_?(?:value|string)"
    r"|密码|密碼|口令|密钥|秘钥|密鑰|金鑰|私钥|私鑰|令牌|授权码)$"
)
_CODE = (
    r"(?:(?:^|_)(?:pin|pin_code|t?otp|otp_code|cv[vc]2?)|passcode"
    r"|(?:verification|verify|sms|security|auth|mfa|2fa|recovery|backup)_?codes?|验证码|驗證碼|安全码|动态码|pin码)$"
)
_OPAQUE = (
    r"(?:token|credentials?|secrets|cookies|authentication|session_?key|license_?key|consumer_?key|sessid"
    r"|(?:^|_)(?:auth|jwt|pass|sig|sign|bearer)|凭证|凭据|憑證)$"
)
CREDENTIAL_STEM = (
    r"pass_?w(?:or)?d|pwd|(?:api|app|secret|access|private)[_-]?key|secret(?![a-z])|(?:access|auth|api)[_-]?token"
)
"""What makes a name a credential's although more follows it, as in `api_key_prod`."""
_NOT_A_CREDENTIAL = (
    r"(?:page|paging|pagination|next|prev|previous|continuation|sync|cursor|resume|client|idempotency|idempotent"
    r"|progress|request|public|publishable|cache|partition|sort|primary|foreign|object|row|routing|dedupe?|lookup"
    r"|unique|file|s3|storage|item|record|order|issue|project|message|thread|shard|hash|image|doc|task|crew"
    r"|eos|bos|pad|unk|stop|start|end|first|last)_?(?:token|key)$"
)
_DESCRIPTIVE = (
    r"(?:^|_)(?:\$type|class|set|type|kind|status|state|id|name|user|username|login|account|email|host|port|url|region"
    r"|scopes?|role|amount|currency|at|in|expires|expiry|date|time|length|count|description|title|message|error|method"
    r"|provider|version|domain|path|tokens|policy|rules?|ref|arn|file|link|env|days|format|prefix|source|label)$"
)


def may_hold_credential(text: str) -> bool:
    """If not, the text has none by name or by shape. This tells at far less cost than a search."""
    return any(map(f"{text}\n".lower().__contains__, _HINTS))


@functools.lru_cache(4096)
def secrecy(name: str) -> Secrecy:
    if not may_hold_credential(name):
        return Secrecy.NONE
    words = snake_case(name)
    if re.search(_ALWAYS, words):
        return Secrecy.ALWAYS
    if re.search(_CODE, words):
        return Secrecy.IF_CODE
    if re.search(_NOT_A_CREDENTIAL, words):
        return Secrecy.NONE
    if re.search(_OPAQUE, words):
        return Secrecy.IF_OPAQUE
    has_stem = re.search(rf"{CREDENTIAL_STEM}|token_?(?:value|str|\d)|密码|密钥|口令", words)
    if has_stem and not re.search(_DESCRIPTIVE, words):
        return Secrecy.IF_OPAQUE
    return Secrecy.IF_RANDOM if words.endswith("_key") or words == "sk" else Secrecy.NONE


def secrecy_within(outer: Secrecy, outer_name: str, name: str) -> Secrecy:
    """Of a field in a mapping. What is under a credential's name is secret too, unless it only describes it."""
    own = secrecy(name)
    if not outer or re.search(_DESCRIPTIVE, snake_case(name)):
        return own
    if outer_name.lower().endswith("authorization"):
        # With fields of its own, this is more often a payment's than a header.
        outer = Secrecy.IF_OPAQUE
    return max(own, outer)


def is_secret_in_http(name: str) -> bool:
    """In a request or a response, a name that may be a credential's nearly always is."""
    if secrecy(name) is Secrecy.IF_OPAQUE:
        return bool(re.search(_OPAQUE, snake_case(name)))
    return secrecy(name) is Secrecy.ALWAYS or name.lower().endswith("signature")


@functools.lru_cache(1024)
def is_secret_header(name: str) -> bool:
    has_hint = re.search(r"(?<!idempotency-)key$|token$|auth$|secret|signature|passw", name)
    return bool(has_hint) or is_secret_in_http(name)


def is_secret_variable(name: str) -> bool:
    return secrecy(name) >= Secrecy.IF_OPAQUE or bool(re.search(r"(^|_)(KEY|TOKEN)$", name.upper()))


def is_credential(value: str, level: Secrecy, name: str = "") -> bool:
    """Whether this text is one, under a name of that secrecy."""
    if not value or not level or is_placeholder(value):
        return False
    if level is Secrecy.ALWAYS:
        # A shell's working directory has this name too.
        return not (name.lower() in ("pwd", "oldpwd") and re.match(r"/|[A-Za-z]:\\", value))
    has_digit = any(map(str.isdigit, value))
    if level is Secrecy.IF_CODE:
        return has_digit and bool(re.fullmatch(r"[\w-]{3,}", value, re.A))
    if level is Secrecy.IF_RANDOM:
        return has_digit and bool(re.search(r"(?=\d*[A-Za-z])[A-Za-z\d]{16}", value)) and _is_one_word(value)
    value = re.sub(r"(?i)^(?:bearer|basic|token) ", "", value)
    if not _is_one_word(value) or re.match(r"\d{4}-\d\d-\d\d|[\d,]+[./][\d.]+%?$|https?://", value):
        return False
    # A stream's `token` is a word of its reply, but hardly so long a one.
    is_telling = len(value) >= 14 or (len(value) >= 8 and bool(re.search(r"(?i)credential$|.token$", name)))
    return is_telling or (len(value) >= 6 and is_unlike_a_word(value))


def is_unlike_a_word(value: str) -> bool:
    if len(value) >= 16 or any(map(str.isdigit, value)):
        return True
    return bool(re.search(r"[!@#$%^&*+=?~]|[a-z][A-Z].*[a-z][A-Z]", value))


def is_distinctive(value: str) -> bool:
    """Whether it can be removed wherever it occurs. A key such as "anything" or "not-needed" is also ordinary text."""
    is_word = len(value) < 16 and not any(map(str.isdigit, value))
    return len(value) >= 8 and not is_word and REDACTED not in value and not is_placeholder(value)


def is_placeholder(value: str) -> bool:
    if value in (REDACTED, REDACTED_IN_HTTP, str(REDACTED_NUMBER), "<ignored>") or value.startswith("towtank-has-no-"):
        return True
    return bool(re.fullmatch(rf"\$\{{\w+\}}|(?:sk-)?{REDACTED}[0-9a-f]{{16}}", value))


def _is_one_word(value: str) -> bool:
    return bool(re.fullmatch(r"[!-~]+", value))


def snake_case(name: str) -> str:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name[-80:]).lower()
    return re.sub(r"[^\w$]+", "_", name).strip("_")
