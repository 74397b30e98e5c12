"""The Helm chart on a test node, and the namespaces of its users."""

import json
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from harness import ROOT, comes_true
from kube import Node

IMAGE, TRAINER = "localhost/stokefs:test", "localhost/trainer:test"
SYSTEM = "stokefs"
DRAINED = "/srv/drained"
PATIENCE = 180


def eventually(condition, explain=str):
    outcome = comes_true(condition, PATIENCE)
    assert outcome, explain()
    return outcome


@cache
def image(*options):
    """The archive of an image, and the folder that lasts as long as it is needed."""
    folder = tempfile.TemporaryDirectory(prefix="stokefs-image-")
    archive = Path(folder.name) / "image.tar"
    subprocess.run([ROOT / "tests/kubernetes/build-image", *options, archive], check=True)
    return archive, folder


@contextmanager
def installed(**values):
    with Node() as node:
        node.import_image(image()[0])
        yield Release(node, values)


class Release:
    def __init__(self, node, values):
        self.node = node
        drained = {"hostPath": {"path": DRAINED, "type": "DirectoryOrCreate"}}
        self.values = {
            "image": {"repository": "localhost/stokefs", "tag": "test"},
            "meta": {"size": "1Gi", "etcdSize": "1Gi"},
            "claims": {"drainVolume": drained, "s3Endpoint": f"http://{node.address}:9000"},
        }
        self.upgrade(**values)

    def upgrade(self, **values):
        for name, value in values.items():
            is_group = isinstance(value, dict)
            self.values[name] = self.values.get(name, {}) | value if is_group else value
        words = ["upgrade", "--install", "stokefs", "deploy/helm", "--values=-", "--wait"]
        place = ["--namespace", SYSTEM, "--create-namespace", "--timeout=280s"]
        done = self.node.attempt("helm", *words, *place, input=json.dumps(self.values))
        assert done.returncode == 0, done.stderr + self.describe()

    def describe(self):
        logs = ["logs", "-n", SYSTEM, "--selector=app.kubernetes.io/name=stokefs", "--prefix"]
        return "".join(
            self.node.attempt("kubectl", *words).stdout
            for words in [["get", "pods", "-A"], ["events", "-A", "--types=Warning"], logs]
        )

    def stokefs(self, *words):
        """With the cluster's key."""
        return self.node.kubectl("exec", "-n", SYSTEM, "stokefs-meta-0", "--", "stokefs", *words)

    def volumes(self):
        listed = json.loads(self.stokefs("scratch", "ls", "--json"))["volumes"]
        return {each["name"]: each for each in listed}

    def pods(self, component):
        chosen = f"--selector=app.kubernetes.io/component={component}"
        return self.node.get("pods", "-n", SYSTEM, chosen)["items"]

    def restart(self, component):
        for pod in self.pods(component):
            self.node.kubectl("delete", "pod", "-n", SYSTEM, pod["metadata"]["name"])

    def pids(self, pattern):
        """Of the node's processes whose command line matches."""
        return self.node.attempt("pgrep", "--full", pattern).stdout.split()

    def kill(self, *pids):
        self.node.run("busybox", "kill", "-9", *pids)

    def shared_mounts(self):
        table = self.node.run("cat", "/proc/self/mounts").splitlines()
        return [line.split()[1] for line in table if " /run/stokefs-csi/" in line]

    def assert_no_mount_is_left(self):
        def left():
            table = self.node.run("cat", "/proc/self/mounts").splitlines()
            files = self.node.run("find", "/run/stokefs-csi", "-mindepth", 2, "-type", "d")
            mounts = [line for line in table if "fuse.stokefs" in line]
            return mounts + files.split() + self.pids("stokefs mount ")

        eventually(lambda: not left(), left)


def inline(secret="stokefs-grant", read_only=False, **attributes):
    source = {"driver": "csi.stokefs", "volumeAttributes": attributes, "readOnly": read_only}
    return {"csi": source | {"nodePublishSecretRef": {"name": secret}}}


def claimed(name):
    return {"persistentVolumeClaim": {"claimName": name}}


def pod_spec(script, **volumes):
    """One that the strictest of Kubernetes' security standards admits. Each volume is at /NAME."""
    container = {
        "name": "main",
        "image": IMAGE,
        "command": ["sh", "-ec", script],
        "env": [{"name": "STOKEFS_CLUSTER", "value": "/grant/cluster.toml"}],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": name, "mountPath": f"/{name}"} for name in volumes],
    }
    user = {"runAsNonRoot": True, "runAsUser": 1000, "fsGroup": 1000}
    return {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "securityContext": user | {"seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container],
        "volumes": [{"name": name, **source} for name, source in volumes.items()],
    }


class Team:
    """A namespace with a grant of its own."""

    def __init__(self, release, name, **more_of_secret):
        self.release, self.node, self.name = release, release.node, name
        self.node.kubectl("create", "namespace", name)
        self.grant = release.stokefs("grant", "--label", name, "--write", f"{name}.*")
        self.set_secret(self.grant, **more_of_secret)
        account = ["kubectl", "get", "-n", name, "serviceaccount", "default"]
        eventually(lambda: self.node.attempt(*account).returncode == 0)

    def kubectl(self, *words, **options):
        return self.node.kubectl("--namespace", self.name, *words, **options)

    def get(self, *words):
        return self.node.get("--namespace", self.name, *words)

    def apply(self, kind, name, annotations=None, version="v1", **body):
        metadata = {"name": name, "namespace": self.name, "annotations": annotations or {}}
        self.node.apply({"apiVersion": version, "kind": kind, "metadata": metadata, **body})

    def set_secret(self, grant, name="stokefs-grant", **more):
        self.apply("Secret", name, stringData={"cluster.toml": grant, **more})

    def claim(self, name, size="1Gi", **settings):
        annotations = {f"stokefs/{key.replace('_', '-')}": text for key, text in settings.items()}
        spec = {"storageClassName": "stokefs", "accessModes": ["ReadWriteMany"]}
        spec["resources"] = {"requests": {"storage": size}}
        self.apply("PersistentVolumeClaim", name, annotations, spec=spec)
        return claimed(name)

    def start(self, name, script="exec sleep 3600", **volumes):
        self.apply("Pod", name, spec=pod_spec(script, **volumes))

    def await_phase(self, pod, *phases):
        def phase():
            return self.get("pod", pod)["status"]["phase"]

        eventually(lambda: phase() in [*phases, "Failed"], self.release.describe)
        assert phase() in phases, self.kubectl("logs", pod)

    def run(self, script, **volumes):
        """Runs a pod to its end, deletes it, and gives what it has printed."""
        self.start("once", script, **volumes)
        self.await_phase("once", "Succeeded")
        printed = self.kubectl("logs", "once")
        self.kubectl("delete", "pod", "once")
        return printed

    def execute(self, pod, script):
        self.await_phase(pod, "Running")
        return self.kubectl("exec", pod, "--", "sh", "-ec", script)

    def stage(self, script, name="set"):
        """Stages what the script makes in its working directory."""
        volumes = {"grant": {"secret": {"secretName": "stokefs-grant"}}, "raw": {"emptyDir": {}}}
        self.run(f"cd /raw; {script}; stokefs stage --replace . {self.name}.{name}", **volumes)
        return inline(dataset=f"{self.name}.{name}")

    def await_event(self, kind, name, words):
        def described():
            return self.kubectl("describe", kind, name)

        eventually(lambda: words in described(), described)
