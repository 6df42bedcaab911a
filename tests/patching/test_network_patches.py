"""The hooks on sockets, threads and processes tell their callbacks what happens, and leave nothing behind."""

import concurrent.futures
import multiprocessing.pool
import os
import socket
import subprocess
import sys
import threading
from types import ModuleType

import pytest

from towtank.core.errors import InputError
from towtank.patching import processes, threads
from towtank.patching.patches import Patches
from towtank.patching.sockets import SocketHooks, watch_native_clients


@pytest.fixture
def patches():
    patches = Patches()
    yield patches
    patches.undo()


def test_undo_puts_back_every_original(patches):
    def current():
        pools = concurrent.futures.ThreadPoolExecutor.submit, multiprocessing.pool.Pool.map
        return socket.getaddrinfo, socket.socket.send, subprocess.Popen.__init__, threading.Thread.start, *pools

    originals = current()
    SocketHooks(*[lambda *_: None] * 7).install(patches)
    processes.add_variables(patches, lambda _: {})
    processes.WorkerHooks(object, lambda: lambda task: task, lambda value: value).install(patches)
    threads.before_thread_start(patches, lambda *_: None)
    threads.wrap_pool_tasks(patches, lambda task: task)
    assert set(current()).isdisjoint(originals)
    patches.undo()
    assert current() == originals


def test_callback_that_raises_keeps_the_data_from_being_sent(patches):
    def refuse(sock, data, address):
        if data == b"secret":
            raise PermissionError

    SocketHooks(*[lambda *_: None] * 5, before_send=refuse, before_encrypt=refuse).install(patches)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        with pytest.raises(PermissionError):
            ours.sendall(b"secret")
        ours.sendall(b"hello")
        assert theirs.recv(100) == b"hello"


def test_program_gets_the_added_variables_beside_its_own(patches):
    processes.add_variables(patches, lambda inherited: {"ADDED": inherited["OWN"] * 2})
    command = [sys.executable, "-c", "import os; print(os.environ['OWN'], os.environ['ADDED'])"]
    assert subprocess.check_output(command, env=os.environ | {"OWN": "a"}, text=True) == "a aa\n"


def test_grpc_of_an_unknown_shape_is_refused(patches, monkeypatch):
    monkeypatch.setitem(sys.modules, "grpc._channel", ModuleType("grpc._channel"))
    with pytest.raises(InputError) as caught:
        watch_native_clients(patches, lambda *_: None)
    assert caught.value.code == "library_unsupported"
