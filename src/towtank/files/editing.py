"""A user's text file as it was read, and how an edit of it is saved in the same encoding and line endings."""

import difflib
import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from towtank.core.errors import InputError, Source
from towtank.core.sentences import msg
from towtank.files.reading import decode, encoding_of, read_bytes, with_line_feeds
from towtank.files.writing import atomic_write, explaining_failure, locked_for_editing

_LINE = re.compile(r"[^\r\n]*(?:(?<!\r)\r++\n|\r|\n)|[^\r\n]+")


@dataclass(frozen=True)
class TextFile:
    """The bytes of a file at one moment."""

    path: Path
    file: str
    """Its name in messages."""
    data: bytes
    encoding: str
    text: str
    """With every line ending as a line feed."""

    @classmethod
    def read(cls, path: Path, file: str, encoding: str | None = None) -> "TextFile":
        data = read_bytes(path, file)
        name = encoding_of(data, "", encoding)
        return cls(path, file, data, name, decode(data, file, name))

    def encoded(self, text: str) -> bytes:
        """A line that stays or changes keeps its own ending, and a new one gets the commonest."""
        whole = self.data.decode(self.encoding)
        body = whole.lstrip("\ufeff")
        old, new = _LINE.findall(body), _LINE.findall(text)
        endings = Counter(filter(None, map(_ending_of, old)))
        usual = endings.most_common(1)[0][0] if endings else "\n"
        lines = [line.replace("\n", usual) for line in new]
        if len(endings) > 1:
            matcher = difflib.SequenceMatcher(None, list(map(with_line_feeds, old)), new)
            for _, start, end, new_start, new_end in matcher.get_opcodes():
                for line, at in zip(old[start:end], range(new_start, new_end), strict=False):
                    lines[at] = new[at].replace("\n", _ending_of(line) or usual)
        try:
            data = (whole.removesuffix(body) + "".join(lines)).encode(self.encoding)
        except UnicodeEncodeError:
            data = None
        # A file that names no encoding may be taken for another one once its text has changed.
        if data is None or whole.encode(self.encoding) != self.data or not self._reads_back(data):
            reason = msg(
                "edit_not_encodable",
                "this file is in {encoding}, which cannot hold the new text. Save the file as UTF-8 first.",
                encoding=self.encoding.upper(),
            )
            raise InputError(reason, Source(self.file))
        return data

    def save(self, text: str) -> None:
        """All or nothing, and only if the file is still as it was read."""
        data = self.encoded(text)
        with locked_for_editing(self.path), explaining_failure(self.file):
            if not os.access(self.path, os.W_OK):
                raise InputError(
                    msg("edit_read_only", "this file is read-only, so nothing was saved."), Source(self.file)
                )
            with atomic_write(self.path) as stream:
                stream.write(data)
                if read_bytes(self.path, self.file) != self.data:
                    raise changed_elsewhere(self.file)

    def _reads_back(self, data: bytes) -> bool:
        is_guessed = encoding_of(self.data, "") == self.encoding
        return not is_guessed or data.isascii() or encoding_of(data, "") == self.encoding


def _ending_of(line: str) -> str:
    return line[len(line.rstrip("\r\n")) :]


def changed_elsewhere(file: str) -> InputError:
    reason = msg("changed_elsewhere", "this was changed elsewhere after it was opened here, so nothing was saved.")
    return InputError(reason, Source(file))
