"""An agent that is a program: one process for each session, with a line of JSON in and a line of JSON out."""

import asyncio
import codecs
import json
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import PIPE
from typing import IO, ClassVar

from towtank.core.agent import NO_PLACE_FOR_ARGUMENTS, AgentSpec, Answer, Attachment, Driver, Session, SessionOptions
from towtank.core.errors import AgentFailure, CannotTest
from towtank.core.sentences import Sentence, msg
from towtank.core.settings.services import Words, require_command, require_names, split_command
from towtank.core.settings.variables import expand
from towtank.core.values import parse_json, show
from towtank.drivers.answers import read_answer
from towtank.drivers.history import History
from towtank.drivers.process.child import (
    TAIL_BYTES,
    ChildProcess,
    last_lines,
    require_posix,
    require_program,
    working_folder,
)
from towtank.runtime.recorder import call_site
from towtank.runtime.threads import in_thread

MAX_LINE = 16 * 2**20
MAX_PRINTED = 2**20
"""Of the agent's stderr. The rest is dropped."""
EXIT_SECONDS = 0.5
"""Seconds to end by itself once its input is closed, and as many again after SIGTERM."""
_CHUNK = 2**20


@dataclass
class Command(AgentSpec):
    """`{command: ...}`: a program that reads and writes lines of JSON."""

    key: ClassVar[str] = "command"
    shorthand: ClassVar[str] = "run"

    run: Words
    env: dict[str, str] = field(default_factory=dict)
    cwd: str | None = None

    def __post_init__(self) -> None:
        require_command("run", self.run)
        require_names("env", self.env)

    def load(self, folder: Path) -> Driver:
        require_posix(msg("command_agent", "a command agent"), self.source)
        return CommandDriver(self, folder.absolute())


class CommandDriver(Driver):
    """The driver of a program, which it starts once for each session."""

    in_process = False

    def __init__(self, spec: Command, folder: Path) -> None:
        self._spec = spec
        self._folder = folder
        self._variables: dict[str, str] = {}
        self._open: set[CommandSession] = set()

    def start(self, variables: Mapping[str, str]) -> None:
        self._variables = dict(variables)
        words, cwd, env = self._settings(self._variables)
        require_program(words[0], cwd, env, self._spec.source)

    async def open(self, options: SessionOptions) -> Session:
        if options.arguments:
            raise CannotTest(NO_PLACE_FOR_ARGUMENTS)
        if options.shared:
            problem = msg(
                "not_shareable", "a command agent has a process for each session, so there is no agent to share"
            )
            raise CannotTest(problem)
        variables = with_trial_in_urls(self._variables, options.headers.get("x-towtank-trial"))
        child = ChildProcess(*self._settings(variables), EXIT_SECONDS, stdin=PIPE, stdout=PIPE, stderr=PIPE)
        return CommandSession(child, options, self._open)

    async def close(self) -> None:
        await asyncio.gather(*(session.close() for session in self._open))

    def _settings(self, variables: dict[str, str]) -> tuple[list[str], Path, dict[str, str]]:
        spec = self._spec
        words, cwd, env = expand([split_command(spec.run), spec.cwd, spec.env], variables, spec.source)
        # Python holds back what it prints to a pipe, and would read it in the locale's encoding.
        python = {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}
        return words, working_folder(self._folder, cwd, spec.source), python | variables | env


def with_trial_in_urls(variables: dict[str, str], trial: str | None) -> dict[str, str]:
    """Puts the trial in the gateway's URLs, so that an agent that passes on no header is still matched to it."""
    gateway = variables.get("TOWTANK_URL", "").rstrip("/")
    if not trial or not gateway:
        return variables
    return {
        name: f"{gateway}/t/{trial}{value[len(gateway) :]}" if f"{value}/".startswith(f"{gateway}/") else value
        for name, value in variables.items()
    }


class CommandSession(Session):
    """A session with one process, with which lines are traded without blocking the event loop."""

    def __init__(self, child: ChildProcess, options: SessionOptions, still_open: set["CommandSession"]) -> None:
        self._child, self._options, self._still_open = child, options, still_open
        still_open.add(self)
        self._history = History(options)
        self._loop = asyncio.get_running_loop()
        process = child.process
        assert process.stdin and process.stdout and process.stderr
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr
        self._unsent = memoryview(b"")
        self._output = bytearray()
        self._arrived = asyncio.Event()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._at = call_site.get()
        self._printed = 0
        self._tail = ""
        self._has_answered = self._is_waiting = self._is_asking = False
        for pipe in (self._stdin, self._stdout, self._stderr):
            os.set_blocking(pipe.fileno(), False)
        self._loop.add_reader(self._stdout, self._read_output)
        self._loop.add_reader(self._stderr, self._read_errors)

    async def say(self, text: str, attached: Sequence[Attachment] = ()) -> Answer:
        if self._is_asking:
            problem = msg("command_turns_overlap", "a command agent answers one line at a time.")
            raise CannotTest(problem + msg("give_turns_sessions", " Give turns that run at once a session each."))
        request: dict[str, object] = {
            "input": text,
            "session_id": self._options.session_id,
            "user_id": self._options.user_id,
            "history": self._history.before(text),
            "headers": dict(self._options.headers),
        }
        if attached:
            request["attachments"] = [str(each.path) for each in attached]
        self._is_asking = True
        try:
            # With escapes, no character in the text can look like the end of a line, whatever the reader's encoding.
            answer = _read_line(await self._ask(json.dumps(request).encode()))
        finally:
            self._is_asking = False
        self._history.add(text, answer.reply)
        return answer

    say_with = say

    async def _ask(self, line: bytes) -> bytes:
        self._at = call_site.get() or self._at
        self._read_output()
        stray = self._output.strip()
        if self._has_answered and stray:
            raise CannotTest(_too_many_lines(stray[:500].decode(errors="replace")))
        self._unsent, self._is_waiting = memoryview(line + b"\n"), True
        if not self._stdin.closed:
            self._loop.add_writer(self._stdin, self._write)
        while (answer := self._take_line()) is None:
            # Its children may hold the pipe open, so the end of the output is not the only sign of an exit.
            if self._stdout.closed or self._child.ending():
                answer = await self._line_before_exit()
                break
            self._arrived.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(0.1):
                    await self._arrived.wait()
        self._read_errors()
        self._has_answered, self._is_waiting = True, False
        return answer

    async def close(self) -> None:
        self._shut(self._stdin)
        try:
            if not self._is_waiting:
                await self._wait_for_exit()
        finally:
            try:
                # Shielded, so that a cancelled close still kills.
                await asyncio.shield(in_thread(self._child.end))
                self._read_errors()
                self._report_unread_reply()
            finally:
                self._shut(self._stdout)
                self._shut(self._stderr)
        self._still_open.discard(self)

    def _report_unread_reply(self) -> None:
        """More JSON after the last turn means that a log line may have been taken for the reply."""
        self._read_output()
        if self._at and self._has_answered and not self._is_waiting:
            line = self._output.strip().partition(b"\n")[0].decode(errors="replace")
            if line and parse_json(line) is not line:
                self._at.recorder.stop("error", "agent", _too_many_lines(line))

    def _take_line(self) -> bytes | None:
        while (end := self._output.find(b"\n", 0, MAX_LINE + 1)) >= 0:
            line = bytes(self._output[:end])
            del self._output[: end + 1]
            if line.strip():
                return line
        if len(self._output) > MAX_LINE:
            problem = msg("long_reply_line", "the agent wrote a line of more than {most} MiB", most=MAX_LINE // 2**20)
            raise AgentFailure(problem)
        return None

    async def _line_before_exit(self) -> bytes:
        """A program may answer and exit at once, even without ending its line."""
        await self._wait_for_exit()
        self._read_output()
        self._read_errors()
        if line := self._take_line():
            return line
        line, has_succeeded = bytes(self._output.strip()), self._child.process.returncode == 0
        if has_succeeded and line:
            self._output.clear()
            return line
        ending = self._child.ending() or msg("process_closed_output", "closed its output")
        failure = msg("command_ended_early", "the agent's process {ending} before it replied.", ending=ending)
        if self._has_answered and has_succeeded:
            failure += msg("command_must_keep_reading", " It must keep reading lines until its input ends.")
        if self._tail.strip():
            failure += msg("stderr_tail", " The end of its stderr:{lines}", lines=last_lines(self._tail))
        raise AgentFailure(failure)

    async def _wait_for_exit(self) -> None:
        deadline = time.monotonic() + EXIT_SECONDS
        while not self._child.ending() and time.monotonic() < deadline:
            await asyncio.sleep(0.005)

    def _write(self) -> None:
        try:
            # The pipe is unbuffered, so it takes what fits, and gives None when it is full.
            self._unsent = self._unsent[self._stdin.write(self._unsent) or 0 :]
            if not self._unsent:
                self._loop.remove_writer(self._stdin)
        except BrokenPipeError:
            self._shut(self._stdin)

    def _read_output(self) -> None:
        data = self._read(self._stdout)
        if len(self._output) <= MAX_LINE:
            self._output += data
        self._arrived.set()

    def _read_errors(self) -> None:
        text = self._decoder.decode(self._read(self._stderr))
        self._tail = (self._tail + text)[-TAIL_BYTES:]
        if text and self._at and self._printed <= MAX_PRINTED:
            self._printed += len(text)
            self._at.recorder.printed.append(text if self._printed <= MAX_PRINTED else "\n[the rest was dropped]\n")

    def _read(self, pipe: IO[bytes]) -> bytes:
        if not pipe.closed:
            with suppress(BlockingIOError):
                if data := os.read(pipe.fileno(), _CHUNK):
                    return data
                self._shut(pipe)
        return b""

    def _shut(self, pipe: IO[bytes]) -> None:
        if not pipe.closed:
            (self._loop.remove_writer if pipe is self._stdin else self._loop.remove_reader)(pipe)
            pipe.close()


def _read_line(line: bytes) -> Answer:
    try:
        return read_answer(json.loads(line.decode("utf-8-sig")))
    except UnicodeDecodeError:
        problem = msg("line_not_utf8", "the agent wrote a line that is not UTF-8. Have it write UTF-8.")
    except (ValueError, RecursionError):
        shown = show(line.decode().strip(), 120)
        problem = msg("reply_line_not_json", "the agent wrote a line that is not JSON: {line}.", line=shown)
        problem += msg("write_json", ' Write a reply as "text" or {{"reply": "text"}} on one line, and logs to stderr.')
    raise CannotTest(problem)


def _too_many_lines(stray: str) -> Sentence:
    line = show(stray, 120)
    return msg("extra_line", "the agent wrote more than one line for a turn: {line}. Write logs to stderr.", line=line)
