"""The real `towtank ui` in a process of its own, and a client of it."""

import asyncio
import json
import signal
import subprocess
import sys
import urllib.error
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import aiohttp

PATIENCE = 60


class Refused(Exception):
    def __init__(self, status, body):
        super().__init__(status, body)
        self.status = status
        self.problem = json.loads(body)["error"] if body.startswith(b"{") else {}
        self.code = self.problem.get("code")


class Bench:
    def __init__(self, *arguments, cwd=None):
        command = [sys.executable, "-m", "towtank", "ui", "--no-open", *map(str, arguments)]
        self.process = subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE, text=True, encoding="utf-8")
        self.url = next(word for word in self.process.stdout.readline().split() if word.startswith("http"))
        self.origin, _, self.token = self.url.partition("/?token=")

    def get(self, route, /, **query):
        return json.loads(self.fetch(self.address(route, **query)))

    def post(self, route, /, **body):
        return json.loads(self.fetch(self.address(route), json.dumps(body).encode()))

    def address(self, route, /, **query):
        return f"/api/{route}?{urllib.parse.urlencode(query | {'token': self.token})}"

    def fetch(self, path, body=None, headers=None):
        request = urllib.request.Request(self.origin + path, body, headers or {})
        try:
            with urllib.request.urlopen(request, timeout=PATIENCE) as response:
                self.headers = response.headers
                return response.read()
        except urllib.error.HTTPError as error:
            with error:
                raise Refused(error.code, error.read()) from None

    def until(self, topic, holds=bool):
        """Connects as a new tab would, and gives the first value of the topic for which `holds` is true."""
        last = None

        async def listen():
            nonlocal last
            async with aiohttp.ClientSession() as client:
                async for message in await client.ws_connect(self.origin + self.address("stream"), max_msg_size=0):
                    if (value := message.json().get(topic)) is not None:
                        last = value
                        if holds(value):
                            return value
            raise AssertionError("the server has ended")

        try:
            return _in_own_loop(asyncio.wait_for(listen(), PATIENCE))
        except TimeoutError:
            raise AssertionError(f"{topic} stayed at {last}") from None

    def close(self):
        """As Ctrl-C. Gives the exit status."""
        self.process.send_signal(signal.SIGINT)
        try:
            self.process.communicate(timeout=PATIENCE)
        finally:
            self.process.kill()
        return self.process.returncode


def _in_own_loop(coroutine):
    """Playwright keeps a loop running in the tests' thread."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, coroutine).result()
