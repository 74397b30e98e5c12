"""Hosts with their own names and network namespaces, and a router, all private to one test."""

import ctypes
import os
import subprocess
from contextlib import contextmanager

from harness import need_root, wait_until

ROUTER = "10.99.0.1"


def enter(namespace):
    assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0


class Host:
    def __init__(self, site, name):
        need_root("make network namespaces")
        self.pid = site.spawn("unshare", "--net", "--uts", "sleep", "inf").pid
        own = os.readlink("/proc/self/ns/uts")
        wait_until(lambda: os.readlink(f"/proc/{self.pid}/ns/uts") != own)
        self.launcher = ["nsenter", "--target", str(self.pid), "--net", "--uts"]
        self.shell(f"hostname {name}; ip link set lo up")

    def shell(self, script):
        subprocess.run([*self.launcher, "sh", "-ec", script], check=True, timeout=60)

    @contextmanager
    def network(self):
        """Sockets and threads that this thread makes meanwhile are on the host, and stay there."""
        with open("/proc/thread-self/ns/net") as own, open(f"/proc/{self.pid}/ns/net") as its:
            enter(its)
            try:
                yield
            finally:
                enter(own)

    def cut_off(self):
        """In silence: no packet leaves it, and nobody is told."""
        self.shell("ip route replace blackhole default")

    def reconnect(self):
        self.shell(f"ip route replace default via {ROUTER} dev eth0 onlink")


class Router(Host):
    """The site's commands and mounts run here from now on."""

    def __init__(self, site):
        super().__init__(site, "router")
        self.site, self.count = site, 1
        self.shell(f"ip address add {ROUTER}/32 dev lo; echo 1 >/proc/sys/net/ipv4/ip_forward")
        site.launcher = self.launcher

    def add_host(self):
        """Its interface is eth0."""
        self.count += 1
        name, address = f"host{self.count}", f"10.99.0.{self.count}"
        host = Host(self.site, name)
        host.address = address
        self.shell(
            f"ip link add {name} up type veth peer name eth0 netns {host.pid};"
            f"ip route add {address} dev {name}"
        )
        host.shell(f"ip address add {address}/32 dev eth0; ip link set eth0 up")
        host.reconnect()
        return host
