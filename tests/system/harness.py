"""Runs real StokeFS processes and mounts for a test, and clears them all away after it."""

import errno
import json
import multiprocessing
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("STOKEFS_BUILD", ROOT / "build")).resolve()
PROGRAM = BUILD / "stokefs"
KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
RESERVATIONS = []


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def need(condition, reason):
    """Skips a test that cannot run here. In CI that is a failure."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"cannot run: {reason}")


def need_root(why):
    need(os.geteuid() == 0, f"only root can {why}")


def is_outside_setting(name):
    return name.startswith(("AWS_", "SLURM_")) or name.lower().endswith("_proxy")


def comes_true(condition, seconds):
    """Its last value. The longer this has waited the less often it asks, which leaves the cores to
    other tests."""
    began = time.monotonic()
    while not (outcome := condition()) and (waited := time.monotonic() - began) < seconds:
        time.sleep(min(0.01 + waited / 4, 0.25))
    return outcome


def wait_until(condition, seconds=30):
    outcome = comes_true(condition, seconds)
    assert outcome, "the condition did not come true"
    return outcome


def errno_of(call, *arguments, **options):
    """The name of the error that a call gives, or None."""
    try:
        call(*arguments, **options)
    except OSError as error:
        return errno.errorcode[error.errno]
    return None


def tool(*words):
    """The path of a program that tests/install-tool installs."""
    words = [ROOT / "tests/install-tool", *words]
    found = subprocess.run(words, capture_output=True, text=True, check=False)
    need(found.returncode == 0, found.stderr)
    return found.stdout.strip()


def current_python():
    """conda-forge's, with its PyTorch."""
    return tool("--own", "python", "pytorch-cpu", "torchvision=*=cpu*", "safetensors")


def frameworks_python():
    """conda-forge's, with the training frameworks."""
    packages = ["python", "pytorch-cpu", "transformers", "accelerate", "lightning", "torchdata"]
    return tool("--own", "torchrun", *packages).replace("bin/torchrun", "bin/python")


def another_process():
    """For writing while a server is restarted. A child of the writer would wait for that server
    as it closed the files that it inherited, before it could become the server."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def free_port():
    """It stays bound and never listens, so a server can have it but the kernel gives it to no
    other test."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    RESERVATIONS.append(reservation)
    return reservation.getsockname()[1]


def process_state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return None


def is_gone(pid):
    return process_state(pid) in (None, "Z")


def descendants(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        tasks = list(Path(f"/proc/{pid}/task").iterdir())
        children = [int(each) for task in tasks for each in (task / "children").read_text().split()]
        return children + [each for child in children for each in descendants(child)]
    return []


def is_running(process):
    return process.poll() is None


def mount_table():
    """Each StokeFS mount's options, by mount point."""
    rows = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    return {
        Path(row[1].replace("\\040", " ")): row[3].split(",")
        for row in rows
        if row[2] == "fuse.stokefs"
    }


@contextmanager
def frozen(*pids, waits=True):
    """A process that waits for a frozen mount stops only once that has answered."""
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
        wait_until(lambda pid=pid: not waits or process_state(pid) == "T")
    try:
        yield
    finally:
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)


def stopped(*daemons):
    """Makes servers silent for a while."""
    return frozen(*(daemon.process.pid for daemon in daemons))


class Daemon:
    def __init__(self, site, name, *words, launcher=None):
        self.site, self.words, self.launcher = site, words, launcher
        self.directory = site.root / name
        self.log = site.root / f"{name}.log"
        self.start()

    def start(self, *more):
        with self.log.open("a") as log:
            words = [*self.words, "--dir", self.directory, *more]
            self.process = self.site.start(*words, launcher=self.launcher, stdout=log, stderr=log)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def blobs(self):
        return sorted(self.directory.glob("blobs/*/*"))

    def blob_names(self):
        return {blob.name for blob in self.blobs()}

    def id(self):
        return re.search(r"store (\w+)", (self.directory / "identity").read_text())[1]

    def status(self):
        [found] = [each for each in self.site.json("status")["stores"] if each["id"] == self.id()]
        return found


class Site:
    """One test's directory, environment, processes and mounts."""

    def __init__(self, root):
        self.root = root
        self.cluster_file = root / "meta/cluster.toml"
        self.mount_log = root / "embedded/mount.log"
        self.env = {
            **{name: value for name, value in os.environ.items() if not is_outside_setting(name)},
            "AWS_EC2_METADATA_DISABLED": "true",
            "STOKEFS_DIR": str(root / "embedded"),
            "STOKEFS_CLUSTER": str(self.cluster_file),
            "ASAN_OPTIONS": f"log_path={root}/sanitizer",
            "UBSAN_OPTIONS": f"log_path={root}/sanitizer:print_stacktrace=1",
            "TSAN_OPTIONS": f"log_path={root}/sanitizer:suppressions={ROOT}/tests/system/races.txt",
            "LSAN_OPTIONS": f"suppressions={ROOT}/tests/system/leaks.txt:print_suppressions=0",
        }
        self.launcher = []  # Words that come before the program's, unless a call gives its own.
        self.processes = []
        self.cleanups = []  # Called once the processes have ended.
        self.meta = None
        self.stores = []

    def spawn(self, *words, **options):
        """Starts any program, to be killed after the test."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": self.env, **options}
        self.processes.append(
            subprocess.Popen(list(map(str, words)), errors="surrogateescape", **options)
        )
        return self.processes[-1]

    def start(self, *words, launcher=None, **options):
        return self.spawn(*(launcher or self.launcher), PROGRAM, *words, **options)

    def finish(self, process, status=0):
        out, err = process.communicate(timeout=240)
        assert process.returncode == status, f"{process.args} ended so:\n{out}{err}"
        return subprocess.CompletedProcess(process.args, status, out, err)

    def run(self, *words, status=0, **options):
        return self.finish(self.start(*words, **options), status)

    def fails(self, *words, **options):
        """The message of a command that must exit with 1."""
        return self.run(*words, status=1, **options).stderr

    def json(self, *words, **options):
        return json.loads(self.run(*words, "--json", **options).stdout)

    def start_cluster(self, stores=1, capacity="8G", lease=120, meta=(), store=()):
        """`meta` and `store` are further options."""
        self.meta = Daemon(self, "meta", "meta", "--lease", lease, *meta)
        for _ in range(stores):
            self.add_store(capacity, *store)
        return self

    def another_pool(self):
        """With nothing of this one's but its environment. It is closed along with it."""
        pool = Site(Path(tempfile.mkdtemp(prefix="pool-", dir=self.root)))
        pool.env = self.env | {name: pool.env[name] for name in ["STOKEFS_DIR", "STOKEFS_CLUSTER"]}
        self.cleanups.append(pool.close)
        return pool.start_cluster()

    def add_store(self, capacity="8G", *options, launcher=None):
        words = ["store", "--capacity", capacity, *options]
        self.stores.append(Daemon(self, f"store{len(self.stores)}", *words, launcher=launcher))
        self.wait_for_stores()
        return self.stores[-1]

    def wait_for_stores(self):
        running = [store for store in self.stores if store.process.poll() is None]
        self.run("status", "--wait-stores", len(running))

    def stage(self, source, name="set", *options):
        return self.run("stage", source, name, *options).stdout.strip()

    def staged(self, *words, **options):
        """Stages, and gives what it reports."""
        return self.json("stage", *words, **options)

    def mount(self, *options, at="mount"):
        self.run("mount", self.root / at, *options)
        return self.root / at

    def volume(self, *options, name="vol"):
        """Creates one, and gives a mount of it."""
        self.run("scratch", "create", name, *options)
        return self.mount_volume(at=name, name=name)

    def mount_volume(self, *options, at="other", name="vol"):
        return self.mount("--scratch", name, "--timeout", 90, *options, at=at)

    def volume_state(self, name="vol"):
        [found] = [each for each in self.json("scratch", "ls")["volumes"] if each["name"] == name]
        return found

    def worker(self, mount):
        return self.json("stats", mount)["worker_pid"]

    def labels(self):
        return [f"{each['name']}@{each['version']}" for each in self.json("ls")["datasets"]]

    def health(self, name="set"):
        return {each["name"]: each["health"] for each in self.json("ls")["datasets"]}[name]

    def copies(self, stores=None):
        """The numbers of copies that blobs have on the disks."""
        names = [name for store in stores or self.stores for name in store.blob_names()]
        return set(Counter(names).values())

    def used_bytes(self):
        return sum(store["used_bytes"] for store in self.json("status")["stores"])

    def wait_until_empty(self):
        wait_until(lambda: self.used_bytes() == 0 and not any(s.blobs() for s in self.stores))

    def close(self):
        for process in self.processes:
            process.send_signal(signal.SIGCONT)
        try:
            for point in mount_table():
                if point.is_relative_to(self.root):
                    _, error = self.start("umount", "--force", point).communicate(timeout=240)
                    assert point not in mount_table(), error  # A run's may have gone by itself.
            for lock in self.root.glob("*/up.lock"):
                self.run("down", "--dir", lock.parent)
        finally:
            for process in reversed(self.processes):
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(10)
                process.kill()
            for cleanup in reversed(self.cleanups):
                cleanup()
        reports = [report.read_text() for report in self.root.glob("sanitizer.*")]
        # A leak check that the test itself killed complains of that, and finds nothing.
        found = [text for text in reports if re.search("ERROR|runtime error|ThreadSan", text)]
        assert not found, "\n".join(found)
