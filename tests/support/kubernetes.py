"""A real Kubernetes cluster of one node, with all of its state in one folder."""

import hashlib
import io
import json
import os
import random
import socket
import subprocess
import tarfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

PROGRAMS = ("kubectl", "etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "containerd")
INSTALLED = Path(__file__).parents[2] / ".ci/programs/kubernetes/bin"
IMAGE = "localhost/service:1"
CONTEXT = "trial"
_PAUSE = "localhost/pause:1"

# An agent. It answers "env NAME" with that variable and "ask TEXT" with its model's reply, and dies at "die".
SERVICE = r"""
use IO::Socket::INET;
$| = 1;
$SIG{TERM} = sub { exit 0 };
$SIG{PIPE} = "IGNORE";
print "starting with $ENV{SHOWN}\n";
exit 3 if $ENV{CRASH};
sleep $ENV{DELAY};
my $server = IO::Socket::INET->new(LocalPort => $ENV{PORT} || 8080, Listen => 16, ReuseAddr => 1) or die $!;
print "listening\n";
while (my $client = $server->accept) {
    my $length = 0;
    while (<$client>) { $length = $1 if /^content-length: (\d+)/i; last if /^\r?$/ }
    read $client, my $body, $length or next;
    my ($text) = $body =~ /"input": ?"([^"]*)"/;
    print "heard $text\n";
    exit 1 if $text eq "die";
    sleep 600 if $text eq "hang";
    my $reply = $text =~ /^env (\w+)/ ? $ENV{$1} : $text =~ /^ask/ ? ask($text) : $ENV{VERSION};
    print $client "HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n{\"reply\": \"$reply\"}";
}
sub ask {
    my ($host, $path) = $ENV{OPENAI_BASE_URL} =~ m{//([^/]+)(.*)};
    my $model = IO::Socket::INET->new($host) or return "no model";
    my $request = qq({"model": "m", "messages": [{"role": "user", "content": "$_[0]"}]});
    my $size = length $request;
    print $model "POST $path/chat/completions HTTP/1.0\r\nHost: $host\r\nContent-Length: $size\r\n\r\n$request";
    return (join("", <$model>) =~ /"content": ?"([^"]*)"/)[0];
}
"""

# It runs in mount and process namespaces of its own. So what the kubelet writes to fixed paths and to the kernel's
# settings stays there, and every process ends with the first.
_BOOT = """
set -e
for folder in /run /var/log /var/lib; do mount -t tmpfs tmpfs $folder; done
for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \\
        kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
    copy=/run/$(basename $setting)
    cat /proc/sys/$setting >$copy
    mount --bind $copy /proc/sys/$setting
done
etcd --data-dir /var/lib/etcd --listen-client-urls http://127.0.0.1:$ETCD --advertise-client-urls http://127.0.0.1:$ETCD \\
    --listen-peer-urls http://127.0.0.1:$PEER >etcd.log 2>&1 &
kube-apiserver --etcd-servers http://127.0.0.1:$ETCD --bind-address 127.0.0.1 --advertise-address 127.0.0.1 \\
    --secure-port $API --endpoint-reconciler-type none --tls-cert-file cert.pem --tls-private-key-file key.pem \\
    --token-auth-file tokens.csv --authorization-mode RBAC --service-cluster-ip-range 10.96.0.0/24 \\
    --service-account-key-file key.pem --service-account-signing-key-file key.pem --service-account-issuer trial \\
    --kubelet-preferred-address-types InternalIP >apiserver.log 2>&1 &
containerd --config containerd.toml >containerd.log 2>&1 &
ctr --namespace k8s.io images import --snapshotter native images.tar
until kubectl get --raw /readyz >/dev/null 2>&1; do sleep 0.5; done
kube-controller-manager --kubeconfig $KUBECONFIG --leader-elect=false --secure-port 0 --root-ca-file cert.pem \\
    --flex-volume-plugin-dir /run/volumes --kube-api-qps 200 --kube-api-burst 400 \\
    --controllers deployment,replicaset,statefulset,daemonset,job,namespace,serviceaccount,root-ca-cert-publisher \\
    >controllers.log 2>&1 &
kube-scheduler --kubeconfig $KUBECONFIG --leader-elect=false --secure-port 0 >scheduler.log 2>&1 &
kubelet --kubeconfig $KUBECONFIG --config kubelet.json --hostname-override node --node-ip $NODE >kubelet.log 2>&1 &
wait
"""

_CONTAINERD = """
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/run/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
containerd.snapshotter = "native"
cni.bin_dir = "/usr/lib/cni"
cni.conf_dir = "{home}/cni"
"""


class Cluster:
    """Its node and pods have addresses inside this network namespace, which must lead nowhere else."""

    def __init__(self, home, root):
        """`root` is a tar file with the image's files, among them Perl and /service.pl."""
        self.home, self.kubeconfig = home, home / "kubeconfig"
        network = f"10.{random.randrange(100, 250)}.{random.randrange(250)}"
        self.address = f"{network}.1"
        """The node's, which the kubelet will not take from loopback's range."""
        ports = dict(zip(("ETCD", "PEER", "API", "KUBELET"), _free_ports(4), strict=True))
        self._write_access(ports["API"])
        self._write_node(network, ports["KUBELET"])
        _write_images(home / "images.tar", root.read_bytes())
        subprocess.run(["ip", "address", "add", f"{self.address}/32", "dev", "lo"], check=True)
        self._groups_before = _control_groups()
        variables = {name: str(port) for name, port in ports.items()} | {"NODE": self.address}
        self._env = {"PATH": os.environ["PATH"], "HOME": str(home), "KUBECONFIG": str(self.kubeconfig)}
        boot = ["unshare", "--mount", "--pid", "--mount-proc", "--kill-child", "sh", "-c", _BOOT]
        with (home / "boot.log").open("w") as log:
            self._process = subprocess.Popen(boot, cwd=home, env=self._env | variables, stdout=log, stderr=log)

    def __call__(self, *words, given=None, check=True):
        text = given and json.dumps(given)
        done = subprocess.run(["kubectl", *words], env=self._env, input=text, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def get(self, *words):
        return json.loads(self("get", *words, "--output=json"))

    def wait_until_ready(self):
        deadline = time.monotonic() + 120
        while " Ready " not in self("get", "nodes", check=False):
            if time.monotonic() > deadline or self._process.poll() is not None:
                logs = (f"{log.name}: {log.read_text()[-1500:]}" for log in self.home.glob("*.log"))
                raise AssertionError("\n".join(logs))
            time.sleep(1)
        # The controller that would lift it is among those that are left out to save time.
        self("taint", "node", "node", "node.kubernetes.io/not-ready-", check=False)

    def close(self):
        self._process.kill()
        self._process.wait()
        subprocess.run(["ip", "address", "delete", f"{self.address}/32", "dev", "lo"], check=True)
        # The runtime was killed too. The kernel keeps any group that is in use.
        for _ in range(50):
            for group in sorted(_control_groups() - self._groups_before, reverse=True):
                with suppress(OSError):
                    group.rmdir()
            if _control_groups() <= self._groups_before:
                break
            time.sleep(0.1)

    def _write_access(self, port):
        request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=trial"
        words = ["openssl", *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run(words, cwd=self.home, check=True, capture_output=True)
        (self.home / "tokens.csv").write_text("admin-token,admin,1,system:masters\nguest-token,guest,2\n")
        server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(self.home / "cert.pem")}
        contexts = {CONTEXT: ("trial", "admin"), "guest": ("trial", "guest"), "no-cluster": ("", "admin")}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": CONTEXT,
            "clusters": [{"name": "trial", "cluster": server}],
            "users": [{"name": name, "user": {"token": f"{name}-token"}} for name in ("admin", "guest")],
            "contexts": [
                {"name": name, "context": {"cluster": cluster, "user": user, "namespace": "default"}}
                for name, (cluster, user) in contexts.items()
            ],
        }
        self.kubeconfig.write_text(json.dumps(config))

    def _write_node(self, network, port):
        (self.home / "containerd.toml").write_text(_CONTAINERD.format(pause=_PAUSE, home=self.home))
        (self.home / "cni").mkdir()
        plugin = {"type": "ptp", "ipam": {"type": "host-local", "subnet": f"{network}.0/24"}}
        (self.home / "cni/pods.conf").write_text(json.dumps({"cniVersion": "0.4.0", "name": "pods", **plugin}))
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "address": self.address,
            "port": port,
            "healthzPort": 0,
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "failSwapOn": False,
            "failCgroupV1": False,
            "makeIPTablesUtilChains": False,
            "localStorageCapacityIsolation": False,
            "evictionHard": {"memory.available": "1Mi"},
            "oomScoreAdj": 0,
            "resolvConf": "",
            "volumePluginDir": "/run/volumes",
            "nodeStatusUpdateFrequency": "2s",
        }
        (self.home / "kubelet.json").write_text(json.dumps(kubelet))


def _control_groups():
    root = Path("/sys/fs/cgroup")
    return {*root.glob("k8s.io/**"), *root.glob("*/k8s.io/**")}


def _free_ports(number):
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(number)]


def _write_images(path, layer):
    """In the form of `docker save`, which needs no registry."""
    commands = {IMAGE: ["/bin/perl", "/service.pl"], _PAUSE: ["/bin/perl", "-e", "$SIG{TERM} = sub { exit }; sleep"]}
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
    layers = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
    files, manifest = {"layer.tar": layer}, []
    for number, (name, command) in enumerate(commands.items()):
        config = {"architecture": architecture, "os": "linux", "config": {"Cmd": command}, "rootfs": layers}
        files[f"{number}.json"] = json.dumps(config).encode()
        manifest.append({"Config": f"{number}.json", "RepoTags": [name], "Layers": ["layer.tar"]})
    files["manifest.json"] = json.dumps(manifest).encode()
    with tarfile.open(path, "w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
