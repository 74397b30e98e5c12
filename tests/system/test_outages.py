"""What readers see while servers, or the mount's own processes, are away."""

import errno
import hashlib
import mmap
import os
import random
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from harness import KIB, MIB, is_gone, mount_table, process_state, stopped, wait_until
from trees import make_files, noise

CONTENT = noise(2 * MIB)

# Each prints "ready", then makes one call that needs a server, without Python's own retry on EINTR.
READER = """
import ctypes, mmap, os, signal, sys
way, path = sys.argv[1:]
signal.signal(signal.SIGUSR1, lambda *_: None)
libc, memory = ctypes.CDLL(None), mmap.mmap(-1, 4096)
if way != "lookup":
    fd = os.open(path, os.O_RDONLY | (os.O_DIRECT if way == "direct" else 0))
print("ready", flush=True)
if way == "lookup":
    fd = libc.open(path.encode(), os.O_RDONLY)
if way == "mmap":
    memory[:] = mmap.mmap(fd, 0, prot=mmap.PROT_READ)[:4096]
else:
    assert libc.read(fd, ctypes.byref(ctypes.c_char.from_buffer(memory)), 4096) == 4096
print(memory[:].hex())
"""
WAYS = ["read", "direct", "mmap", "lookup"]


@pytest.fixture
def staged(cluster, source):
    (source / "file").write_bytes(CONTENT)
    (source / "other").write_bytes(CONTENT)
    cluster.stage(source)
    return cluster


def server_for(cluster, way):
    return cluster.meta if way == "lookup" else cluster.stores[0]


def mount_that_serves(cluster, *options):
    mount = cluster.mount(*options)
    assert os.listdir(mount) == ["set"]
    return mount


def waiting_reader(cluster, way, mount):
    reader = cluster.spawn(sys.executable, "-c", READER, way, mount / "set/file")
    assert reader.stdout.readline() == "ready\n"
    wait_until(lambda: process_state(reader.pid) in "SD")
    time.sleep(0.2)
    return reader


@pytest.mark.parametrize("way", WAYS)
def test_a_read_outlasts_a_silent_server_and_harmless_signals(staged, way):
    mount = mount_that_serves(staged)
    with stopped(server_for(staged, way)):
        reader = waiting_reader(staged, way, mount)
        for number in [signal.SIGUSR1, signal.SIGWINCH, signal.SIGSTOP, signal.SIGCONT] * 2:
            reader.send_signal(number)
            time.sleep(0.1)
        assert reader.poll() is None
    assert staged.finish(reader).stdout.strip() == CONTENT[:4096].hex()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_waiting_reader_can_be_killed_even_after_a_harmless_signal(staged, way, number):
    mount = mount_that_serves(staged)
    with stopped(server_for(staged, way)):
        reader = waiting_reader(staged, way, mount)
        reader.send_signal(signal.SIGUSR1)
        time.sleep(0.2)
        reader.send_signal(number)
        assert reader.wait(20) in ([-number, -signal.SIGBUS] if way == "mmap" else [-number])
    assert (mount / "set/file").read_bytes() == CONTENT


@pytest.mark.parametrize("way", ["read", "lookup"])
def test_a_read_fails_at_the_timeout_and_works_again_later(staged, way):
    mount = mount_that_serves(staged, "--timeout", 1)
    with stopped(server_for(staged, way)):
        start = time.monotonic()
        with pytest.raises(OSError, match=os.strerror(errno.EIO)):
            (mount / "set/file").read_bytes()
        assert time.monotonic() - start >= 1
    assert "timed out" in staged.mount_log.read_text()
    time.sleep(0.3)
    assert (mount / "set/file").read_bytes() == CONTENT


def test_a_read_outlasts_a_store_s_restart(staged):
    mount = mount_that_serves(staged)
    assert (mount / "set/other").read_bytes() == CONTENT
    staged.stores[0].kill()
    reader = waiting_reader(staged, "read", mount)
    staged.stores[0].start()
    assert staged.finish(reader).stdout.strip() == CONTENT[:4096].hex()


def test_data_keeps_flowing_without_the_metadata_service(staged):
    mount = staged.mount("--timeout", 5)
    (mount / "set/other").stat()
    staged.meta.kill()
    time.sleep(0.6)
    assert (mount / "set/file").read_bytes() == CONTENT


def test_a_dataset_that_waits_for_its_index_holds_up_no_other(staged, source):
    staged.stage(source, "known")
    mount = staged.mount("--timeout", 60)
    (mount / "known/file").stat()
    with stopped(staged.meta):
        reader = waiting_reader(staged, "lookup", mount)
        assert (mount / "known@1/file").read_bytes() == CONTENT
        assert reader.poll() is None


def test_a_new_worker_that_cannot_reach_the_service_does_not_deny_the_datasets(staged):
    mount = mount_that_serves(staged, "--timeout", 1)
    staged.meta.kill()
    os.kill(staged.json("stats", mount)["worker_pid"], signal.SIGKILL)
    with pytest.raises(OSError, match=os.strerror(errno.EIO)):
        (mount / "set/file").stat()
    staged.meta.start()
    wait_until(lambda: os.path.exists(mount / "set/file"))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_signal_unmounts_even_under_a_waiting_reader(staged, number):
    mount = staged.root / "mount"
    daemon = staged.start("mount", mount, "--foreground")
    wait_until(lambda: mount in mount_table())
    with stopped(staged.stores[0]):
        reader = waiting_reader(staged, "read", mount)
        daemon.send_signal(number)
        staged.finish(daemon)
        assert mount not in mount_table()
        staged.finish(reader, 1)


@pytest.mark.parametrize("victims", [["supervisor_pid"], ["supervisor_pid", "worker_pid"]])
@pytest.mark.parametrize("cure", ["mount", "umount"])
def test_a_dead_mount_can_be_mounted_over_or_removed(staged, victims, cure):
    mount = staged.mount()
    stats = staged.json("stats", mount)
    (mount / "set/other").read_bytes()
    with (mount / "set/other").open("rb", buffering=0):
        for victim in victims:
            os.kill(stats[victim], signal.SIGKILL)
        wait_until(lambda: is_gone(stats["worker_pid"]))
        assert "Mount again" in staged.fails("stats", mount)
        staged.run(cure, mount)
    if cure == "mount":
        assert (mount / "set/file").read_bytes() == CONTENT
        staged.run("umount", mount)
    assert mount not in mount_table()


def test_a_live_mount_is_neither_mounted_over_nor_pulled_from_under_a_reader(staged):
    mount = staged.mount(at="with space")
    stats = staged.json("stats", mount)
    assert "already mounted" in staged.fails("mount", mount)
    with (mount / "set/file").open("rb") as file:
        assert "in use" in staged.fails("umount", mount)
        assert file.read() == CONTENT
        staged.run("umount", "--force", "with space/", cwd=staged.root)
        assert mount not in mount_table()
        with suppress(FileNotFoundError, ProcessLookupError):  # It is empty once it is exiting.
            assert Path(f"/proc/{stats['supervisor_pid']}/cmdline").read_bytes() == b""
    assert "not a StokeFS mount" in staged.fails("umount", mount)


IN_ORDER_READER = """
import hashlib, os, sys
paths = sorted(os.path.join(top, name) for top, _, names in os.walk(sys.argv[1]) for name in names)
while True:
    digest = hashlib.sha256()
    for path in paths:
        fd = os.open(path, os.O_RDONLY)
        digest.update(os.read(fd, 1 << 20))
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(fd)
        os.pwrite(1, os.urandom(8).hex().encode(), 0)
    assert digest.hexdigest() == sys.argv[2]
"""


@pytest.mark.slow
def test_readers_go_on_through_hundreds_of_deaths_of_the_worker(cluster, source):
    digest = hashlib.sha256(b"".join(make_files(source, 1000, 16 * KIB).values())).hexdigest()
    cluster.stage(source)
    (cluster.root / "held").write_bytes(CONTENT)
    cluster.stage(cluster.root / "held", "other")
    mount = cluster.mount()
    held = (mount / "other/held").open("rb", buffering=0)
    mapping = mmap.mmap(held.fileno(), 0, prot=mmap.PROT_READ)
    pulses = [cluster.root / f"pulse{number}" for number in range(2)]
    readers = []
    for pulse in pulses:
        with pulse.open("w") as output:
            words = [sys.executable, "-c", IN_ORDER_READER, mount / "set", digest]
            readers.append(cluster.spawn(*words, stdout=output))
    generator = random.Random(1)
    supervisor = cluster.json("stats", mount)["supervisor_pid"]
    children = Path(f"/proc/{supervisor}/task/{supervisor}/children")
    for _ in range(200):
        worker = int(children.read_text())
        time.sleep(generator.uniform(0, 0.03))
        os.kill(worker, signal.SIGKILL)
        wait_until(lambda worker=worker: process_state(worker) is None)
        for pulse in pulses:
            before = pulse.read_text()
            wait_until(lambda pulse=pulse, before=before: pulse.read_text() != before)
    assert [reader.poll() for reader in readers] == [None, None]
    assert cluster.json("stats", mount)["worker_restarts"] == 200
    with held, mapping:  # Neither has been read, so both need the newest worker.
        assert mapping[:4096] == CONTENT[:4096]
        assert os.pread(held.fileno(), MIB, MIB) == CONTENT[MIB:]
