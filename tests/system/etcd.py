"""Debian's etcd, and metadata services that share it."""

import json
import shutil
import urllib.request
from contextlib import suppress

from harness import Daemon, free_port, is_running, need, wait_until


class Member:
    """`peers` has the URL of each member for the others, by its name."""

    def __init__(self, site, name, url, peers, *options, launcher=()):
        need(shutil.which("etcd"), "etcd is not installed")
        self.site, self.url, self.directory = site, url, site.root / name
        self.words = [
            *launcher,
            "etcd",
            *["--name", name, "--data-dir", self.directory, "--pre-vote"],
            *["--listen-client-urls", url, "--advertise-client-urls", url],
            *["--listen-peer-urls", peers[name], "--initial-advertise-peer-urls", peers[name]],
            *["--initial-cluster", ",".join(map("=".join, peers.items())), *options],
        ]
        self.start()

    @classmethod
    def alone(cls, site, *options, scheme="http"):
        peers = {"etcd": f"http://127.0.0.1:{free_port()}"}
        return cls(site, "etcd", f"{scheme}://127.0.0.1:{free_port()}", peers, *options)

    def start(self):
        with self.directory.with_suffix(".output").open("a") as log:
            self.process = self.site.spawn(*self.words, stdout=log, stderr=log)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def put(self, key, value):
        """Both are in Base64. False until it serves."""
        body = json.dumps({"key": key, "value": value}).encode()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), opener.open(f"{self.url}/v3/kv/put", body, 10):
            return True
        return False

    def control(self, *words):
        program = ["etcdctl", "--endpoints", self.url, "--command-timeout=120s"]
        return self.site.finish(self.site.spawn(*program, *words)).stdout


def roles(site):
    """Each service's, by its address. One that could not take over is "unready"."""
    asking = site.start("status", "--json")
    with suppress(json.JSONDecodeError):
        services = json.loads(asking.communicate(timeout=60)[0])["services"]
        return {
            each["address"]: "unready" if each["trouble"] else each["role"] for each in services
        }
    return {}


def wait_for_roles(site, count):
    """Until one leads and all others could take over. Gives the leader's address."""

    def leader():
        found = roles(site)
        is_whole = sorted(found.values()) == ["leader", *["standby"] * (count - 1)]
        return is_whole and min(found, key=found.get)

    return wait_until(leader, 60)


class Service(Daemon):
    """On the loopback interface."""

    def __init__(self, site, name, *options, port=None):
        self.address = f"127.0.0.1:{port or free_port()}"
        super().__init__(site, name, "meta", "--listen", self.address, *options)

    def complaint(self):
        """What it says as it ends by itself."""
        assert self.process.wait(60) == 1
        return self.log.read_text().rpartition("stokefs: ")[2]


class Group:
    """Services on one etcd. The first is the site's own, and all others take its cluster file."""

    def __init__(self, site, count, *options, etcd=None):
        self.site, self.etcd = site, etcd or Member.alone(site)
        self.options = ["--etcd", self.etcd.url, *options]
        site.meta = Service(site, "meta", *self.options)
        self.services = [site.meta]
        while len(self.services) < count:
            self.add()
        site.run("status", "--wait-stores", 0)
        self.leader()

    def add(self):
        words = [*self.options, "--cluster", self.site.cluster_file]
        self.services.append(Service(self.site, f"meta{len(self.services)}", *words))
        return self.services[-1]

    def leader(self):
        """Once all are ready."""
        address = wait_for_roles(self.site, len(self.services))
        assert all(is_running(each.process) for each in self.services)
        return next(each for each in self.services if each.address == address)

    def standby(self):
        leader = self.leader()
        return next(each for each in self.services if each is not leader)
