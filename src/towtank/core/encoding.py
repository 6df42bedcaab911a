"""A file's bytes as text: by its byte-order mark, else as UTF-8, else as GB18030."""

import codecs
import io
import re
import warnings
from pathlib import Path
from typing import Any, TextIO

from towtank.core.bounded_stream import bounded
from towtank.core.errors import InputError, Notice, Source
from towtank.core.limits import MAX_FILE_BYTES, MAX_ROW_BYTES, mebibytes

# UTF-32 comes first, since its little-endian mark starts like UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
_SAMPLE_BYTES = 2**16
# Unlike "surrogateescape", this also copes with the low bytes of damaged UTF-16.
_KEEP_BAD_BYTES = "towtank.keep_bad_bytes"
codecs.register_error(_KEEP_BAD_BYTES, lambda error: ("\udcff", getattr(error, "end", 0)))


def read_text(path: Path, file: str, encoding: str | None = None) -> str:
    """The text at `path`, with every line ending as a line feed. `file` is its name in messages."""
    return _with_line_feeds(_decode(read_bytes(path, file), file, encoding).lstrip("\ufeff"))


def read_bytes(path: Path, file: str) -> bytes:
    try:
        with path.open("rb") as stream:
            # A pipe states no size, so what is read is counted too.
            size, pieces = 0, list[bytes]()
            stated = path.stat().st_size
            while max(stated, size) <= MAX_FILE_BYTES:
                if not (piece := stream.read(max(stated - size, _SAMPLE_BYTES))):
                    return b"".join(pieces)
                pieces.append(piece)
                size += len(piece)
    except OSError as error:
        raise unreadable(error, file) from None
    raise InputError(f"the file is larger than {mebibytes(MAX_FILE_BYTES)}. Split it into several.", Source(file))


def open_text(path: Path, file: str, encoding: str | None = None) -> TextIO:
    """As `read_text`, for a file of any size. Line endings are kept, and a bad byte becomes a lone surrogate."""
    try:
        with _rows_of(path, file) as stream:
            sample = stream.read(_SAMPLE_BYTES)
            if not (name := _declared(sample, file, encoding)):
                while sample and sample.isascii():
                    sample = stream.read(_SAMPLE_BYTES)
                name = _guess(sample + stream.readline(_SAMPLE_BYTES), file)
        return io.TextIOWrapper(_rows_of(path, file), name, _KEEP_BAD_BYTES, newline="")
    except OSError as error:
        raise unreadable(error, file) from None


def _rows_of(path: Path, file: str) -> Any:
    return bounded(path.open("rb"), file, MAX_ROW_BYTES, ends=b"\r\n")


def unreadable(error: OSError, file: str) -> InputError:
    if isinstance(error, FileNotFoundError):
        return InputError("there is no such file. Check the path.", Source(file))
    return InputError(f"the file cannot be read: {error.strerror}. Check the path.", Source(file))


def codec_named(encoding: str) -> str:
    """Raises ValueError for a name that is not that of a text encoding."""
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise ValueError(f'unknown encoding "{encoding}". Name one such as utf-8, gbk, big5 or cp1252.') from None
    name = codecs.lookup(encoding).name
    # Programs that say GB2312 or GBK write characters of the larger set.
    return "gb18030" if name in ("gb2312", "gbk") else name


def _with_line_feeds(text: str) -> str:
    return re.sub(r"(?<!\r)\r++\n|\r", "\n", text) if "\r" in text else text


def _declared(data: bytes, file: str, encoding: str | None) -> str | None:
    """A byte-order mark outranks `encoding`, since it shows how the file was last saved."""
    if marked := next((name for mark, name in _MARKS if data.startswith(mark)), None):
        return marked
    try:
        name = codec_named(encoding) if encoding else None
    except ValueError as error:
        raise InputError(str(error), Source(file)) from None
    if name in (None, "utf-16", "utf-32"):
        even, odd = data[:4096:2].count(0), data[1:4096:2].count(0)
        if name or max(even, odd) * 8 > len(data[:4096]) > min(even, odd) * 16:
            return f"{name or 'utf-16'}-{'be' if even > odd else 'le'}"
    return name


def _guess(sample: bytes, file: str) -> str:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(sample)
    except UnicodeDecodeError as error:
        if _as_chinese(sample[: sample.rfind(b"\n") + 1 or None], error.start) is not None:
            _note_chinese(file)
            return "gb18030"
    return "utf-8"


def _note_chinese(file: str) -> None:
    message = f"{file} is not UTF-8, so it was read as GB18030 (GBK). If its text looks wrong, save it as UTF-8."
    warnings.warn(message, Notice, stacklevel=3)


def _decode(data: bytes, file: str, override: str | None) -> str:
    declared = _declared(data, file, override)
    encoding = declared or "utf-8"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        offset = error.start
    if not declared and (text := _as_chinese(data, offset)) is not None:
        _note_chinese(file)
        return text
    line = _with_line_feeds(data[:offset].decode(encoding)).count("\n") + 1
    message = f"this line is not valid {encoding.upper()} (byte 0x{data[offset]:02X}). Save the file as UTF-8."
    raise InputError(message, Source(file, line))


def _as_chinese(data: bytes, first_bad: int) -> str | None:
    """GB18030 accepts most bytes, so two kinds of file that it would garble are ruled out first."""
    sample = data[max(0, first_bad - _SAMPLE_BYTES) : first_bad + _SAMPLE_BYTES]
    runs = re.findall(rb"[\x80-\xff]+", sample)
    high_bytes = sum(map(len, runs))
    is_western = sum(len(run) == 1 for run in runs) * 2 > high_bytes
    wide = re.findall("[\u0800-\uffff]", sample.decode("utf-8", "ignore"))
    is_damaged_utf8 = len(wide) >= 3 and len(wide) * 3 > high_bytes * 0.7
    if is_western or is_damaged_utf8:
        return None
    try:
        return data.decode("gb18030")
    except UnicodeDecodeError:
        return None
