"""The Ray actor around a `Worker`."""

import sys
from importlib import metadata
from typing import Any

import ray


def start_actor() -> Any:
    """It has one method, `call(name, pickled_arguments)`, which gives `(pickled_value, refusal)`."""
    wanted = metadata.version("towtank")

    # Ray sends a local class by value, so this also runs on a node that has another towtank, or none.
    class TowtankWorker:
        worker: Any = None

        def call(self, name: str, arguments: bytes) -> tuple[bytes, str]:
            import pickle
            import socket

            if self.worker is None:
                try:
                    found = f"towtank {metadata.version('towtank')}"
                except metadata.PackageNotFoundError:
                    found = "no towtank"
                if found != f"towtank {wanted}":
                    remedy = f"Install towtank {wanted} with its `ray` extra there, into {sys.executable}."
                    return (
                        b"",
                        f"the Ray node {socket.gethostname()} has {found}, but this is towtank {wanted}. {remedy}",
                    )
                from towtank.cluster.worker import Worker

                self.worker = Worker()
            from towtank.core.errors import InputError

            try:
                return pickle.dumps(getattr(self.worker, name)(*pickle.loads(arguments))), ""
            except InputError as error:
                return b"", f"on the Ray node {socket.gethostname()}: {error}"

    # Not restarted by Ray: only the driver knows which trials were lost, and how often.
    remote: Any = ray.remote(TowtankWorker)
    return remote.options(num_cpus=1, max_restarts=0, scheduling_strategy="SPREAD").remote()
