"""Programs that test_intercept.py runs under `run --intercept`: intercepted.py CASE SOURCE."""

import ctypes
import errno
import mmap
import multiprocessing
import os
import pty
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

MIB = 1 << 20
DATA = Path(os.environ["STOKEFS_MOUNT"], "set")
SOURCE = Path(sys.argv[2])
CONTENT = (SOURCE / "shard00").read_bytes()


def open_shard(name="shard00"):
    return os.open(DATA / name, os.O_RDONLY)


def rest_of(fd, step=MIB):
    return b"".join(iter(lambda: os.read(fd, step), b""))


def is_right(name):
    return (DATA / name).read_bytes() == (SOURCE / name).read_bytes()


def whole_files():
    assert all(is_right(path.name) for path in sorted(SOURCE.glob("shard*")))


def any_offset_and_length():
    dice, fd = random.Random(1), open_shard()
    for _ in range(150):
        offset = dice.choice([dice.randrange(len(CONTENT) + MIB), os.lseek(fd, 0, os.SEEK_CUR)])
        length = dice.choice([100, 128 << 10, dice.randrange(5 * MIB)])
        expected = CONTENT[offset : offset + length]
        os.lseek(fd, offset, os.SEEK_SET)
        assert os.pread(fd, length, offset) == expected
        assert os.read(fd, length) == expected
        assert os.lseek(fd, 0, os.SEEK_CUR) == offset + len(expected)


def one_offset_through_dup_fork_and_exec():
    fd = open_shard()
    assert os.read(fd, MIB) + os.read(os.dup(fd), MIB) == CONTENT[: 2 * MIB]
    if os.fork() == 0:
        os._exit(os.read(fd, MIB) != CONTENT[2 * MIB : 3 * MIB])
    assert os.wait()[1] == 0
    dd = ["dd", "bs=1M", "count=1", "status=none"]
    assert subprocess.check_output(dd, stdin=fd) == CONTENT[3 * MIB : 4 * MIB]
    assert rest_of(fd) == CONTENT[4 * MIB :]


def threads_share_an_offset():
    fd, step = open_shard(), 200_000

    def pieces(_):
        return list(iter(lambda: os.read(fd, step), b""))

    with ThreadPoolExecutor(8) as threads:
        got = [piece for each in threads.map(pieces, range(8)) for piece in each]
    assert sorted(got) == sorted(CONTENT[at : at + step] for at in range(0, len(CONTENT), step))
    assert os.lseek(fd, 0, os.SEEK_CUR) == len(CONTENT)


def many_threads_keep_few_connections():
    def read_in_step(name):
        fd, pieces = open_shard(name), []
        while piece := os.read(fd, MIB):
            pieces.append(piece)
        return b"".join(pieces) == (SOURCE / name).read_bytes()

    with ThreadPoolExecutor(24) as threads:
        assert all(threads.map(read_in_step, [f"shard{number % 6:02}" for number in range(24)]))
    assert len(os.listdir("/proc/self/fd")) < 64


def descriptors_are_closed_and_used_again():
    fd = open_shard()
    assert os.read(fd, MIB) == CONTENT[:MIB]
    assert os.dup(fd) == fd + 1  # The library has taken no low number.
    theirs = [int(name) for name in os.listdir("/proc/self/fd") if int(name) >= 512]
    assert theirs
    os.closerange(fd + 1, 4096)
    bystander = os.memfd_create("bystander")
    for number in theirs:
        os.dup2(bystander, number)
    assert rest_of(fd) == CONTENT[MIB:]
    assert [os.fstat(number).st_size for number in theirs] == [0] * len(theirs)


def a_number_passes_to_another_file():
    fd = open_shard()
    os.read(fd, MIB)
    for other in [DATA / "shard01", SOURCE / "shard02"]:
        os.dup2(os.open(other, os.O_RDONLY), fd)
        os.lseek(fd, MIB, os.SEEK_SET)
        assert rest_of(fd) == (SOURCE / other.name).read_bytes()[MIB:]


def signals_interrupt_nothing():
    heard = []
    signal.signal(signal.SIGALRM, lambda *_: heard.append(1))
    signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
    libc, fd = ctypes.CDLL(None), open_shard()  # Python's own read would hide EINTR.
    memory = ctypes.create_string_buffer(len(CONTENT))
    assert libc.read(fd, memory, ctypes.c_size_t(len(CONTENT))) == len(CONTENT)
    signal.setitimer(signal.ITIMER_REAL, 0)
    assert heard
    assert memory.raw == CONTENT
    assert signal.pthread_sigmask(signal.SIG_BLOCK, []) == set()


def a_read_is_where_a_thread_is_cancelled():
    libc, fd, memory = ctypes.CDLL(None), open_shard(), ctypes.create_string_buffer(MIB)
    libc.pthread_self.restype = ctypes.c_ulong
    went_on = []

    def read_when_cancelled():
        os.pread(fd, MIB, 0)
        libc.pthread_cancel(ctypes.c_ulong(libc.pthread_self()))
        libc.pread(fd, memory, ctypes.c_size_t(MIB), ctypes.c_long(MIB))
        went_on.append(1)

    thread = threading.Thread(target=read_when_cancelled, daemon=True)
    thread.start()
    while os.path.exists(f"/proc/self/task/{thread.native_id}"):
        time.sleep(0.05)
    os._exit(bool(went_on) or any(memory.raw))


def read_first_mib_then(change):
    fd = open_shard()
    assert os.read(fd, MIB) == CONTENT[:MIB]
    change()
    assert rest_of(fd) == CONTENT[MIB:]


def it_becomes_another_user():
    read_first_mib_then(lambda: os.setuid(65534))


def it_blocks_a_signal_as_a_handler_does():
    read_first_mib_then(lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1]))


def its_grant_is_revoked():
    assert is_right("shard00")
    subprocess.run(sys.argv[3:], env=os.environ | {"LD_PRELOAD": ""}, check=True, stdout=sys.stderr)
    fd, end = open_shard("shard01"), time.monotonic() + 60
    with suppress(OSError):
        while time.monotonic() < end:
            os.pread(fd, MIB, 0)
    assert time.monotonic() < end


def workers_fork_while_a_thread_reads():
    fd, stop, wrong = open_shard(), threading.Event(), []

    def read_on():
        while not stop.is_set():
            wrong.extend([1] * (os.pread(fd, len(CONTENT), 0) != CONTENT))

    reader = threading.Thread(target=read_on)
    reader.start()
    with multiprocessing.get_context("fork").Pool(4, maxtasksperchild=1) as workers:
        right = workers.map(is_right, [f"shard{number:02}" for number in range(1, 6)], 1)
    stop.set()
    reader.join()
    assert all(right)
    assert not wrong


def it_exits_while_threads_read():
    def read_on(name):
        fd = open_shard(name)
        while True:
            os.pread(fd, 4 * MIB, 0)

    for number in range(4):
        threading.Thread(target=read_on, args=[f"shard{number:02}"], daemon=True).start()
    assert is_right("shard05")


def mappings_terminals_and_errors_are_the_kernel_s():
    fd = open_shard()
    assert os.read(fd, MIB) == CONTENT[:MIB]
    assert mmap.mmap(fd, 0, prot=mmap.PROT_READ)[:] == CONTENT
    assert [os.isatty(each) for each in [fd, pty.openpty()[1], 999]] == [False, True, False]
    for call, expected in [
        (lambda: os.read(os.open(DATA / "shard01", os.O_PATH), MIB), errno.EBADF),
        (lambda: os.pread(fd, MIB, -1), errno.EINVAL),
    ]:
        try:
            call()
        except OSError as error:
            expected -= error.errno
        assert expected == 0


def holes_are_zeros():
    assert os.pread(open_shard("hole"), 3 * MIB, 100) == bytes(3 * MIB)
    assert is_right("shard00")


def it_brings_no_library_that_a_program_may_have():
    whole_files()
    maps = Path("/proc/self/maps").read_text()
    assert "intercept-engine" in maps
    assert not [name for name in ["libstdc++", "libfmt", "libssl", "libsodium"] if name in maps]


if __name__ == "__main__":
    globals()[sys.argv[1]]()
