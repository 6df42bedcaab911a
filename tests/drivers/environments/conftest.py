import os
import re
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import closing
from pathlib import Path

import pytest

from support import kubernetes
from towtank.core.settings.services import Environment
from towtank.core.shape import build
from towtank.drivers.environments import start

SERVICE = """
import json, os, subprocess, sys
from http.server import BaseHTTPRequestHandler, HTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send(503 if self.path == "/sick" else 200, dict(os.environ))

    def do_POST(self):
        text = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
        if text == "hang":
            open("hanging", "w").close()
            helper.wait()
        self.send(200, {"reply": "heard " + text})

    def send(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

helper = subprocess.Popen(["sleep", "300"], start_new_session=True)
daemon = subprocess.check_output(["sh", "-c", "sleep 300 >/dev/null & echo $!"], start_new_session=True)
with open("pids", "a") as file:
    print(os.getpid(), helper.pid, int(daemon), file=file)
print("服务已启动")
HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""

# Perl and its sockets are on every Debian machine, and need few files.
CONTAINED_SERVICE = r"""
use IO::Socket::INET;
$| = 1;
$SIG{TERM} = sub { print "stopping\n"; exit 0 };
my $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:$ENV{PORT}", Listen => 16, ReuseAddr => 1) or die $!;
open my $file, ">", "$ENV{DATA_DIR}/ready"; print $file $ENV{NOTE}; close $file;
print "listening\n";
while (my $client = $server->accept) {
    my $length = 0;
    while (<$client>) { $length = $1 if /^content-length: (\d+)/i; last if /^\r?$/ }
    read $client, my $body, $length;
    my ($host) = $ENV{TOWTANK_URL} =~ m{//([^/]+)};
    my $gateway = $host && IO::Socket::INET->new($host) ? "reached" : "missed";
    local $SIG{PIPE} = "IGNORE";
    print $client "HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n{\"reply\": \"$gateway the gateway\"}";
}
"""


@pytest.fixture(scope="session")
def need():
    def find(program):
        if not shutil.which(program):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
        return shutil.which(program)

    return find


@pytest.fixture(scope="session")
def eventually():
    def wait(condition):
        deadline = time.monotonic() + 30
        while not (result := condition()) and time.monotonic() < deadline:
            time.sleep(0.02)
        return result

    return wait


@pytest.fixture
def service(write):
    """The command of a web service that starts a child outside its process group, and a daemon."""
    return [sys.executable, "-S", str(write("service.py", SERVICE))]


@pytest.fixture
def started(tmp_path):
    running = []

    def begin(variables=None, **written):
        running.append(start(build(Environment, written), tmp_path, variables or {}, tmp_path / "logs"))
        return running[-1]

    yield begin
    for each in running:
        each.stop()


class Podman:
    image = "localhost/service:1"
    command = 'CMD ["/bin/perl", "/service.pl"]'

    def __init__(self, home):
        self.home = home

    def __call__(self, *words, **options):
        done = subprocess.run(["podman", *map(str, words)], capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def publish(self, name, *options):
        """Pushes a new image and forgets it, so that it has to be pulled. Gives the digest in the registry."""
        self("import", "--change", self.command, "--change", f"LABEL name={name}", self.home / "root.tar", name)
        self("push", "--tls-verify=false", "--digestfile", self.home / "digest", *options, name)
        self("rmi", name)
        return (self.home / "digest").read_text()

    def containers(self):
        return self("ps", "--all", "--quiet").split()


@pytest.fixture(scope="module")
def podman(need):
    """Podman with storage of its own, holding one image that is made from this machine's Perl."""
    for program in ("podman", "runc"):
        need(program)
    # Podman refuses a long path for its sockets.
    with tempfile.TemporaryDirectory(prefix="pod") as name, pytest.MonkeyPatch.context() as patch:
        home = Path(name)
        settings = {
            "CONTAINERS_STORAGE_CONF": f'[storage]\ndriver="vfs"\ngraphroot="{home}/graph"\nrunroot="{home}/run"\n',
            "CONTAINERS_REGISTRIES_CONF": "",
            "REGISTRY_AUTH_FILE": "{}",
            "CONTAINERS_CONF": (
                '[containers]\ndefault_ulimits=["nofile=1024:1024","nproc=1024:1024"]\nlog_driver="k8s-file"\n'
                f'[network]\nnetwork_config_dir="{home}/networks"\n'
                f'[engine]\nruntime="runc"\ncgroup_manager="cgroupfs"\nevents_logger="file"\ntmp_dir="{home}/tmp"\n'
            ),
        }
        for variable, text in settings.items():
            (home / variable).write_text(text)
            patch.setenv(variable, str(home / variable))
        podman = Podman(home)
        _pack_root(home, need("perl"), CONTAINED_SERVICE)
        podman("import", "--change", podman.command, home / "root.tar", podman.image)
        yield podman
        podman("rm", "--all", "--force")
        podman("rmi", "--all", "--force")


@pytest.fixture(scope="module")
def cluster(need, tmp_path_factory):
    """A cluster of the tests' own. KUBECONFIG names it, so that no test can find another."""
    cannot = pytest.fail if os.environ.get("CI") else pytest.skip
    need("ip")
    if any(name != "lo" and not name.startswith("veth") for name in _interfaces_up()) or os.geteuid():
        cannot("a cluster is started only under .ci/loopback-only")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(kubernetes.INSTALLED), prepend=os.pathsep)
        for program in (*kubernetes.PROGRAMS, "runc", "openssl"):
            need(program)
        home = tmp_path_factory.mktemp("cluster")
        _pack_root(home, need("perl"), kubernetes.SERVICE)
        with closing(kubernetes.Cluster(home, home / "root.tar")) as cluster:
            patch.setenv("KUBECONFIG", str(cluster.kubeconfig))
            patch.setenv("KUBECACHEDIR", str(home / "cache"))
            cluster.wait_until_ready()
            yield cluster


def _interfaces_up():
    listing = subprocess.check_output(["ip", "-brief", "link", "show", "up"], text=True)
    return [line.split()[0] for line in listing.splitlines()]


def _pack_root(home, perl, service):
    listing = r'print "$_\n" for values %INC, @DynaLoader::dl_shared_objects'
    files = subprocess.check_output([perl, "-MIO::Socket::INET", "-e", listing], text=True).split()
    linked = subprocess.check_output(["ldd", perl, "/bin/sh"], text=True)
    (home / "service.pl").write_text(service)
    with tarfile.open(home / "root.tar", "w", dereference=True) as root:
        for file in {*files, *re.findall(r"(/\S+) \(0x", linked), "/bin/sh"}:
            root.add(file)
        root.add(perl, "bin/perl")
        root.add(home / "service.pl", "service.pl")


@pytest.fixture(scope="module")
def registry(need, eventually, tmp_path_factory):
    """Starts an OCI registry on loopback and gives its address and certificate. A secured one has TLS and a login."""
    processes = []

    def begin(secured):
        folder = tmp_path_factory.mktemp("registry")
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        config = (
            f"version: 0.1\nstorage: {{filesystem: {{rootdirectory: {folder}}}}}\nhttp:\n  addr: 127.0.0.1:{port}\n"
        )
        if secured:
            request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key.pem -out ca.crt"
            subject = "-subj /CN=registry -addext subjectAltName=IP:127.0.0.1"
            subprocess.run(
                [need("openssl"), *f"{request} {subject}".split()], cwd=folder, check=True, capture_output=True
            )
            hashing = 'print crypt("s3cret word", q($2b$04$abcdefghijklmnopqrstuu))'
            (folder / "users").write_bytes(b"robot$shop:" + subprocess.check_output([need("perl"), "-e", hashing]))
            config += f"  tls: {{certificate: {folder}/ca.crt, key: {folder}/key.pem}}\n"
            config += f"auth: {{htpasswd: {{realm: test, path: {folder}/users}}}}\n"
        (folder / "config.yml").write_text(config)
        command = [need("docker-registry"), "serve", folder / "config.yml"]
        processes.append(subprocess.Popen(command, env={}, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))

        def listens():
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", port)) == 0

        assert eventually(listens)
        return f"127.0.0.1:{port}", folder / "ca.crt"

    yield begin
    for process in processes:
        process.kill()
        process.wait()
