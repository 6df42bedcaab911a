import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import ROOT
from support.cli import Outcome


@dataclass
class Cluster:
    address: str
    holder: int
    environment: dict

    def start(self, *args, address=None, **variables):
        """`towtank run --ray`, in the cluster's network namespace."""
        user = ["--user", "--preserve-credentials"] if os.getuid() else []
        enter = ["nsenter", f"--target={self.holder}", "--net", *user]
        run = [Path(sys.executable).with_name("towtank"), "run", "--ray", address or self.address]
        return subprocess.Popen(
            [*enter, *run, "--json", "ray.json", *args],
            env=self.environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def finish(self, process):
        try:
            output = process.communicate(timeout=180)[0]
        finally:
            process.kill()
        return Outcome(process.returncode, output, output, "", Path("ray.json").absolute())

    def run(self, *args, **settings):
        return self.finish(self.start(*args, **settings))


@pytest.fixture(scope="module")
def cluster():
    """Two nodes of one CPU each, in a network namespace of their own that has only loopback."""
    pytest.importorskip("ray")
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("needs Linux network namespaces")
    # Not pytest's folder, whose path is too long for Ray's sockets.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as folder:
        environment = os.environ | {
            "COLUMNS": "200",
            "HOME": folder,
            "PYTHON": sys.executable,
            "RAY_AUTH_MODE": "token",
            "RAY_TMPDIR": folder,
            "RAY_USAGE_STATS_ENABLED": "0",
            # Or Ray finds its own address by asking for a route to a public one.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        command = [ROOT / ".ci/loopback-only", sys.executable, Path(__file__).with_name("two_nodes.py")]
        on_nodes = environment | {"NODE_KEY": "set-on-the-node-1"}
        with subprocess.Popen(
            command, env=on_nodes, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as nodes:
            started = next((line for line in nodes.stdout if line.startswith(b"{")), None)
            assert started, "the cluster did not start"
            yield Cluster(json.loads(started)["address"], nodes.pid, environment)
