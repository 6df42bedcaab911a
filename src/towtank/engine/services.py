"""What must be up around a suite's trials: the gateway, the environment and the driver, in that order."""

import re
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from towtank.core.agent import Driver
from towtank.core.errors import CannotTest, InputError
from towtank.core.sentences import Text
from towtank.core.settings.recording import Mode
from towtank.core.settings.services import GatewaySettings
from towtank.core.suite import Case, Suite, any_scripted
from towtank.engine import loop
from towtank.intercept.loopback import addresses
from towtank.intercept.loopback.routing import RequestRouter
from towtank.store.run import STORE
from towtank.store.writer import RunWriter

if TYPE_CHECKING:
    from towtank.drivers.environments import RunningEnvironment
    from towtank.intercept.loopback.server import GatewayServer, RequestListener


class SuiteServices:
    """A suite's gateway, environment and driver, while they are up.

    `open` and `close` block. They belong on the main thread, where Ctrl-C can cut a slow start short.
    """

    def __init__(self, suite: Suite, driver: Driver, mode: Mode) -> None:
        self.settings = addresses.resolved(suite.gateway or GatewaySettings(), forwards_models=mode != "replay")
        self.server: GatewayServer | None = None
        self.failure: CannotTest | InputError | None = None
        self.is_open = False
        self.variables: dict[str, str] = {}
        """Those of the gateway and the environment."""
        self.notices: list[Text] = []
        self._suite, self._driver = suite, driver
        self._has_agent = False
        self.is_offline = mode == "replay"
        self.needs_model = mode != "live"
        self._running: RunningEnvironment | None = None
        self._cleanup = ExitStack()
        self._lock = threading.Lock()

    @property
    def is_bare(self) -> bool:
        """It is open, and all that is under test runs in this process."""
        return self.is_open and self._driver.in_process and not (self.failure or self.server or self._suite.environment)

    def plan(self, cases: Sequence[Case]) -> None:
        self._has_agent |= not all(case.logged_traces for case in cases)
        self.is_offline |= any_scripted(cases)
        self.needs_model |= self.is_offline
        for case in cases:
            if case.variant or case.stubs or self._suite.stubs:
                self.needs_model |= bool(case.variant and case.variant.changes_requests)
                self.needs_model |= any(stub.model for stub in (*case.stubs, *self._suite.stubs))

    def open(self, writer: RunWriter | None = None) -> None:
        """Does nothing if it is open. What goes wrong is kept in `failure`, for each trial to report."""
        with self._lock:
            if self.is_open:
                return
            self.failure = None
            try:
                if self._has_agent:
                    self._start(writer)
            except (CannotTest, InputError) as error:
                self.failure = error
                self._cleanup.close()
            self.is_open = True

    def start_gateway(self, router: RequestRouter, listener: "RequestListener | None" = None) -> dict[str, str]:
        """On the shared loop, until `close`. Returns the variables that lead an agent to it."""
        from towtank.intercept.loopback.server import GatewayServer

        async def make() -> GatewayServer:
            return GatewayServer(self.settings, router, self._suite.folder, listener)

        server = loop.submit(make()).result()
        self._cleanup.callback(lambda: loop.submit(server.close()).result())
        starting = loop.submit(server.start())
        self._cleanup.callback(starting.cancel)
        starting.result()
        self.server = server
        return addresses.variables_for(self.settings, server.url, every_api=self.needs_model, offline=self.is_offline)

    def close(self) -> None:
        if self.server:
            self.notices += self.server.router.notices
        self.is_open, self.server, self._running = False, None, None
        self._cleanup.close()

    @property
    def is_reconnecting(self) -> bool:
        return self._running is not None and self._running.is_reconnecting

    def problem(self, since: float) -> Text | None:
        """Why the environment is no longer up, or was not at some time `since` that `time.perf_counter`."""
        return self._running.problem(since) if self._running else None

    def _start(self, writer: RunWriter | None) -> None:
        suite, variables = self._suite, {}
        if suite.gateway or (self.needs_model and (suite.environment or not self._driver.in_process)):
            settings = self.settings
            sees_models = self.needs_model or bool(settings.upstreams)
            router = RequestRouter(staggers_turns=sees_models, staggers_calls=bool(settings.http or settings.mcp))
            variables = self.start_gateway(router)
        if suite.environment:
            from towtank.drivers import environments

            folder = writer.folder if writer else Path(STORE).absolute()
            logs = folder / "logs" / (writer.part if writer else "") / re.sub(r"[^\w.-]+", "_", suite.name or "suite")
            holds_agent = not self._driver.in_process
            running = self._running = environments.start(suite.environment, suite.folder, variables, logs, holds_agent)
            self._cleanup.callback(running.stop)
            variables = {**variables, **running.variables}
            if writer:
                writer.note_environment(suite.name, running.facts)
        self.variables = variables
        self._driver.start(variables)
