"""A file's bytes as text: by its byte-order mark, else as UTF-8, else as GB18030."""

import codecs
import re
import warnings
from pathlib import Path

from towtank.core.errors import InputError, Notice, Source

MAX_FILE_BYTES = 512 * 2**20

# UTF-32 comes first, since its little-endian mark starts like UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
_SAMPLE_BYTES = 2**16


def read_text(path: Path, file: str) -> str:
    """The text at `path`, with every line ending as a line feed. `file` is its name in messages."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            message = f"the file is larger than {MAX_FILE_BYTES // 2**20} MiB. Split it into several."
            raise InputError(message, Source(file))
        data = path.read_bytes()
    except FileNotFoundError:
        raise InputError("there is no such file. Check the path.", Source(file)) from None
    except OSError as error:
        raise InputError(f"the file cannot be read: {error.strerror}. Check the path.", Source(file)) from None
    return _with_line_feeds(_decode(data, file).lstrip("\ufeff"))


def _with_line_feeds(text: str) -> str:
    return re.sub(r"\r+\n|\r", "\n", text) if "\r" in text else text


def _decode(data: bytes, file: str) -> str:
    marked = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    encoding = marked or "utf-8"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        offset = error.start
    if not marked and (text := _as_chinese(data, offset)) is not None:
        message = f"{file} is not UTF-8, so it was read as GB18030 (GBK). If its text looks wrong, save it as UTF-8."
        warnings.warn(message, Notice, stacklevel=2)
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
