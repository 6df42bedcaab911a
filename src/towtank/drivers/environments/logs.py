"""An environment's logs, which reach the run store only redacted."""

import re
import threading
from contextlib import suppress
from pathlib import Path

from towtank.core.sentences import Text, msg
from towtank.drivers.process.child import TAIL_BYTES, last_lines
from towtank.redaction import Redactor

_SECONDS_BETWEEN_COPIES = 0.1
_OPEN_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY(?!.*?-----END)", re.S)
_LONGEST_KEY = 16_000


class Log:
    """A log. The program writes to a private file, and the run store gets a redacted copy as it grows."""

    def __init__(self, raw: Path, stored: Path, redactor: Redactor) -> None:
        self.raw, self._stored, self._redactor = raw, stored, redactor
        raw.touch()
        self._reader = raw.open("rb")
        self._unwritten = b""
        self._lock = threading.Lock()
        self._closing = threading.Event()
        threading.Thread(target=self._follow, name="towtank-log", daemon=True).start()

    def tail(self) -> Text:
        """Its last lines, to end a message."""
        self._copy()
        try:
            with self._stored.open("rb") as file:
                file.seek(max(0, file.seek(0, 2) - TAIL_BYTES))
                text = file.read().decode(errors="replace")
        except OSError:
            return ""
        end = last_lines(text + self._redactor.message(self._unwritten.decode(errors="replace")))
        if not end:
            return msg("environment_log_empty", "\n{name} is empty.", name=self._stored.name)
        return msg("environment_log_tail", "\nThe end of {name}:{lines}", name=self._stored.name, lines=end)

    def close(self) -> None:
        """Call it once the program has ended."""
        self._closing.set()
        self._copy(is_last=True)

    def _follow(self) -> None:
        while not self._closing.wait(_SECONDS_BETWEEN_COPIES):
            self._copy()

    def _copy(self, *, is_last: bool = False) -> None:
        """Only whole lines and whole keys, since a part of a secret might not be recognised."""
        with self._lock, suppress(OSError):
            if self._reader.closed:
                return
            data = self._unwritten + self._reader.read()
            end = data.rfind(b"\n") + 1
            if is_last:
                end = len(data)
                self._reader.close()
            elif key := _OPEN_PRIVATE_KEY.search(data, max(0, end - _LONGEST_KEY), end):
                end = key.start()
            self._unwritten = data[end:]
            if end:
                text = self._redactor.message(data[:end].decode(errors="surrogateescape"))
                with self._stored.open("ab") as file:
                    file.write(text.encode(errors="surrogateescape"))
