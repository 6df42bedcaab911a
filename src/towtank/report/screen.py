"""Lines of text on a stream, with colour and a progress bar where it is a terminal."""

import contextlib
import os
from typing import TYPE_CHECKING, TextIO

from towtank.core.sentences import Text, msg
from towtank.core.words import Glossary, count
from towtank.redaction import Redactor, environment_secrets
from towtank.report.text import inert, labelled, one_line, pad, printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress

STATUS_STYLES = {"pass": "green", "fail": "bold red", "error": "bold magenta", "unknown": "bold yellow"}
_NOTE_STYLES = {"note": "cyan", "warning": "yellow", "error": "bold magenta", "accepted": "dim"}
LABELS = Glossary(
    msg("remark_note", "note: "),
    msg("remark_warning", "warning: "),
    msg("remark_error", "error: "),
    msg("remark_accepted", "accepted: "),
)


class Screen:
    """Writes text that is redacted and inert."""

    def __init__(self, stream: TextIO, redactor: Redactor | None = None, *, is_plain: bool = False) -> None:
        self._stream = stream
        self._redactor = redactor or Redactor(environment_secrets())
        self._encoding = getattr(stream, "encoding", None) or "utf-8"
        self._console: Console | None = None
        self._progress: Progress | None = None
        if not is_plain and (stream.isatty() or os.environ.get("FORCE_COLOR")):
            import rich.console

            self._console = rich.console.Console(file=stream, markup=False, emoji=False, highlight=False)

    def write(self, text: Text = "", style: str = "", styled: int | None = None) -> None:
        """`style` applies to the first `styled` characters, or to all."""
        text = (
            inert(self._redactor.message(str(text))).encode(self._encoding, "backslashreplace").decode(self._encoding)
        )
        if self._console:
            import rich.text

            line = rich.text.Text(text)
            line.stylize(style, 0, styled)
            # Wrapping would move carets and break commands that are meant to be copied.
            self._console.print(line, soft_wrap=True)
            return
        try:
            self._stream.write(f"{text}\n")
            self._stream.flush()
        except BrokenPipeError:
            # The reader has left, as `head` does. The run goes on, since its files and exit status still count.
            with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())

    def redacted(self, text: str) -> str:
        return self._redactor.message(text)

    def labelled(self, label: Text, text: Text, style: str, cells: int = 13) -> None:
        for line in labelled(label, printable(str(text)).split("\n"), cells):
            self.write(line.rstrip(), style, len(pad(label, cells)))

    def note(self, text: Text, label: str = "note") -> None:
        shown = str(LABELS(f"{label}: "))
        self.write(shown + one_line(text), _NOTE_STYLES[label], len(shown.rstrip()))

    def left_out(self, number: int, what: str, flag: str = "-v") -> None:
        if number:
            self.write(
                msg(
                    "more_not_shown",
                    "{number} not shown. Use {flag} to see all.",
                    number=count(number, what),
                    flag=flag,
                ),
                "dim",
            )

    def start_bar(self, total: int | None) -> None:
        if not (self._console and self._console.is_interactive and self._stream.isatty()):
            return
        from rich import progress

        self._progress = progress.Progress(
            progress.BarColumn(bar_width=30),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", style="red", markup=False),
            console=self._console,
            transient=True,
            # The engine owns the standard streams while trials run.
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._progress.add_task("", total=total)
        self._progress.start()

    @property
    def has_bar(self) -> bool:
        return self._progress is not None

    def advance_bar(self, note: Text, to: int | None = None) -> None:
        if self._progress:
            self._progress.update(self._progress.task_ids[0], advance=1, completed=to, description=str(note))

    def stop_bar(self) -> None:
        if self._progress:
            self._progress.stop()
            self._progress = None
