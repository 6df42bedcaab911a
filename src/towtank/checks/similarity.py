"""The `similar` check, and the two ways to compare texts: by embeddings and by wording."""

import functools
import importlib.util
import itertools
import math
import re
import threading
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from towtank.checks.base import read_as_written, reply_to_read, status_of, threshold_out_of_range
from towtank.checks.layout import REPLY
from towtank.checks.unread import THE_ANSWER
from towtank.core.errors import CannotTest, InputError, Source, describe_exception, missing_extra
from towtank.core.sentences import lines, msg
from towtank.core.shape import BadKey
from towtank.core.suite import Check, CheckContext, Suite
from towtank.core.trace import Trace
from towtank.core.values import clip, is_number, show
from towtank.core.verdict import Verdict
from towtank.model_client.answers import Unreadable
from towtank.model_client.client import ModelClient
from towtank.runtime.recorder import unwatched
from towtank.runtime.threads import in_thread

# Thai, Lao, Myanmar, Khmer, kana and Han put no spaces between words. Hangul joins particles to them.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
    "\U00020000-\U000323af]"
)
_NUMBER = re.compile(r"((?:(?<![0-9a-z])-)?\d+(?:\.\d+)*)")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
DEFAULT_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
Vector = Sequence[float]


def tokens(text: str) -> list[str]:
    """Words, numbers and symbols, with each Chinese character a word. Case, width and punctuation do not count."""
    folded = unicodedata.normalize("NFKC", _THOUSANDS.sub("", text)).casefold()
    found: list[str] = []
    for position, piece in enumerate(_NUMBER.split(folded)):
        found += [piece] if position % 2 else "".join(map(_spaced, piece)).split()
    return found


def overlap(first: str, second: str) -> float:
    """The Dice coefficient of the texts' tokens, and of each pair of neighbours so that order counts: from 0 to 1."""
    one, other = (Counter([*each, *itertools.pairwise(each)]) for each in (tokens(first), tokens(second)))
    return 2 * (one & other).total() / (one.total() + other.total() or 1)


def is_unspaced(token: str) -> bool:
    """Whether it is a character of a script whose words are not set apart."""
    return _UNSPACED.match(token) is not None


def _spaced(character: str) -> str:
    kind = unicodedata.category(character)[0]
    if kind not in "LMNS" or character in "\ufe0e\ufe0f":
        return " "
    return f" {character} " if kind == "S" or _UNSPACED.match(character) else character


class LocalEmbedder:
    """A loaded model, which any thread may use."""

    def __init__(self, model: Any) -> None:
        self._model = model
        # The fast tokenizers cannot be used by two threads at once.
        self._lock = threading.Lock()

    def embed(self, texts: Sequence[str]) -> list[list[float]]:
        """Blocks. A text too long for the model is the mean of its parts, since the model would drop its end."""
        with self._lock:
            parts = [self._parts(text) for text in texts]
            flat = [part for pieces in parts for part in pieces]
            vectors = iter(self._model.encode(flat, normalize_embeddings=True, show_progress_bar=False))
        means: list[Any] = [sum(next(vectors) * _share(part, pieces) for part in pieces) for pieces in parts]
        return [mean.tolist() for mean in means]

    def _parts(self, text: str) -> list[str]:
        limit = self._model.max_seq_length
        if not limit or len(text) < 2 or len(self._model.tokenizer(text, verbose=False)["input_ids"]) <= limit:
            return [text]
        middle = len(text) // 2
        cut = max(text.rfind(mark, middle // 2, middle) for mark in " \n。，") + 1 or middle
        return [*self._parts(text[:cut]), *self._parts(text[cut:])]


def is_installed() -> bool:
    return importlib.util.find_spec("sentence_transformers") is not None


def local_embedder(name: str, folder: Path) -> LocalEmbedder:
    """`name` is a folder, or a model on Hugging Face that is downloaded once. Raises `InputError`."""
    return _load(str(folder / name) if (folder / name).is_dir() else name)


@functools.cache
def _load(name: str) -> LocalEmbedder:
    try:
        load = importlib.import_module("sentence_transformers").SentenceTransformer
    except ImportError:
        raise missing_extra(msg("feature_local_embeddings", "a local embedding model"), "semantic") from None
    try:
        with unwatched():
            try:
                # Otherwise every run would ask the hub for a newer version.
                return LocalEmbedder(load(name, local_files_only=True))
            except OSError:
                return LocalEmbedder(load(name))
    except Exception as error:
        why = clip(describe_exception(error), 300)
        said = msg("embedder_unloadable", 'the embedding model "{name}" cannot be loaded ({why}).', name=name, why=why)
        said += msg("check_model_name", " Check its name, or download it and give its folder.")
        raise InputError(said) from error


def _share(part: str, pieces: list[str]) -> float:
    return len(part) / sum(map(len, pieces)) if len(pieces) > 1 else 1.0


def model_name(suite: Suite) -> str:
    return suite.embeddings.model if suite.embeddings else DEFAULT_MODEL


def _local_model(suite: Suite, asked_at: Source | None = None) -> LocalEmbedder:
    if not suite.embeddings and not is_installed():
        missing = missing_extra(msg("feature_meaning", "comparing meaning on this machine"), "semantic").sentence
        others = msg(
            "name_embeddings",
            'Or name an endpoint under the suite\'s "embeddings", or compare wording with "method: lexical".',
        )
        raise InputError(lines(missing, others), asked_at)
    try:
        return local_embedder(model_name(suite), suite.folder)
    except InputError as error:
        raise InputError(error.sentence, (suite.embeddings and suite.embeddings.source) or asked_at) from None


async def embed(texts: Sequence[str], context: CheckContext) -> Sequence[Vector]:
    suite = context.suite
    if suite.embeddings is None or suite.embeddings.local:
        return await in_thread(lambda: _local_model(suite).embed(texts))
    client = ModelClient(suite.embeddings, context, "embedding model")
    try:
        # A request for each text lets cases share the cached embedding of an expected one.
        return [(await client.post("/embeddings", {"input": [text]}, read=_vector)).value for text in texts]
    except Unreadable as error:
        said = msg("embedding_unreadable", "the embedding cannot be read: {why}\nanswer: ", why=error)
        raise CannotTest(said + show(error.raw, 300)) from None


def cosine(first: Vector, second: Vector) -> float:
    unlike = msg("embeddings_unlike", "the embeddings cannot be compared: ")
    if len(first) != len(second):
        raise CannotTest(unlike + msg("sizes_differ", "one has {a} numbers and one {b}", a=len(first), b=len(second)))
    if not (has_direction(first) and has_direction(second)):
        raise CannotTest(unlike + msg("vector_empty", "one is all zeros or not finite"))
    one, other = math.hypot(*first), math.hypot(*second)
    return math.fsum(a / one * (b / other) for a, b in zip(first, second, strict=True))


def has_direction(vector: Vector) -> bool:
    return 0 < math.hypot(*vector) < math.inf


def _vector(response: Any) -> Vector:
    try:
        [entry] = response["data"]
        vector = entry["embedding"]
    except (LookupError, TypeError, ValueError):
        raise Unreadable(msg("embedding_missing", 'its "data" does not hold one "embedding"')) from None
    if not isinstance(vector, list) or not all(map(is_number, vector)) or not has_direction(vector):
        raise Unreadable(msg("embedding_invalid", "it is not a list of finite numbers, or all of them are zero"))
    return vector


@dataclass
class Similar(Check):
    """The reply is close to the text, or to one of the texts."""

    key: ClassVar[str] = "similar"
    failure_kind = "judged_poor"
    shorthand: ClassVar[str] = "text"
    rests_on = THE_ANSWER

    text: tuple[str, ...] | list[str] | str
    """One text, or a list."""
    _: KW_ONLY
    method: Literal["meaning", "lexical"] = "meaning"
    """How to compare. The default is the cosine of embeddings. `lexical` compares wording, and needs no model."""
    threshold: float = 0.8
    """The lowest passing score."""

    def __post_init__(self) -> None:
        read_as_written(self)
        self.text = (self.text,) if isinstance(self.text, str) else tuple(self.text)
        if not self.text or not all(map(tokens, self.text)):
            said = msg("similar_empty", '"similar" needs a text with words in it. Write the reply that you expect.')
            raise BadKey("text", said)
        if not 0 < self.threshold <= 1:
            raise BadKey("threshold", threshold_out_of_range(self.threshold, 1))

    def require_settings(self, suite: Suite) -> None:
        # A local model is loaded now, since a first download would outlast a check's time limit.
        if self.method == "meaning" and (suite.embeddings is None or suite.embeddings.local):
            _local_model(suite, self.source)

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        readable = reply_to_read(self, trace)
        if isinstance(readable, Verdict):
            return readable
        reply = trace.text or ""
        if self.method == "lexical":
            scores = [overlap(reply, text) for text in self.text]
        elif reply.strip():
            said, *expected = await embed([reply, *self.text], context)
            scores = [cosine(said, vector) for vector in expected]
        else:
            # Endpoints refuse an empty text, which would turn the agent's failure into the test's.
            scores = [0.0]
        # Rounded, so that equal texts reach a threshold of 1 and the figure shown is the one compared.
        score = round(max(scores), 4)
        closest = self.text[scores.index(max(scores))]
        holds = score >= self.threshold
        data: dict[str, Any] = {"score": score, "threshold": self.threshold, "method": self.method}
        figure = msg("lexical_overlap", "lexical overlap is {score:g}, ", score=score)
        if self.method == "meaning":
            figure = msg("similarity_of_meaning", "similarity of meaning is {score:g}, ", score=score)
            data["model"] = model_name(context.suite)
        if holds:
            figure += msg("reaches_threshold", "at least {threshold:g}", threshold=self.threshold)
        else:
            figure += msg("below_threshold", "below {threshold:g}", threshold=self.threshold)
        reason = lines(f"similar {show(closest, 200)}: " + figure, REPLY + show(reply, 400))
        return Verdict(status_of(holds), reason, readable.id, data)
