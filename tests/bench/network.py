"""Private network namespaces: the servers', one that is a 1 ms round trip away, and nodes'."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from machine import Words, run, running, wait_for

SERVER = "10.77.0.1"  # The peers refuse 127.x.
CLIENT = "10.77.0.2"
ONE_WAY_MICROSECONDS = 500

# A connection to a closed port is refused after one round trip.
PROBE = f"""
import socket, statistics, time
def trip():
    with socket.socket() as probe:
        start = time.perf_counter()
        probe.connect_ex(("{SERVER}", 9))
        return time.perf_counter() - start
print(statistics.median(trip() for _ in range(200)))
"""


class Network:
    """Each namespace lasts as long as the process that holds it, which `stack` ends."""

    def __init__(self, stack: ExitStack, build: Path, work: Path, encrypts: bool) -> None:
        self.meta_options = [] if encrypts else ["--no-encrypt"]
        self.stack, self.build, self.log = stack, build, work / "network.log"
        self.servers = self.add_namespace()
        self.far: str | None = None
        self.nodes: list[str] = []
        self.round_trip_seconds: float | None = None
        run(*self.enter(), "ip", "address", "add", f"{SERVER}/32", "dev", "lo")

    def add_namespace(self) -> str:
        holder = self.stack.enter_context(running(self.log, "unshare", "--net", "sleep", "inf"))
        path = f"/proc/{holder}/ns/net"
        own = os.readlink("/proc/self/ns/net")
        wait_for("a namespace", lambda: os.path.exists(path) and os.readlink(path) != own, self.log)
        run("nsenter", f"--net={path}", "ip", "link", "set", "lo", "up")
        # StokeFS leaves BBR on a short path, as it is slower there. The peers get the same help.
        setting = "/proc/sys/net/ipv4/tcp_congestion_control"
        swap = f"! grep -q bbr {setting} || echo reno >{setting}"
        run("nsenter", f"--net={path}", "sh", "-c", swap)
        return path

    def enter(self, *, far: bool = False) -> Words:
        """The words that run a program beside the servers, or far from them."""
        if far and self.far is None:
            self.add_far_side()
        return ["nsenter", f"--net={self.far if far else self.servers}"]

    def node(self, number: int) -> Words:
        """The words that run a program on a compute node, which the servers' side routes for."""
        while len(self.nodes) <= number:
            self.add_node()
        return ["nsenter", f"--net={self.nodes[number]}"]

    def add_node(self) -> None:
        path = self.add_namespace()
        self.nodes.append(path)
        name, address = f"node{len(self.nodes)}", f"10.77.1.{len(self.nodes)}"
        here, there = [*self.enter(), "ip"], ["nsenter", f"--net={path}", "ip"]
        run(*self.enter(), "sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward")
        run(*here, "link", "add", name, "up", "type", "veth", "peer", "name", "eth0", "netns", path)
        run(*here, "route", "add", address, "dev", name)
        run(*there, "address", "add", f"{address}/32", "dev", "eth0")
        run(*there, "link", "set", "eth0", "up")
        run(*there, "route", "add", "default", "via", SERVER, "dev", "eth0", "onlink")

    @contextmanager
    def servers_link_held_to(self, bytes_per_s: int, nodes: int) -> Iterator[None]:
        """All that the servers send shares one link. The nodes' own traffic is free."""
        self.node(nodes - 1)
        tc = [*self.enter(), "tc"]
        run(*self.enter(), "ip", "link", "add", "uplink", "up", "type", "ifb")
        limit = ["tbf", "rate", f"{bytes_per_s}bps", "burst", "1m", "limit", "4m"]
        run(*tc, "qdisc", "add", "dev", "uplink", "root", *limit)
        from_servers = ["u32", "match", "ip", "src", SERVER]
        to_uplink = ["action", "mirred", "egress", "redirect", "dev", "uplink"]
        with ExitStack() as stack:
            stack.callback(run, *self.enter(), "ip", "link", "delete", "uplink")
            for number in range(1, nodes + 1):
                device = ["dev", f"node{number}"]
                run(*tc, "qdisc", "add", *device, "clsact")
                stack.callback(run, *tc, "qdisc", "delete", *device, "clsact")
                run(*tc, "filter", "add", *device, "egress", *from_servers, *to_uplink)
            yield

    def add_far_side(self) -> None:
        self.far = self.add_namespace()
        line = [self.build / "tests/delay_line", self.servers, self.far, ONE_WAY_MICROSECONDS]
        self.stack.enter_context(running(self.log, *line))
        wait_for("the link", lambda: "ready" in self.log.read_text(), self.log)
        for far, here, there in [(False, SERVER, CLIENT), (True, CLIENT, SERVER)]:
            ip = [*self.enter(far=far), "ip"]
            run(*ip, "link", "set", "line", "up", "mtu", 65000, "txqueuelen", 4096)
            run(*ip, "address", "add", here, "peer", there, "dev", "line")
        self.round_trip_seconds = float(run(*self.enter(far=True), sys.executable, "-c", PROBE))
