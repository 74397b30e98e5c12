"""The seeded fault run: every byte returned is right, and nothing acknowledged is lost.

The seed fixes the data and the order, targets and lengths of the faults, but not how they fall
among the processes' own steps.
"""

import os
import random
import shutil
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from disks import Disk, flip
from fault_writer import Writer
from harness import KIB, MIB, Daemon, stopped, wait_until
from relay import Relay
from trees import noise

MOST_DATASETS = 5


class Node:
    """A daemon with a disk and a relay of its own."""

    def __init__(self, site, name, *words):
        self.disk, self.relay = Disk(site, name, 512 * MIB), Relay(site)
        self.daemon = Daemon(site, name, *words, *self.relay.options())


class Run:
    def __init__(self, site, seed):
        self.site, self.seed = site, seed
        self.meta = Node(site, "meta", "meta", "--replicas", 2, "--repair-after", 0.2, "--lease", 8)
        self.stores = [Node(site, f"store{n}", "store", "--scrub-interval", 5) for n in range(4)]
        site.meta, site.stores = self.meta.daemon, [node.daemon for node in self.stores]
        site.wait_for_stores()
        self.mount = site.mount("--timeout", 120)
        self.kept = {}  # Each acknowledged dataset's sizes, until its removal begins.
        self.removed = set()
        self.damaged = set()
        self.counts = Counter()
        self.is_over = threading.Event()
        self.writer = Writer(self)

    def content(self, name, number, size):
        return noise(size, f"{self.seed} {name} {number}")

    def stage_and_remove(self):
        dice = random.Random(f"{self.seed} stage")
        while not self.is_over.is_set():
            self.counts["stages begun"] += 1
            name, source = f"set{self.counts['stages begun']}", self.site.root / "source"
            sizes = [dice.randrange(1, dice.choice([9 * KIB, 900 * KIB])) for _ in range(30)]
            sizes.append(dice.randrange(1, 12 * MIB))
            source.mkdir()
            for number, size in enumerate(sizes):
                (source / str(number)).write_bytes(self.content(name, number, size))
            staging = self.site.start("stage", source, name)
            if dice.random() < 0.15:
                time.sleep(dice.uniform(0, 0.2))
                staging.kill()
            staging.communicate()
            shutil.rmtree(source)
            if staging.returncode == 0:
                self.kept[name] = sizes
                self.counts["stages acknowledged"] += 1
            if len(self.kept) > MOST_DATASETS:
                self.remove(dice.choice(sorted(self.kept)))
            time.sleep(dice.uniform(0, 1))

    def remove(self, name):
        del self.kept[name]
        removal = self.site.start("rm", name, "--force")
        removal.communicate()
        if removal.returncode == 0:
            self.removed.add(name)

    def check_file(self, name, sizes, number):
        with (self.mount / name / str(number)).open("rb", buffering=0) as file:
            found = file.read()
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        is_right = found == self.content(name, number, sizes[number])
        assert is_right, f"wrong bytes in {name}/{number}"

    def read(self, reader):
        dice = random.Random(f"{self.seed} read {reader}")
        while not self.is_over.wait(0.02):
            if kept := list(self.kept.copy().items()):
                name, sizes = dice.choice(kept)
                try:
                    self.check_file(name, sizes, dice.randrange(len(sizes)))
                    self.counts["files read"] += 1
                except FileNotFoundError:
                    pass  # The mount has yet to hear of it. The end of the run looks again.
                except OSError:
                    if name in self.kept:
                        raise

    def kill(self, node, seconds):
        node.daemon.kill()
        time.sleep(seconds)
        node.daemon.start()

    def cut_power(self, node, seconds):
        node.daemon.process.send_signal(signal.SIGSTOP)
        node.disk.fail()
        node.daemon.kill()
        node.disk.remount()
        time.sleep(seconds)
        node.daemon.start(*(["--recover"] if node is self.meta else []))

    def freeze(self, node, seconds):
        with stopped(node.daemon):
            time.sleep(seconds)

    def lose_replies(self, node, seconds):
        node.relay.losing_until = time.monotonic() + seconds / 4

    def delay_replies(self, node, seconds):
        node.relay.late_until = time.monotonic() + seconds

    def damage(self, node, seconds):
        """Never a second copy of one blob, whose loss would be nobody's fault."""
        dice = random.Random(seconds)
        fresh = [blob for blob in node.daemon.blobs() if blob.name not in self.damaged]
        for blob in dice.sample(fresh, min(3, len(fresh))):
            self.damaged.add(blob.name)
            with suppress(FileNotFoundError):
                flip(blob, dice.randrange(blob.stat().st_size - 4096))

    def retire_and_return(self, node, seconds):
        if node is not self.meta:
            retiring = self.site.start("retire", node.daemon.id())
            time.sleep(seconds)
            retiring.kill()
            retiring.communicate()
            self.site.run("retire", node.daemon.id(), "--cancel")

    def kill_worker_of(self, mount):
        os.kill(self.site.worker(mount), signal.SIGKILL)

    def kill_worker(self, _node, _seconds):
        self.kill_worker_of(self.mount)

    def cause_faults(self, seconds, workers):
        dice = random.Random(f"{self.seed} faults")
        faults = [self.kill, self.cut_power, self.freeze, self.lose_replies, self.delay_replies]
        faults += [self.damage, self.retire_and_return, self.kill_worker]
        faults += [self.writer.kill_worker, self.writer.kill_drainer]
        end = time.monotonic() + seconds
        while time.monotonic() < end and not any(worker.done() for worker in workers):
            for fault in dice.sample(faults, len(faults)):
                node = dice.choice([self.meta, self.meta, *self.stores])
                # Some last long enough for a store to be given up and its copies made again.
                fault(node, dice.uniform(0, dice.choice([0.5, 1, 5])))
                self.counts[fault.__name__] += 1
                time.sleep(dice.uniform(0, 0.7))

    def check_the_end(self):
        site = self.site
        assert [node.daemon.process.poll() for node in [self.meta, *self.stores]] == [None] * 5
        site.wait_for_stores()
        listed = {label.partition("@")[0] for label in site.labels()}
        assert set(self.kept) <= listed
        assert not self.removed & listed
        wait_until(lambda: all((self.mount / name).exists() for name in self.kept))
        for name, sizes in self.kept.items():
            for number in range(len(sizes)):
                self.check_file(name, sizes, number)
        for name in listed:
            wait_until(lambda name=name: site.json("verify", name)["damaged_copies"] == 0, 120)
        self.writer.check_the_end()
        wait_until(lambda: site.copies() == {2} and not site.json("status")["ailing"], 120)
        site.run("scratch", "rm", "vol", "--force")
        for name in listed:
            site.run("rm", name, "--force")
        site.wait_until_empty()


def test_seeded_faults_give_no_wrong_byte_and_lose_nothing(site, pytestconfig):
    seed, seconds = pytestconfig.getoption("--seed"), pytestconfig.getoption("--seconds")
    print(f"To repeat this run: tests/run faults --seed {seed} --seconds {seconds}")
    run = Run(site, seed)
    with ThreadPoolExecutor(4) as pool:
        workers = [pool.submit(run.stage_and_remove), *(pool.submit(run.read, n) for n in (1, 2))]
        workers.append(pool.submit(run.writer.work))
        try:
            run.cause_faults(seconds, workers)
        finally:
            run.is_over.set()
    for worker in workers:
        worker.result()
    print(dict(run.counts))
    assert run.counts["stages acknowledged"] > 0
    assert run.counts["files read"] > 0
    assert run.counts["writes acknowledged"] > 0
    run.check_the_end()
