"""Runs the user's code in child processes, so that a hang, a crash or a broken suite is only a message."""

import asyncio
import contextlib
import threading
import traceback
from collections.abc import Callable
from typing import Any

from towtank.commands.warm.child import Channel
from towtank.commands.warm.process import Job, WarmProcess
from towtank.core.errors import InputError, Source
from towtank.core.sentences import Sentence, msg
from towtank.redaction import Redactor, environment_secrets

OnEnd = Callable[[Any, InputError | None], object]
_Outcome = tuple[Any, tuple[Sentence, Source | None] | None]


class Jobs:
    """Starts `work(channel, *args)` in a fresh process, and calls back on the event loop."""

    def __init__(self, warm: WarmProcess) -> None:
        self._warm = warm
        self._loop = asyncio.get_running_loop()
        self._running: set[Job] = set()
        self._is_closing = False

    def start(
        self,
        work: Callable[..., Any],
        *args: Any,
        on_message: Callable[[Any], object] = lambda message: None,
        on_end: OnEnd = lambda result, problem: None,
    ) -> Job:
        """`on_end` gets what the work returned, or else why it did not."""
        job = self._warm.start(_guarded, work, args)
        self._running.add(job)
        if self._is_closing:
            job.kill()

        def follow() -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                for message in job.messages():
                    self._loop.call_soon_threadsafe(on_message, message)
                self._loop.call_soon_threadsafe(self._end, job, on_end)

        threading.Thread(target=follow, name="job of towtank", daemon=True).start()
        return job

    async def call(self, work: Callable[..., Any], *args: Any, timeout: float = 60) -> Any:
        """What the work returns. A refusal, a crash and a hang are each raised as `InputError`."""
        ended: asyncio.Queue[tuple[Any, InputError | None]] = asyncio.Queue()
        job = self.start(work, *args, on_end=lambda *outcome: ended.put_nowait(outcome))
        try:
            async with asyncio.timeout(timeout):
                result, problem = await ended.get()
        except TimeoutError:
            reason = msg("job_timed_out", "your code did not finish in {seconds:g} s, and was ended.", seconds=timeout)
            raise InputError(reason) from None
        finally:
            job.kill()
        if problem:
            raise problem
        return result

    async def close(self) -> None:
        """Each job gets the time to store its trials and take its services down."""
        self._is_closing = True
        for job in self._running:
            job.stop()
        while self._running:
            await asyncio.sleep(0.02)

    def _end(self, job: Job, on_end: OnEnd) -> None:
        self._running.discard(job)
        if job.result is None:
            reason = msg(
                "job_died", "the process that ran your code ended early, with status {status}.", status=job.exit_code
            )
            on_end(None, InputError(reason))
        else:
            result, problem = job.result
            on_end(result, problem and InputError(*problem))


def _guarded(channel: Channel, work: Callable[..., Any], args: tuple[Any, ...]) -> _Outcome:
    """In the job's process, which alone knows the secrets that a suite has loaded."""
    source = None
    try:
        return work(channel, *args), None
    except InputError as error:
        reason, source = error.sentence, error.source
    except (Exception, SystemExit):
        reason = msg(
            "job_crashed", "it ended with an exception:\n{traceback}", traceback=traceback.format_exc().rstrip()
        )
    channel.load_failed()
    return None, (Redactor(environment_secrets()).sentence(reason), source)
