"""Reading a file's bytes and text, within the limits on size and in one encoding for the whole file.

The encoding is that of the byte-order mark, else UTF-8 if nine in ten characters beyond ASCII are valid in it.
Otherwise charset-normalizer chooses UTF-16, GB18030 or cp1252. A log goes by the 64 KB from its first line that is not
ASCII.
"""

import codecs
import contextlib
import gzip
import hashlib
import io
import itertools
import os
import re
import sys
import zlib
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Self, TypeAlias

from towtank.core.errors import InputError, Source, notify
from towtank.core.sentences import msg, sentence_of
from towtank.files.limits import MAX_FILE_BYTES, MAX_UNPACKING_RATIO, UNPACKED_BYTES_FREE, mebibytes

Stream: TypeAlias = "io.BufferedReader[Any]"
BAD_BYTE = "\udcff"
"""Stands in a line for bytes that are not text in the file's encoding."""
# UTF-32 comes first, since its little-endian mark starts like UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
# Given every encoding to choose from, the library takes short GBK for Korean or Japanese.
_CANDIDATES = ["utf_8", "gb18030", "cp1252"]
_WIDE_CANDIDATES = ["utf_8", "utf_16_le", "utf_16_be"]
_MOST_MESS = 0.5
"""At the library's own 0.2, sound Chinese with much punctuation fits no encoding."""
_SAMPLE_BYTES = 2048
_BLOCK_BYTES = 2**16
# Unlike "surrogateescape", this also copes with the low bytes of damaged UTF-16.
_KEEP_BAD_BYTES = "towtank.keep_bad_bytes"
_unsaved: ContextVar[tuple[str, bytes] | None] = ContextVar("unsaved", default=None)

codecs.register_error(_KEEP_BAD_BYTES, lambda error: (BAD_BYTE, getattr(error, "end", 0)))


def read_text(path: Path, file: str, encoding: str | None = None) -> str:
    """The text at `path`, with every line ending as a line feed. `file` is its name in messages."""
    return decode(read_bytes(path, file), file, encoding)


def decode(data: bytes, file: str, encoding: str | None = None) -> str:
    """As `read_text`. Without a `file`, an encoding other than UTF-8 gets no notice."""
    name = encoding_of(data, file, encoding)
    try:
        return with_line_feeds(data.decode(name).lstrip("\ufeff"))
    except UnicodeDecodeError as error:
        offset = error.start
    source = Source(file, with_line_feeds(data[:offset].decode(name)).count("\n") + 1)
    facts = {"encoding": name.upper(), "byte": f"0x{data[offset]:02X}"}
    problem = msg("invalid_byte", "this line is not valid {encoding} (byte {byte}). Save the file as UTF-8.", **facts)
    raise InputError(problem, source)


def encoding_of(data: bytes, file: str, encoding: str | None = None) -> str:
    """The codec that `decode` uses. It leaves a byte-order mark in the text."""
    return _declared(data, file, encoding) or _detected(data, file)


def text_lines(stream: Stream, file: str, encoding: str | None = None, *, newline: str = "") -> Iterator[str]:
    """The lines of a file or pipe of any size, with their endings. Damage becomes `BAD_BYTE`, and spoils one line."""
    start = stream.peek(_SAMPLE_BYTES)
    name = _declared(start, file, encoding)
    if not name and _is_wide(start):
        name = _detected(start[:_SAMPLE_BYTES], file)
    # Latin-1 keeps every byte, for when the encoding is known.
    with io.TextIOWrapper(stream, name or "latin-1", _KEEP_BAD_BYTES, newline) as lines:
        if name:
            yield from (line.lstrip("\ufeff") for line in itertools.islice(lines, 1))
            yield from lines
            return
        held = []
        for line in lines:
            if not line.isascii():
                held.append(line)
                break
            yield line
        damage = None
        size = 0
        try:
            while size < _BLOCK_BYTES and (line := lines.readline()):
                held.append(line)
                size += len(line)
        except Exception as error:
            damage = error  # The lines before it are sound, and come first.
        name = _detected("".join(held).encode("latin-1"), file)
        for line in held if damage else itertools.chain(held, lines):
            yield line.encode("latin-1").decode(name, _KEEP_BAD_BYTES)
        if damage:
            raise damage


@contextlib.contextmanager
def as_if_saved(path: Path, data: bytes) -> Iterator[None]:
    """`read_bytes` gives `data` for this file, so that an edit can be tried before it is written."""
    token = _unsaved.set((os.path.realpath(path), data))
    try:
        yield
    finally:
        _unsaved.reset(token)


def read_bytes(path: Path, file: str) -> bytes:
    unsaved = _unsaved.get()
    if unsaved and unsaved[0] == os.path.realpath(path):
        return unsaved[1]
    try:
        with path.open("rb") as stream:
            # A pipe states no size, so what is read is counted too.
            size, pieces = 0, list[bytes]()
            stated = path.stat().st_size
            while max(stated, size) <= MAX_FILE_BYTES:
                if not (piece := stream.read(max(stated - size, _BLOCK_BYTES))):
                    return b"".join(pieces)
                pieces.append(piece)
                size += len(piece)
    except OSError as error:
        raise _unreadable(error, file) from None
    limit = mebibytes(MAX_FILE_BYTES)
    problem = msg("file_too_large", "the file is larger than {limit}. Split it into several.", limit=limit)
    raise InputError(problem, Source(file))


@contextlib.contextmanager
def open_limited(path: Path, file: str, longest: int, *, ends: bytes = b"\n", unpack: bool = False) -> Iterator[Stream]:
    """A stream that refuses a line of over `longest` bytes. `ends` are the bytes that end a line.

    With `unpack`, a file in gzip is unpacked, and refused if it grows too much.
    """
    try:
        with path.open("rb") as raw:
            is_gzip = unpack and raw.peek(2).startswith(b"\x1f\x8b")
            # The packed bytes are counted, since a pipe cannot tell how much of it has been read.
            packed = _LimitedStream(raw, file, sys.maxsize, ends) if is_gzip else None
            source = gzip.GzipFile(fileobj=io.BufferedReader(packed), mode="rb") if packed else raw
            yield io.BufferedReader(_LimitedStream(source, file, longest, ends, packed), _BLOCK_BYTES)
    except EOFError:
        raise InputError(msg("gzip_file_cut", "the gzip data is cut short. Export it again."), Source(file)) from None
    except (gzip.BadGzipFile, zlib.error) as error:
        problem = msg("gzip_file_broken", "the gzip data is broken ({error}). Export it again.", error=error)
        raise InputError(problem, Source(file)) from None
    except OSError as error:
        raise _unreadable(error, file) from None


def file_digest(file: str | Path) -> str:
    """Tells whether a file has changed."""
    digest = hashlib.sha256()
    with open(file, "rb") as stream:
        # Git may give each machine of a matrix its own line endings.
        while block := stream.read(2**20) + stream.readline():
            digest.update(block.replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:16]


def _unreadable(error: OSError, file: str) -> InputError:
    if isinstance(error, FileNotFoundError):
        return InputError(msg("no_such_file", "there is no such file. Check the path."), Source(file))
    problem = msg("file_unreadable", "the file cannot be read: {cause}. Check the path.", cause=error.strerror)
    return InputError(problem, Source(file))


def codec_named(encoding: str) -> str:
    """Raises ValueError for a name that is not that of a text encoding."""
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        problem = msg("unknown_encoding", 'unknown encoding "{name}".', name=encoding)
        raise ValueError(problem + msg("name_an_encoding", " Name one such as utf-8, gbk, big5 or cp1252.")) from None
    name = codecs.lookup(encoding).name
    # Programs that say GB2312 or GBK write characters of the larger set.
    return "gb18030" if name in ("gb2312", "gbk") else name


def with_line_feeds(text: str) -> str:
    return re.sub(r"(?<!\r)\r++\n|\r", "\n", text) if "\r" in text else text


def _declared(data: bytes, file: str, encoding: str | None) -> str | None:
    """A byte-order mark outranks `encoding`, since it shows how the file was last saved."""
    for mark, name in _MARKS:
        if data.startswith(mark):
            return name
    try:
        named = codec_named(encoding) if encoding else None
    except ValueError as error:
        raise InputError(sentence_of(error), Source(file)) from None
    # These names leave the byte order open.
    return {"utf-16": None, "utf-32": "utf-32-le"}.get(named or "", named)


def _detected(data: bytes, file: str) -> str:
    """UTF-8 where the library finds no encoding that fits, so that the damaged line is named."""
    # UTF-8 is not put to the library, which takes a lone "café" for cp1252, and a cut character for GB18030.
    if not _is_wide(data) and _is_utf8(data):
        return "utf-8"
    from charset_normalizer import from_bytes

    candidates = _WIDE_CANDIDATES if _is_wide(data) else _CANDIDATES
    best = from_bytes(data, cp_isolation=candidates, threshold=_MOST_MESS, preemptive_behaviour=False).best()
    name = codec_named(best.encoding) if best else "utf-8"
    if file and not name.startswith("utf"):
        guess = msg("encoding_guessed", "{file} is not UTF-8, so it was read as {name}.", file=file, name=name.upper())
        notify(guess + msg("save_as_utf8_if_wrong", " If its text looks wrong, save it as UTF-8."))
    return name


def _is_utf8(data: bytes) -> bool:
    """Allows damage to a tenth of the characters beyond ASCII. In another encoding, most of them would be damaged."""
    text = data.decode("utf-8", _KEEP_BAD_BYTES)
    return 10 * text.count(BAD_BYTE) <= len(text) - len(text.encode("ascii", "ignore"))


def _is_wide(data: bytes) -> bool:
    return b"\0" in data[:_SAMPLE_BYTES]


class _LimitedStream(io.RawIOBase):
    """A stream that is refused as soon as a line of it is too long, or it unpacks too far."""

    def __init__(self, stream: Any, file: str, longest: int, ends: bytes, packed: Self | None = None) -> None:
        self._stream, self._source, self._longest, self._ends = stream, Source(file), longest, ends
        self._packed = packed
        self.size = self._line_size = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read1(min(len(buffer), _BLOCK_BYTES))
        self.size += len(data)
        last_end = max(map(data.rfind, self._ends))
        self._line_size = self._line_size + len(data) if last_end < 0 else len(data) - last_end - 1
        if self._line_size > self._longest:
            problem = msg("line_too_long", "a line is longer than {limit}.", limit=mebibytes(self._longest))
            raise InputError(problem + msg("one_record_a_line", " Give each record a line of its own."), self._source)
        if self._packed and self.size > UNPACKED_BYTES_FREE + MAX_UNPACKING_RATIO * self._packed.size:
            ratio = MAX_UNPACKING_RATIO
            problem = msg("gzip_too_dense", "the gzip data unpacks to more than {ratio} times its size.", ratio=ratio)
            raise InputError(problem + msg("unpack_first", " If that is right, unpack it first."), self._source)
        buffer[: len(data)] = data
        return len(data)
