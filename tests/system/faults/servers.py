"""The fault run's servers, and what is done to them.

Each fault says whether it took effect: one that met no traffic, say, does not count.
"""

import re
import signal
import time
from contextlib import suppress
from pathlib import Path

from disks import Disk, flip
from harness import MIB, Daemon, comes_true, is_running, stopped, wait_until
from relay import Relay

READY = {"meta": "serving metadata", "store": "joined the cluster"}


class Server:
    """A daemon on a host of its own, with its own disk, and a relay in front of it."""

    def __init__(self, site, host, name, kind, *options):
        self.site, self.kind, self.host = site, kind, host
        self.disk = Disk(site, name, 512 * MIB)
        with self.host.network():
            self.relay = Relay(site, self.host.address)
        words = [kind, *options, *self.relay.options()]
        self.daemon = Daemon(site, name, *words, launcher=self.host.launcher)
        self.log_start = 0

    def news(self):
        """What it has logged since the last call of forget_news()."""
        return self.daemon.log.read_bytes()[self.log_start :].decode()

    def forget_news(self):
        self.log_start = self.daemon.log.stat().st_size

    def check_alive(self):
        assert is_running(self.daemon.process), f"{self.daemon.log.name}: it has ended by itself"

    def kill(self):
        self.daemon.kill()
        status = self.daemon.process.returncode
        assert status == -signal.SIGKILL, f"{self.daemon.log.name}: it had ended with {status}"

    def start(self, *options):
        self.forget_news()
        self.daemon.start(*options)

    def wait_until_ready(self, may_need_recovery=False):
        wait_until(lambda: READY[self.kind] in self.news() or not is_running(self.daemon.process))
        if may_need_recovery and not is_running(self.daemon.process):
            assert (self.daemon.process.returncode, "--recover" in self.news()) == (1, True)
            self.start("--recover")
            self.wait_until_ready()
        self.check_alive()

    def stop(self):
        self.check_alive()
        self.daemon.process.terminate()
        assert self.daemon.process.wait(30) == 0

    def unrouted_packets(self):
        table = Path(f"/proc/{self.host.pid}/net/snmp").read_text()
        names, counts = (line.split() for line in re.findall(r"^Ip: (.*)", table, re.M))
        return int(counts[names.index("OutNoRoutes")])


def kill(servers, seconds):
    had_clients = all(server.relay.open_connections for server in servers)
    for server in servers:
        server.kill()
    time.sleep(seconds)
    for server in servers:
        server.start()
    for server in servers:
        server.wait_until_ready()
    return had_clients


def cut_power(servers, seconds):
    for server in servers:
        server.check_alive()
        server.daemon.process.send_signal(signal.SIGSTOP)
    canaries = [server.disk.point / "unsynced" for server in servers]
    for server, canary in zip(servers, canaries, strict=True):
        canary.write_text("lost")
        server.disk.fail()
    for server in servers:
        server.kill()
        server.disk.remount()
    has_lost_writes = not any(canary.exists() and canary.read_text() for canary in canaries)
    time.sleep(seconds)
    for server, canary in zip(servers, canaries, strict=True):
        canary.unlink(missing_ok=True)
        server.start()
    for server in servers:
        server.wait_until_ready(may_need_recovery=server.kind == "meta")
    return has_lost_writes


def freeze(server, seconds):
    with stopped(server.daemon):
        requests = server.relay.counts["requests"]
        time.sleep(seconds)
        return server.relay.counts["requests"] > requests


def lose_replies(server, seconds):
    lost = server.relay.counts["lost"]
    server.relay.losing_until = time.monotonic() + seconds / 2
    time.sleep(seconds / 2)
    return server.relay.counts["lost"] > lost


def delay_replies(server, seconds):
    late = server.relay.counts["late"]
    server.relay.late_until = time.monotonic() + seconds
    time.sleep(seconds)
    return server.relay.counts["late"] > late


def cut_network(server, seconds):
    dropped = server.unrouted_packets()
    server.host.cut_off()
    time.sleep(seconds)
    server.host.reconnect()
    return server.unrouted_packets() > dropped


def fill_disk(server, seconds):
    """Nothing restarts the server: it must go on by itself once there is room."""
    server.forget_news()
    server.disk.fill(leaving=0)
    time.sleep(seconds)
    server.check_alive()
    was_felt = "No space left" in server.news() or "run out of space" in server.news()
    server.disk.free()
    # If only a compaction has failed, the database goes on with no need to be opened again.
    if "changes wait until its disk" in server.news():
        server.wait_until_ready()
    return was_felt


def damage(server, dice, damaged):
    """Only blobs that have another sound copy, since the loss of a last one is nobody's fault.
    `damaged` has the names of all that were ever damaged."""
    site = server.site
    elsewhere = set().union(*(each.blob_names() for each in site.stores if each != server.daemon))
    blobs = [blob for blob in server.daemon.blobs() if blob.name in elsewhere - damaged]
    if not comes_true(lambda: is_healthy(site), 10):
        return False
    server.forget_news()
    victims = dice.sample(blobs, min(5, len(blobs)))
    for blob in victims:
        damaged.add(blob.name)
        with suppress(FileNotFoundError):
            flip(blob, dice.randrange(blob.stat().st_size - 4096))
    return comes_true(lambda: any(blob.name in server.news() for blob in victims), 8)


def is_healthy(site):
    status = site.json("status")
    return not status["ailing"] and not status["ailing_volumes"]


def retire_and_return(server, seconds):
    site, store = server.site, server.daemon
    retiring = site.start("retire", store.id())
    time.sleep(seconds)
    retiring.kill()
    _, complaint = retiring.communicate()
    assert retiring.returncode in (0, -signal.SIGKILL), complaint
    was_retiring = store.status()["retiring"]
    site.run("retire", store.id(), "--cancel")
    return was_retiring
